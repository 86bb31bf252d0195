"""Lift a cube to a goal."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv._util.quaternions import quat_from_yaw
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.manipulation import grasping
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.robot_task import Parts, nearness

_HALF = 0.02  # of the cube's edge, in m
_WEIGHTS = {
    "reach": 1.0,
    "align": 0.3,
    "hold": 0.5,
    "first_grasp": 2.0,
    "carry": 4.0,
    "success": 1.0,
    "effort": -0.05,
    "action_rate": -0.01,
}


class Lift(ArmTask):
    """Pick up a 4 cm cube and hold it at a goal in the air.

    Attributes:
        ahead, aside: the ranges of x and y for the cube and for the goal, in m.
        goal_height: the range of the goal's z, in m.
        tolerance: how near to the goal the cube must be held, in m.
    """

    episode_length: int = 100
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"friction": {"*_pad": (0.8, 1.3)}})
    ahead: Range = (0.4, 0.6)
    aside: Range = (-0.25, 0.25)
    goal_height: Range = (0.25, 0.5)
    tolerance: float = 0.03

    class Buffers(grasping.Buffers):
        goal: jax.Array  # (3,)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "ahead", "aside", least=-np.inf)
        check_ranges(self, "goal_height")
        check_within(self, 0, np.inf, "tolerance")

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        cube = spec.worldbody.add_body(name="cube")
        cube.add_freejoint(name="cube")
        cube.add_geom(name="object", type=build.BOX, size=(_HALF,) * 3, rgba=build.ORANGE)
        cube.add_site(name="grip")
        build.add_camera(spec.worldbody, "side", eye=(0.95, -1.05, 0.7), target=(0.33, 0, 0.34))
        build.tune_mjx(spec, contacts=24)
        return spec

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {
            **grasping.READINGS,
            "cube_x": Reading("framexaxis", site="grip"),
            "cube_z": Reading("framezaxis", site="grip"),
        }

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, place_key = subkeys(key, 3)
        x, y, height, heading = uniforms(
            place_key, (*self.ahead, (2,)), (*self.aside, (2,)), self.goal_height, (-0.785, 0.785)
        )
        return Start(
            qpos=self.first_pose(pose_key)
            | {"cube": jnp.hstack([x[0], y[0], _HALF, quat_from_yaw(heading)])},
            buffers=self.Buffers(
                **self.first_buffers(kit_key),
                has_grasped=jnp.zeros((), bool),
                goal=jnp.array([x[1], y[1], height]),
            ),
        )

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        buffers = super().advance(before, now, key)
        return buffers.replace(has_grasped=grasping.has_grasped(self.arm, now))

    def reward_terms(self, before: View, now: View) -> Parts:
        carry = grasping.is_held(self.arm, now) * nearness(_miss(now), 0.5, 0.15, 0.04)
        return grasping.reward_terms(self.arm, before, now) | {
            "align": grasping.points_down(now),
            "success": self.is_solved(now),
            "carry": carry,
            "effort": grasping.effort(now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        return {
            "success": self.is_solved(now),
            "held": grasping.is_held(self.arm, now),
            "distance": _miss(now),
        }

    def markers(self, buffers: Buffers) -> list[Marker]:
        return [Marker.sphere(buffers.goal, 0.012)]

    def observation_parts(self, now: View) -> Parts:
        return super().observation_parts(now) | {
            "to_grip": grasping.to_grip(now),
            "cube_x": now["cube_x"],
            "cube_z": now["cube_z"],
            "to_goal": now.buffers.goal - now["grip_position"],
        }

    def privileged_parts(self, now: View) -> Parts:
        return grasping.privileged(now)

    def is_solved(self, now: View) -> jax.Array:
        """Whether this step counts as a success."""
        return grasping.is_held(self.arm, now) & (_miss(now) < self.tolerance)


def _miss(now: View) -> jax.Array:
    return jnp.linalg.norm(now.buffers.goal - now["grip_position"])
