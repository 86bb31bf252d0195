"""Keep a ball bouncing on a paddle."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_count, check_ranges, check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.robots.arm import Arm
from jaxenv.sim2real.buffers import Range
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.manipulation.kinematics import tool_frame
from jaxenv.tasks.robot_task import Parts, action_rate, nearness

_RADIUS = 0.019
_PADDLE_OFFSET = 0.04  # from the tool point on to the paddle's middle
# A damped spring that stiffens with depth, so that it hardly matters when in a physics step the
# ball arrives. A bounce keeps 85% of the speed.
_ELASTIC = {"solref": (-3e5, -80), "solimp": (0.01, 0.99, 0.02, 0.5, 1)}
_GRAVITY = 9.81
_HIGHEST = 0.1  # over its usual place; a paddle just under the goal would only have to dribble
_DEAD = 0.08  # a ball that cannot rise this far over the paddle is being carried
_WEIGHTS = {
    "alive": 0.2,
    "height": 1.0,
    "centre": 0.5,
    "under": 1.0,
    "bounce": 5.0,
    "action_rate": -0.02,
}


class Bounce(ArmTask):
    """Keep a table-tennis ball bouncing on a paddle, up to a goal.

    Attributes:
        goal_height: the range of the goal's height over the paddle's usual place, in m.
        tolerance: how near to that height the top of a flight must be to count, in m.
        bounces: how many such flights in a row are a success.
    """

    episode_length: int = 500
    timestep: float = 0.002
    substeps: int = 10
    speed: float = 2.5
    speed_limit: Range = (3.0, 3.0)
    start_spread: float = 0.01
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    goal_height: Range = (0.25, 0.55)
    tolerance: float = 0.05
    bounces: int = 10

    class Buffers(ArmTask.Buffers):
        goal: jax.Array  # (3,)
        streak: jax.Array  # () flights in a row that reached the goal's height

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "goal_height")
        check_within(self, _DEAD + _HIGHEST, 0.9, "goal_height")
        check_within(self, 0, np.inf, "tolerance")
        check_within(self, 0, 0.002, "timestep", ends_included=True)  # or a bounce gains energy
        check_count("bounces", self.bounces)

    def options_for(self, robot: Any) -> dict[str, Any]:
        raise ValueError(
            "Bounce fits a paddle in place of the fingers, so it needs a built-in arm."
        )

    @property
    def arm(self) -> Arm:
        return self.robot.without_fingers()

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        hand, middle = spec.body("hand"), self.arm.tool + _PADDLE_OFFSET
        spec.site("tool").pos[2] = middle
        drawn = {"contype": 0, "conaffinity": 0}
        blade = hand.add_geom(name="paddle", type=build.BOX, size=(0.05, 0.0035, 0.065), **drawn)
        blade.pos, blade.rgba = (0, 0, middle), (0.75, 0.15, 0.15, 1)
        stem = (0, 0, 0.04, 0, 0, middle - 0.07)
        hand.add_geom(type=build.CAPSULE, fromto=stem, size=[0.009], rgba=build.CHARCOAL, **drawn)
        ball = spec.worldbody.add_body(name="ball")
        ball.add_freejoint(name="ball")
        ball.add_geom(name="ball", size=[_RADIUS], mass=0.0027, rgba=build.ORANGE, condim=1)
        spec.add_pair(geomname1="ball", geomname2="paddle", condim=1, **_ELASTIC)
        build.add_camera(spec.worldbody, "side", eye=(0.95, -1.15, 0.85), target=(0.3, 0, 0.52))
        return spec

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {"tool_velocity": Reading("framelinvel", site="tool")}

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, ball_key = subkeys(key, 3)
        shift, height = uniforms(ball_key, (-0.01, 0.01, (3,)), self.goal_height)
        usual, up = self._usual_place, np.array([0, 0, 1])
        ball = jnp.hstack([usual + 0.4 * up + shift, 1, 0, 0, 0])
        return Start(
            qpos=self.first_pose(pose_key, is_level=True) | {"ball": ball},
            buffers=self.Buffers(
                **self.first_buffers(kit_key), goal=usual + height * up, streak=jnp.int32(0)
            ),
        )

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        streak, is_good = now.buffers.streak, jnp.abs(_height_error(now)) < self.tolerance
        streak = jnp.where(_has_peaked(before, now), is_good * (streak + 1), streak)
        return super().advance(before, now, key).replace(streak=streak)

    def terminated(self, now: View) -> jax.Array:
        """When the ball is missed, comes to rest or flies 0.5 m too high, or the paddle rises."""
        ball, paddle = now.joint_pos("ball"), now["tool_position"]
        is_lost = (ball[2] < paddle[2] - 0.05) | (ball[2] > now.buffers.goal[2] + 0.5)
        is_lost |= paddle[2] > self._usual_place[2] + _HIGHEST
        # In the middle of a bounce the ball is as slow, but deep in the paddle.
        is_free = jnp.abs((ball[:3] - paddle) @ now["tool_across"]) > _RADIUS
        return is_lost | (is_free & (_apex(now) < paddle[2] + _DEAD))

    def reward_terms(self, before: View, now: View) -> Parts:
        ball = now.joint_pos("ball")[:2]
        return {
            "alive": ~now.terminated,
            "height": nearness(jnp.abs(_height_error(now)), 0.2, 0.05),
            "centre": nearness(jnp.linalg.norm(ball - now.buffers.goal[:2]), 0.1),
            "under": nearness(jnp.linalg.norm(ball - now["tool_position"][:2]), 0.05),
            "bounce": now.buffers.streak > before.buffers.streak,
            "action_rate": action_rate(before, now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        return {"success": now.buffers.streak >= self.bounces, "streak": now.buffers.streak}

    def markers(self, buffers: Buffers) -> list[Marker]:
        return [Marker.box(buffers.goal, (0.03, 0.03, 0.001))]

    @property
    def _usual_place(self) -> jax.Array:
        tool, *_ = tool_frame(self.arm, jnp.array(self.arm.level))
        return tool + np.array([_PADDLE_OFFSET, 0, 0])

    def observation_parts(self, now: View) -> Parts:
        ball = now.joint_pos("ball")[:3]
        return super().observation_parts(now) | {
            "tool_velocity": now["tool_velocity"],
            "to_ball": ball - now["tool_position"],
            "ball_velocity": now.joint_vel("ball")[:3],
            "to_goal": now.buffers.goal - ball,
            "height_error": _height_error(now),
        }


def _apex(now: View) -> jax.Array:
    """The height at the top of this flight, in m."""
    return now.joint_pos("ball")[2] + now.joint_vel("ball")[2] ** 2 / (2 * _GRAVITY)


def _height_error(now: View) -> jax.Array:
    return _apex(now) - now.buffers.goal[2]


def _has_peaked(before: View, now: View) -> jax.Array:
    return (before.joint_vel("ball")[2] > 0) & (now.joint_vel("ball")[2] <= 0)
