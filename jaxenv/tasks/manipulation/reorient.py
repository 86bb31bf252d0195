"""Turn a cube in the Shadow Hand."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util import quaternions
from jaxenv._util.config import check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Interface
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.robots.scene import add_robot
from jaxenv.robots.shadow_hand import FINGERTIPS, SHADOW_HAND
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.robot_task import Parts, RobotTask, action_rate, nearness

_HALF = 0.025  # of the cube's edge, in m
_HEIGHT = 0.25  # of the forearm's axis
_HOME = np.array([0.335, 0.0, _HEIGHT + 0.05])  # of the cube, over the roots of the fingers
_SHOWN_AT = _HOME + np.array([0, 0.13, 0.05])
_DROPPED = 0.12  # m from home
_COLOURS = ((0.85, 0.2, 0.2), (0.2, 0.7, 0.3), (0.2, 0.35, 0.85))
# A patch on each face: its centre, half-lengths and colour. Opposite faces are deep and pale.
_PATCHES = [
    (sign * _HALF * axis, 0.02 - 0.0195 * axis, np.add(rgb, (sign < 0) * 0.6 * np.subtract(1, rgb)))
    for axis, rgb in zip(np.eye(3), _COLOURS, strict=True)
    for sign in (1, -1)
]
_WEIGHTS = {
    "progress": 2.0,
    "homing": 3.0,
    "centre": 0.03,
    "goal": 10.0,
    "drop": -8.0,
    "action_rate": -0.001,
}


class Reorient(RobotTask):
    """Turn a 5 cm cube in the Shadow Hand to a goal orientation. A new goal follows each success.

    Attributes:
        tolerance: the angle from the goal that counts as there, in rad.
        start_spread: how far each joint may start from its home, as a share of its range.
        action_scale: how far an action of 1 sets a joint's target ahead of the joint, in rad. With
            None the actions span the joints' ranges.
        homing_angle: the angle from the goal, in rad, down to which a reward term and an
            observation magnify what is left to turn.
        faces_alike: whether the cube's attitude is observed the same whichever face is where.
    """

    episode_length: int = 400
    substeps: int = 5
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"friction": {"rh_*": (0.8, 1.3)}})
    tolerance: float = 0.1
    start_spread: float = 0.05
    action_scale: float | None = 0.7
    homing_angle: float | None = 0.15
    faces_alike: bool = True

    class Buffers(RobotTask.Buffers):
        goal: jax.Array  # (4,) wxyz
        goals_reached: jax.Array  # ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, 0, np.pi, "tolerance", "action_scale", "homing_angle")
        check_within(self, 0, 0.2, "start_spread", ends_included=True)

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene(SHADOW_HAND.name, self.timestep, contype=0, conaffinity=0)
        spec.default.geom.solimp[:2] = 0.95, 0.99
        shapes = [shape.name for link in SHADOW_HAND.links for shape in link.shapes if shape.name]
        add_robot(spec, SHADOW_HAND, gripping=shapes)
        spec.body(SHADOW_HAND.base).pos = (0, 0, _HEIGHT)
        cube = spec.worldbody.add_body(name="cube")
        cube.add_freejoint(name="cube")
        cube.add_geom(name="cube", type=build.BOX, size=(_HALF,) * 3, mass=0.07, rgba=build.WHITE)
        for pos, size, rgb in _PATCHES:
            patch = cube.add_geom(type=build.BOX, pos=pos, size=size, rgba=(*rgb, 1), mass=0)
            patch.contype = patch.conaffinity = 0
        build.add_camera(spec.worldbody, "side", eye=(0.62, -0.2, 0.55), target=(0.32, 0.03, 0.29))
        build.tune_mjx(spec, contacts=24)
        return spec

    def readings(self) -> dict[str, Reading]:
        return {"fingertips": Reading("framepos", geom=FINGERTIPS)}

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, cube_key, goal_key = subkeys(key, 4)
        (low, high), spread = SHADOW_HAND.ranges, self.start_spread
        bends, shift = uniforms(pose_key, (-spread, spread, low.shape), (-0.005, 0.005, (3,)))
        angles = jnp.clip(SHADOW_HAND.home + bends * (high - low), low, high)
        cube = jnp.hstack([_HOME + np.array([0, 0, 0.02]) + shift, _any_turn(cube_key)])
        return Start(
            qpos=SHADOW_HAND.pose(angles) | {"cube": cube},
            buffers=self.Buffers(
                **self.first_buffers(kit_key), goal=_any_turn(goal_key), goals_reached=jnp.int32(0)
            ),
        )

    def control(self, before: View, action: jax.Array) -> jax.Array:
        offset, scale = self._action_map
        offset = before.joint_pos(SHADOW_HAND.joint_names) if isinstance(offset, str) else offset
        return offset + scale * before.buffers.actions.delayed(action)

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        buffers, is_there = super().advance(before, now, key), self._is_there(before, now)
        return buffers.replace(
            goal=jnp.where(is_there, _any_turn(key), buffers.goal),
            goals_reached=buffers.goals_reached + is_there,
        )

    def terminated(self, now: View) -> jax.Array:
        """When the cube drops."""
        return _distance(now) > _DROPPED

    def reward_terms(self, before: View, now: View) -> Parts:
        was, angle = (_angle(view, before.buffers.goal) for view in (before, now))
        # Only a change is rewarded, or it would be best to stop just short of each goal.
        terms = {"progress": was - angle}
        if self.homing_angle is not None:
            terms["homing"] = jnp.log((was + self.homing_angle) / (angle + self.homing_angle))
        return terms | {
            "centre": nearness(_distance(now), 0.05),
            "goal": self._is_there(before, now),
            "drop": now.terminated,
            "action_rate": action_rate(before, now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        return {
            "success": self._is_there(before, now),
            "angle": _angle(now, before.buffers.goal),
            "goals_reached": now.buffers.goals_reached,
        }

    def markers(self, buffers: Buffers) -> list[Marker]:
        """The goal, beside the hand."""
        goal = buffers.goal
        place = _SHOWN_AT.copy()
        return [Marker.box(place, (_HALF,) * 3, goal, rgb=build.WHITE[:3])] + [
            Marker.box(place + quaternions.rotate(jnp.asarray(pos), goal), size, goal, rgb=rgb)
            for pos, size, rgb in copy.deepcopy(_PATCHES)
        ]

    def interface(self, now: View) -> Interface:
        offset, scale = self._action_map
        return super().interface(now).replace(action_offset=offset, action_scale=scale)

    def observation_parts(self, now: View) -> Parts:
        place, quat = jnp.split(now.joint_pos("cube"), [3])
        turn = quaternions.multiply(now.buffers.goal, quaternions.conjugate(quat))
        turn = jnp.where(turn[0] < 0, -turn, turn)
        velocity, spin = jnp.split(now.joint_vel("cube"), 2)
        axes = quaternions.rotate(jnp.eye(3), quat)
        parts = {
            "joint_positions": now.joint_pos(SHADOW_HAND.joint_names),
            "joint_velocities": now.joint_vel(SHADOW_HAND.joint_names),
            "last_action": now.buffers.last_action,
            "fingertips": (now["fingertips"] - place).ravel(),
            "cube_position": place - _HOME.copy(),
            # Even in each axis and summed over them, so the cube's 24 symmetries leave it as it is.
            "cube_axes": (axes.T**3 @ axes if self.faces_alike else axes[:2]).ravel(),
            "cube_velocity": jnp.hstack([velocity, quaternions.rotate(spin, quat)]),
            "to_goal": turn,
        }
        if self.homing_angle is not None:
            parts["goal_axis"] = turn[1:] / (jnp.linalg.norm(turn[1:]) + self.homing_angle / 2)
        return parts

    @property
    def _action_map(self) -> tuple[Any, Any]:
        """The offset and the scale that make targets of actions."""
        low, high = SHADOW_HAND.ranges
        if self.action_scale is None:
            return (low + high) / 2, (high - low) / 2
        return "joint_positions", self.action_scale * jnp.ones(len(low))

    def _is_there(self, before: View, now: View) -> jax.Array:
        return (_angle(now, before.buffers.goal) < self.tolerance) & (_distance(now) < _DROPPED / 2)


def _any_turn(key: jax.Array) -> jax.Array:
    return quaternions.quat_from_uniforms(*uniforms(key, (0.0, 1.0), (-np.pi, np.pi, (2,))))


def _angle(now: View, goal: jax.Array) -> jax.Array:
    turn = quaternions.multiply(quaternions.conjugate(now.joint_pos("cube")[3:]), goal)
    return 2 * jnp.arctan2(jnp.linalg.norm(turn[1:]), jnp.abs(turn[0]))


def _distance(now: View) -> jax.Array:
    return jnp.linalg.norm(now.joint_pos("cube")[:3] - _HOME.copy())
