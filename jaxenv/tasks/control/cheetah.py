"""The planar half cheetah."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.physics.mujoco.simulator import settle
from jaxenv.tasks.control import starts
from jaxenv.tasks.control.base import SuiteTask, at_least
from jaxenv.tasks.control.parts import add_capsule, add_torso

_MASS = 14.0
_RADIUS = 0.046
_POOL_SIZE = 1024
_SETTLING_STEPS = 200
# name, origin (x, z), range, stiffness, gear, then the capsule's half-length, centre and pitch
_BACK_LEG = (
    ("bthigh", (-0.5, 0), (-30, 60), 240, 120, (0.145, (0.1, -0.13), -218)),
    ("bshin", (0.16, -0.25), (-50, 50), 180, 90, (0.15, (-0.14, -0.07), -116)),
    ("bfoot", (-0.28, -0.14), (-230, 50), 120, 60, (0.094, (0.03, -0.097), -15)),
)
_FRONT_LEG = (
    ("fthigh", (0.5, 0), (-57, 0.4), 180, 90, (0.133, (-0.07, -0.12), 30)),
    ("fshin", (-0.14, -0.24), (-70, 50), 120, 60, (0.106, (0.065, -0.09), -34)),
    ("ffoot", (0.13, -0.18), (-28, 28), 60, 30, (0.07, (0.045, -0.07), -34)),
)


class Cheetah(SuiteTask):
    """Run forward. Episodes start settled on the ground, from a pool of 1,024 poses.

    Attributes:
        speed: the speed that earns the full reward, in m/s.
    """

    speed: float = 10.0

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("cheetah", timestep=0.01)
        torso = add_torso(spec, height=0.7, slides=("rootx", "rootz"))
        build.add_camera(torso, "side", eye=(0, -2.6, 0.5), target=(0, 0, -0.05))
        friction = (0.4, 0.1, 0.1)
        add_capsule(torso, _RADIUS, 0.5, pitch=90, friction=friction, rgba=build.ORANGE)
        add_capsule(torso, _RADIUS, 0.15, (0.6, 0.1), 50, friction=friction, rgba=build.ORANGE)
        for leg in (_BACK_LEG, _FRONT_LEG):
            body = torso
            for name, (x, z), limits, stiffness, gear, capsule in leg:
                body = body.add_body(name=name, pos=(x, 0, z))
                spring = {"stiffness": stiffness, "damping": stiffness / 40}
                body.add_joint(name=name, axis=build.Y, range=limits, armature=0.1, **spring)
                add_capsule(body, _RADIUS, *capsule, friction=friction, rgba=build.TEAL)
                build.add_motor(spec, name, gear)
        scale = _MASS / spec.compile().body_mass.sum()
        for geom in spec.geoms:
            geom.density *= scale
        return spec

    def readings(self) -> dict[str, Reading]:
        return {"velocity": Reading("subtreelinvel", body="torso")}

    def begin(self, key: jax.Array, persistent: None) -> Start:
        qpos, qvel = starts.pick(key, *_settled_starts(self.model))
        return Start(qpos=qpos, qvel=qvel)

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        joints = ["rootz", "rooty", *(link[0] for link in _BACK_LEG + _FRONT_LEG)]
        return jnp.hstack([now.joint_pos(joints), now.physics.qvel])

    def reward_terms(self, before: View, now: View) -> Values:
        return {"run": at_least(now["velocity"][0], self.speed, margin=self.speed)}

    def metrics(self, before: View, now: View) -> Values:
        return {"speed": now["velocity"][0]}


@functools.lru_cache(maxsize=4)
def _settled_starts(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Random leg poses, dropped and left alone. Too expensive to simulate at every reset."""
    low, high = model.jnt_range.T
    drawn = np.random.default_rng(0).uniform(low, high, (_POOL_SIZE, model.njnt))
    return settle(model, np.where(model.jnt_limited, drawn, model.qpos0), _SETTLING_STEPS)
