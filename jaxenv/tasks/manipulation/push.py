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
from jaxenv.robots import ARMS
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.manipulation.arm_task import TOOL_RADIUS, ArmTask, add_side_camera
from jaxenv.tasks.manipulation.kinematics import angles_for
from jaxenv.tasks.robot_task import Parts, action_rate, nearness, squared

_HALVES = np.array([0.05, 0.05, 0.02])  # m; the box is too wide for the fingers
_START = np.array([0.34, 0.0, 0.035])  # m; of the tool, before the nearest box and below its top
_HEIGHT = 0.022  # m; at which the tool pushes
_GAIN = 6.0  # 1/s; with which it is held there, pointing down
_WEIGHTS = {
    "reach": 15.0,
    "progress": 100.0,
    "success": 0.5,
    "effort": -0.005,
    "action_rate": -0.003,
}


class Push(ArmTask):
    """Push a square box, too wide to grasp, to a place and a heading. Its sides are all alike.

    Attributes:
        planar: two actions move the closed fingertips over the table, along x and y. Otherwise
            the actions are those of any arm's task.
        ahead, aside: the ranges of x and y for the box and for the goal, in m.
        tolerance, angle_tolerance: how near to the goal the box must rest, in m and rad.
    """

    episode_length: int = 125
    actions: Literal["joints", "tool"] = "tool"
    planar: bool = True
    start_spread: float = 0.02
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"mass": {"box": (0.7, 1.3)}})
    ahead: Range = (0.45, 0.65)
    aside: Range = (-0.15, 0.15)
    tolerance: float = 0.02
    angle_tolerance: float = 0.15

    class Buffers(ArmTask.Buffers):
        goal: jax.Array  # (3,) x, y and heading

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "ahead", "aside", least=-np.inf)
        check_within(self, 0, np.inf, "tolerance", "angle_tolerance")
        check_within(self, 0, 0.03, "start_spread", ends_included=True)  # or it is in the table
        if self.arm.source:
            raise ValueError(f"Push takes a built-in arm: {', '.join(ARMS)}.")
        if self.planar and self.actions != "tool":
            raise ValueError("Planar actions move the tool. For others, give planar=False.")

    @property
    def action_size(self) -> int:
        return 2 if self.planar else super().action_size

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        box = spec.worldbody.add_body(name="box")
        box.add_freejoint(name="box")
        box.add_geom(type=build.BOX, size=_HALVES, density=400, rgba=build.ORANGE)
        box.first_geom().friction[0], box.first_geom().priority = 0.5, 1
        add_side_camera(spec, self.arm, eye=(1.15, -0.85, 0.85), target=(0.35, 0, 0.28))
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
        spread = self.start_spread
        (bends,) = uniforms(pose_key, (-spread, spread, self._first_angles.shape))
        box = jnp.hstack([x[0], y[0], _HALVES[2], quat_from_yaw(heading)])
        goal = jnp.array([x[1], y[1], heading + turn])
        return Start(
            qpos=self.arm.pose([*self._first_angles + bends, 0.0]) | {"box": box},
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
        place, size = jnp.append(buffers.goal[:2], 0.001), (*_HALVES[:2], 0.001)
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
        is_resting = jnp.linalg.norm(now.joint_vel("box")[:3]) < 0.02
        return is_there & is_resting & (now["box_up"][2] > 0.99)

    def arm_action(self, before: View, action: jax.Array) -> jax.Array:
        if not self.planar:
            return action
        rise = (_HEIGHT - before["tool_position"][2]) / TOOL_RADIUS
        turn = jnp.cross(before["tool_along"], jnp.array([0.0, 0.0, -1.0]))
        return jnp.hstack([action, _GAIN / self.speed * jnp.append(rise, turn), -1])

    @property
    def _first_angles(self) -> np.ndarray:
        return angles_for(self.arm, tuple(_START))

    def _standing(self, now: View) -> Parts:
        """Only changes of these are rewarded, so that waiting earns nothing."""
        way, turn = _errors(now)
        to_box = now.joint_pos("box")[:3] - now["tool_position"]
        beside = jnp.maximum(jnp.linalg.norm(to_box[:2]) - 1.6 * _HALVES[0], 0)
        miss = jnp.linalg.norm(way) + 0.08 * abs(turn)
        return {
            "reach": nearness(jnp.hypot(beside, to_box[2]), 0.3, 0.05),
            "progress": nearness(miss, 0.4, 0.1) * jnp.maximum(now["box_up"][2], 0),
        }


def _errors(now: View) -> tuple[jax.Array, jax.Array]:
    """The way (2,) and the least turn () from the box to the goal."""
    box, goal = now.joint_pos("box"), now.buffers.goal
    return goal[:2] - box[:2], wrap_angle(4 * (goal[2] - yaw_of(box[3:]))) / 4
