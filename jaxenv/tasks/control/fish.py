"""A fish with a tail and two fins, in a dense fluid."""

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.draws import uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import Goal, SuiteTask
from jaxenv.tasks.tolerance import tolerance

_MOUTH_RADIUS, _TARGET_RADIUS = 0.005, 0.04
_DAMPING = 2e-5
_FINS = {"right": 1, "left": -1}


class FishUpright(SuiteTask):
    """Turn upright from a random attitude."""

    substeps: int = 10

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("fish", timestep=0.004, disable="gravity constraint", pos=(0, 0, -1))
        spec.option.density = 5000
        spec.default.geom.contype = spec.default.geom.conaffinity = 0
        spec.default.geom.type, spec.default.geom.rgba = build.ELLIPSOID, build.TEAL
        torso = spec.worldbody.add_body(name="torso", pos=(0, 0, 0.1))
        torso.add_freejoint(name="root")
        build.add_camera(torso, "side", eye=(0.5, -0.35, 0.3))
        torso.add_geom(type=build.BOX, size=(0.002, 0.06, 0.03), rgba=build.UNSEEN)  # all its mass
        torso.add_geom(size=(0.01, 0.08, 0.04), mass=0, rgba=build.ORANGE)
        torso.add_geom(size=(0.001, 0.03, 0.015), pos=(0, -0.03, 0.03), mass=0)
        parts.add_rod(
            torso, (-0.005, 0.055, 0.012), (0.005, 0.055, 0.012), 0.005, mass=0, rgba=build.CHARCOAL
        )
        parts.add_rod(torso, (0, 0.079, 0), (0, 0.07, 0), _MOUTH_RADIUS, name="mouth", mass=0)

        tail = torso.add_body(name="tail", pos=(0, -0.09, 0))
        tail.add_joint(name="tail", axis=build.Z, pos=(0, 0.01, 0), damping=_DAMPING)
        tail.add_joint(name="tail_twist", axis=build.Y, pos=(0, 0.01, 0), damping=_DAMPING)
        tail.add_geom(size=(0.001, 0.008, 0.016))
        fluke = tail.add_body(name="fluke", pos=(0, -0.028, 0))
        fluke.add_joint(
            name="fluke", axis=build.Z, pos=(0, 0.02, 0), damping=_DAMPING, stiffness=8e-5
        )
        fluke.add_geom(size=(0.001, 0.018, 0.035))
        for side, sign in _FINS.items():
            fin = torso.add_body(name=f"{side}_fin", pos=(0.01 * sign, 0, 0))
            fin.add_joint(name=f"{side}_roll", axis=build.Y, damping=_DAMPING)
            fin.add_joint(name=f"{side}_pitch", axis=build.X, pos=(0, 0.005, 0), damping=_DAMPING)
            fin.add_geom(size=(0.02, 0.015, 0.001), pos=(0.015 * sign, 0, 0))
        parts.add_tendon(spec, "flap", {"left_roll": -0.5, "right_roll": 0.5})
        parts.add_tendon(spec, "lean", {"left_roll": 0.5, "right_roll": 0.5}, stiffness=1e-4)

        gains = {
            "tail": 5e-4,
            "tail_twist": 1e-4,
            "flap": 3e-4,
            "left_pitch": 1e-4,
            "right_pitch": 1e-4,
        }
        for name, gain in gains.items():
            build.add_motor(spec, name, gear=1).set_to_position(kp=gain)
        return spec

    def readings(self) -> dict[str, Reading]:
        return {"up": Reading("framezaxis", body="torso")}

    def begin(self, key: jax.Array, persistent: None) -> Start:
        turn_key, joints_key = jax.random.split(key)
        (angles,) = uniforms(joints_key, (-0.2, 0.2, (self.model.njnt - 1,)))
        return Start(qpos=jnp.hstack([self.model.qpos0[:3], starts.random_turn(turn_key), angles]))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([now.physics.qpos[7:], now["up"][2], now.physics.qvel])

    def reward_terms(self, before: View, now: View) -> Values:
        return {"upright": tolerance(now["up"][2], 1, 1, margin=1)}


class FishSwim(FishUpright):
    """Swim, upright, until the mouth touches the target.

    `buffers.target` is (x, y, z).
    """

    weights = {"reach": 7 / 8, "upright": 1 / 8}  # noqa: RUF012

    Buffers = Goal

    def readings(self) -> dict[str, Reading]:
        mouth = {
            part: Reading(f"frame{part}", geom="mouth")
            for part in ("pos", "xaxis", "yaxis", "zaxis")
        }
        return super().readings() | {f"mouth_{part}": reading for part, reading in mouth.items()}

    def begin(self, key: jax.Array, persistent: None) -> Start:
        pose_key, target_key = jax.random.split(key)
        target = jnp.hstack(uniforms(target_key, (-0.4, 0.4, (2,)), (0.1, 0.3)))
        return Start(qpos=super().begin(pose_key, persistent).qpos, buffers=Goal(target))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        offset = now.buffers.target - now["mouth_pos"]
        to_target = [(now[f"mouth_{axis}axis"] * offset).sum() for axis in "xyz"]
        return jnp.hstack([now.physics.qpos[7:], now["up"][2], *to_target, now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        distance = jnp.linalg.norm(now.buffers.target - now["mouth_pos"])
        return {"distance": distance, "success": distance <= _MOUTH_RADIUS + _TARGET_RADIUS}

    def reward_terms(self, before: View, now: View) -> Values:
        distance, touching = self.metrics(before, now)["distance"], _MOUTH_RADIUS + _TARGET_RADIUS
        return {
            "reach": tolerance(distance, 0, touching, margin=2 * touching),
            "upright": (1 + now["up"][2]) / 2,
        }

    def markers(self, buffers: Goal) -> list[Marker]:
        return [Marker.sphere(buffers.target, _TARGET_RADIUS)]
