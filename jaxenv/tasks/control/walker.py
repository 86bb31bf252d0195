"""The planar two-legged walker."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import starts
from jaxenv.tasks.control.base import SuiteTask, at_least
from jaxenv.tasks.control.parts import add_capsule, add_torso
from jaxenv.tasks.tolerance import tolerance

_STANDING_HEIGHT = 1.2
_FRICTION = (0.7, 0.1, 0.1)
_SIDES = {"right": (-0.05, build.ORANGE), "left": (0.05, build.TEAL)}
# link, origin (x, z), joint, its anchor (x, z), range, gear, then the capsule
_LEG = (
    ("thigh", (0, -0.3), "hip", (0, 0), (-20, 100), 100, (0.05, 0.225, (0, -0.225), 0)),
    ("leg", (0, -0.7), "knee", (0, 0.25), (-150, 0), 50, (0.04, 0.25, (0, 0), 0)),
    ("foot", (0.06, -0.25), "ankle", (-0.06, 0), (-45, 45), 20, (0.05, 0.1, (0, 0), 90)),
)


class Walker(SuiteTask):
    """Get up from a random pose, stand tall and move forward.

    Attributes:
        speed: the forward speed that earns the full reward, in m/s; None only to stand.
    """

    substeps: int = 10
    speed: float | None = 1.0

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("walker", timestep=0.0025, friction=_FRICTION)
        torso = add_torso(spec, height=1.3, slides=("rootz", "rootx"))
        build.add_camera(torso, "side", eye=(0, -2.7, 0), target=(0, 0, -0.5))
        # It touches the floor, not itself.
        skin: dict[str, Any] = {"friction": _FRICTION, "conaffinity": 0}
        add_capsule(torso, 0.07, 0.3, rgba=build.ORANGE, **skin)
        for side, (y, colour) in _SIDES.items():
            body = torso
            for link, (x, z), joint, anchor, limits, gear, capsule in _LEG:
                body = body.add_body(name=f"{side}_{link}", pos=(x, y if body is torso else 0, z))
                hinge = body.add_joint(name=f"{side}_{joint}", axis=(0, -1, 0), damping=0.1)
                hinge.pos, hinge.range, hinge.armature = (anchor[0], 0, anchor[1]), limits, 0.01
                hinge.solimp_limit[:3] = (0, 0.99, 0.01)
                add_capsule(body, *capsule, rgba=colour, **skin)
                build.add_motor(spec, hinge.name, gear)
        return spec

    def readings(self) -> dict[str, Reading]:
        bodies = ["torso", *(f"{side}_{link[0]}" for side in _SIDES for link in _LEG)]
        return {
            "position": Reading("framepos", body="torso"),
            "up": Reading("framezaxis", body=bodies),
            "velocity": Reading("subtreelinvel", body="torso"),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.random_pose(self.model, key))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        cosine_and_sine = now["up"][:, ::-2]  # of each body's pitch: its z axis's z and x
        return jnp.hstack([cosine_and_sine.ravel(), now["position"][2], now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        height, speed = now["position"][2], now["velocity"][0]
        factors = {
            "standing": tolerance(height, _STANDING_HEIGHT, jnp.inf, margin=_STANDING_HEIGHT / 2),
            "upright": (1 + now["up"][0, 2]) / 2,
        }
        if self.speed is not None:
            factors["moving"] = at_least(speed, self.speed, self.speed / 2, at_margin=0.5)
        return factors | {"speed": speed}

    def reward_terms(self, before: View, now: View) -> Values:
        factors = self.metrics(before, now)
        stand = (3 * factors["standing"] + factors["upright"]) / 4
        if self.speed is None:
            return {"stand": stand}
        return {"move": stand * (5 * factors["moving"] + 1) / 6}
