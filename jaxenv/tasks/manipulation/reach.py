"""Bring the tool to a goal."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.sim2real.buffers import Range
from jaxenv.tasks.manipulation.arm_task import ArmTask, add_side_camera, scaled
from jaxenv.tasks.robot_task import Parts, action_rate, nearness, squared

_WEIGHTS = {"reach": 2.0, "success": 1.0, "effort": -0.02, "action_rate": -0.01}
_CALM = 0.1  # m/s for the Panda; a tool that passes through the goal has not reached it


class Reach(ArmTask):
    """Bring the tool to a point in the air, and hold it there.

    Attributes:
        ahead, aside, goal_height: the ranges of the goal's x, y and z, in m.
        tolerance: how near to the goal the tool must come to rest, in m.
    """

    episode_length: int = 75
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    ahead: Range = (0.3, 0.65)
    aside: Range = (-0.35, 0.35)
    goal_height: Range = (0.1, 0.6)
    tolerance: float = 0.02

    class Buffers(ArmTask.Buffers):
        goal: jax.Array  # (3,)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "ahead", "aside", least=-np.inf)
        check_ranges(self, "goal_height")
        check_within(self, 0, np.inf, "tolerance")

    def options_for(self, robot: Any) -> dict[str, Any]:
        names = "ahead", "aside", "goal_height", "tolerance"
        return super().options_for(robot) | scaled(robot, **{x: getattr(Reach, x) for x in names})

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        add_side_camera(spec, self.arm, eye=(0.95, -1.05, 0.7), target=(0.33, 0, 0.34))
        build.tune_mjx(spec, contacts=16)
        return spec

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, goal_key = subkeys(key, 3)
        goal = jnp.array(uniforms(goal_key, self.ahead, self.aside, self.goal_height))
        buffers = self.Buffers(**self.first_buffers(kit_key), goal=goal)
        return Start(qpos=self.first_pose(pose_key), buffers=buffers)

    def reward_terms(self, before: View, now: View) -> Parts:
        return {
            "reach": nearness(_miss(now) / self.arm.size, 0.3, 0.08, 0.02),
            "success": self._is_there(before, now),
            "effort": squared(now.buffers.command),
            "action_rate": action_rate(before, now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        return {"success": self._is_there(before, now), "distance": _miss(now)}

    def markers(self, buffers: Buffers) -> list[Marker]:
        return [Marker.sphere(buffers.goal, self.tolerance)]

    def observation_parts(self, now: View) -> Parts:
        return super().observation_parts(now) | {"to_goal": now.buffers.goal - now["tool_position"]}

    def _is_there(self, before: View, now: View) -> jax.Array:
        speed = jnp.linalg.norm(now["tool_position"] - before["tool_position"]) / self.dt
        return (_miss(now) < self.tolerance) & (speed < _CALM * self.arm.size)


def _miss(now: View) -> jax.Array:
    return jnp.linalg.norm(now.buffers.goal - now["tool_position"])
