"""Push a box to a pose on the table."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv._util.quaternions import quat_from_yaw, rotate_2d, wrap_angle, yaw_of
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.manipulation.arm_task import ArmTask, add_side_camera, scaled
from jaxenv.tasks.robot_task import Parts, action_rate, nearness, squared

_HALVES = np.array([0.05, 0.05, 0.03])  # m; the box is too wide for the fingers
_WEIGHTS = {
    "reach": 15.0,
    "align": 10.0,
    "progress": 100.0,
    "success": 0.5,
    "effort": -0.005,
    "action_rate": -0.003,
}


class Push(ArmTask):
    """Push a square box, too wide to grasp, to a place and a heading. Its sides are all alike.

    Attributes:
        ahead, aside: the ranges of x and y for the box and for the goal, in m.
        tolerance, angle_tolerance: how near to the goal the box must rest, in m and rad.
    """

    episode_length: int = 200
    actions: Literal["joints", "tool"] = "tool"
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"mass": {"box": (0.7, 1.3)}})
    ahead: Range = (0.4, 0.6)
    aside: Range = (-0.15, 0.15)
    tolerance: float = 0.02
    angle_tolerance: float = 0.15

    class Buffers(ArmTask.Buffers):
        goal: jax.Array  # (3,) x, y and heading

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "ahead", "aside", least=-np.inf)
        check_within(self, 0, np.inf, "tolerance", "angle_tolerance")

    def options_for(self, robot: Any) -> dict[str, Any]:
        names = "ahead", "aside", "tolerance"
        return super().options_for(robot) | scaled(robot, **{x: getattr(Push, x) for x in names})

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        box = spec.worldbody.add_body(name="box")
        box.add_freejoint(name="box")
        box.add_geom(type=build.BOX, size=self._halves, density=400, rgba=build.ORANGE)
        box.first_geom().friction[0], box.first_geom().priority = 0.5, 1
        add_side_camera(spec, self.arm, eye=(1.05, -0.85, 0.7), target=(0.35, 0, 0.25))
        build.tune_mjx(spec, contacts=24)
        return spec

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {"box_up": Reading("framezaxis", body="box")}

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, place_key = subkeys(key, 3)
        x, y, heading, turn = uniforms(
            place_key, (*self.ahead, (2,)), (*self.aside, (2,)), (-np.pi, np.pi), (-1.0, 1.0)
        )
        # Never so near to the goal's heading that the box is there already.
        turn = jnp.sign(turn) * self.angle_tolerance * (1.2 - 1.2 * abs(turn)) + turn * np.pi / 4
        box = jnp.hstack([x[0], y[0], self._halves[2], quat_from_yaw(heading)])
        goal = jnp.array([x[1], y[1], heading + turn])
        return Start(
            qpos=self.first_pose(pose_key) | {"box": box},
            buffers=self.Buffers(**self.first_buffers(kit_key), goal=goal),
        )

    def reward_terms(self, before: View, now: View) -> Parts:
        was = self._standing(before)
        return {name: x - was[name] for name, x in self._standing(now).items()} | {
            "success": self.is_solved(now),
            "effort": squared(now.buffers.command),
            "action_rate": action_rate(before, now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        way, turn = _errors(now)
        return {
            "success": self.is_solved(now),
            "distance": jnp.linalg.norm(way),
            "angle": abs(turn),
        }

    def markers(self, buffers: Buffers) -> list[Marker]:
        place, size = jnp.append(buffers.goal[:2], 0.001), (*self._halves[:2], 0.001)
        return [Marker.box(place, size, quat_from_yaw(buffers.goal[2]))]

    def observation_parts(self, now: View) -> Parts:
        box, (way, turn) = now.joint_pos("box"), _errors(now)
        to_box, heading = box[:3] - now["tool_position"], 4 * yaw_of(box[3:])
        bearing = heading - 4 * jnp.arctan2(to_box[1], to_box[0])
        # The goal again, along and across the line from the tool to the box.
        along = rotate_2d(way, -jnp.arctan2(to_box[1], to_box[0]))
        return super().observation_parts(now) | {
            "to_box": to_box,
            "box_heading": jnp.array(
                [f(x) for x in (heading, bearing) for f in (jnp.cos, jnp.sin)]
            ),
            "box_velocity": now.joint_vel("box")[np.array([0, 1, 5])],
            "to_goal": jnp.hstack([way, along, turn]),
        }

    def is_solved(self, now: View) -> jax.Array:
        """Whether this step counts as a success."""
        way, turn = _errors(now)
        is_there = (jnp.linalg.norm(way) < self.tolerance) & (abs(turn) < self.angle_tolerance)
        is_resting = jnp.linalg.norm(now.joint_vel("box")[:3]) < 0.02 * self.arm.size
        return is_there & is_resting & (now["box_up"][2] > 0.99)

    @property
    def _halves(self) -> np.ndarray:
        return self.arm.size * _HALVES

    def _standing(self, now: View) -> Parts:
        """Only changes of these are rewarded, so that waiting earns nothing."""
        (way, turn), size = _errors(now), self.arm.size
        to_box = now.joint_pos("box")[:3] - now["tool_position"]
        beside = jnp.maximum(jnp.linalg.norm(to_box[:2]) - 1.6 * self._halves[0], 0)
        miss = jnp.linalg.norm(way) / size + 0.08 * abs(turn)
        return {
            "reach": nearness(jnp.hypot(beside, to_box[2]) / size, 0.3, 0.05),
            "align": jnp.maximum(-now["tool_along"][2], 0) ** 4,
            "progress": nearness(miss, 0.4, 0.1) * jnp.maximum(now["box_up"][2], 0),
        }


def _errors(now: View) -> tuple[jax.Array, jax.Array]:
    """The way (2,) and the least turn () from the box to the goal."""
    box, goal = now.joint_pos("box"), now.buffers.goal
    return goal[:2] - box[:2], wrap_angle(4 * (goal[2] - yaw_of(box[3:]))) / 4
