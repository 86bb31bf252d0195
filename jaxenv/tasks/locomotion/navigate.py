"""Walk to a goal."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv._util.quaternions import rotate_2d, wrap_angle, yaw_of
from jaxenv.core.draws import uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.mirror import Mirror
from jaxenv.core.task import Values
from jaxenv.core.view import View
from jaxenv.sim2real import Command
from jaxenv.sim2real.buffers import Range
from jaxenv.tasks.locomotion.walking import Walking
from jaxenv.tasks.robot_task import Parts

_GAIN = 2.0  # 1/s, from the error in pose to the command
_TOP_SPEEDS = (1.0, 0.5, 1.0)
_NEAR = 1.0  # m; from further off the robot faces the goal, not the goal's heading
_STILL = 0.1  # m/s and rad/s


class Navigate(Walking):
    """Reach a position and heading, and stand there.

    The policy sees the goal in its own frame, and a velocity command that leads there.

    Attributes:
        goal: x and y in m and a heading in rad, in the world, to take in place of draws.
        goal_distance: the range of distances to a drawn goal, in m.
        position_tolerance, heading_tolerance: how near counts as there, in m and rad.
        standing_time: how long it must stand still there to succeed, in s.
    """

    episode_length: int = 600
    weights: Mapping[str, float] = FrozenDict({"at_goal": 1.0, "still": 2.0, "action_rate": -0.05})
    goal: tuple[float, float, float] | None = None
    goal_distance: Range = (1.0, 5.0)
    position_tolerance: float = 0.3
    heading_tolerance: float = math.radians(15)
    standing_time: float = 1.0

    class Buffers(Walking.Buffers):
        goal: jax.Array  # (3,) x, y and heading
        stood_for: jax.Array  # () seconds for which it has been still at the goal

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "goal_distance")
        check_within(self, -math.inf, math.inf, "goal")
        check_within(self, 0, math.inf, "position_tolerance", "standing_time")
        check_within(self, 0, math.pi, "heading_tolerance")

    def reward_terms(self, before: View, now: View) -> Values:
        is_there = self._miss(before.buffers.goal, now.joint_pos("root")) < 1
        still = ~before.buffers.command.is_moving * jnp.exp(-_speed(now) / _STILL)
        return {**super().reward_terms(before, now), "at_goal": is_there, "still": still}

    def metrics(self, before: View, now: View) -> dict[str, jax.Array]:
        error = _error(before.buffers.goal, now.joint_pos("root"))
        return super().metrics(before, now) | {
            "success": now.buffers.stood_for > self.standing_time - self.dt / 2,
            "distance": jnp.linalg.norm(error[:2]),
            "heading_error": jnp.abs(error[2]),
        }

    def markers(self, buffers: Buffers) -> list[Marker]:
        xy, heading = buffers.goal[:2], buffers.goal[2]
        place = jnp.append(xy, self.ground.height(xy) + 0.03)
        pointer = 0.6 * jnp.array([jnp.cos(heading), jnp.sin(heading), 0])
        return [Marker.sphere(place, 0.06), Marker.arrow(place, pointer)]

    def first_command(self, key: jax.Array, root: jax.Array) -> dict[str, Any]:
        distance, (bearing, heading) = uniforms(key, self.goal_distance, (-jnp.pi, jnp.pi, (2,)))
        drawn = jnp.append(root[:2] + rotate_2d(jnp.array([distance, 0]), bearing), heading)
        goal = drawn if self.goal is None else jnp.array(self.goal)
        command = self._command(goal, root, was_moving=jnp.ones((), bool))
        return {"goal": goal, "command": command, "stood_for": jnp.zeros(())}

    def next_command(self, key: jax.Array, now: View) -> dict[str, Any]:
        buffers, root = now.buffers, now.joint_pos("root")
        is_standing = (self._miss(buffers.goal, root) < 1) & (_speed(now) < _STILL)
        return {
            "command": self._command(buffers.goal, root, buffers.command.is_moving),
            "stood_for": jnp.where(is_standing, buffers.stood_for + self.dt, 0),
        }

    def observation_parts(self, now: View) -> Parts:
        error = _error(now.buffers.goal, now.joint_pos("root"))
        goal = jnp.hstack([error[:2], jnp.sin(error[2]), jnp.cos(error[2])])
        return super().observation_parts(now) | {"goal": goal}

    def mirrors(self) -> dict[str, Mirror]:
        return super().mirrors() | {"goal": Mirror((1, -1, -1, 1))}

    def _command(self, goal: jax.Array, root: jax.Array, was_moving: jax.Array) -> Command:
        """It stops well within the tolerances, and sets off again only once it is out of them."""
        error, top = _error(goal, root), jnp.array(_TOP_SPEEDS)
        is_far = jnp.linalg.norm(error[:2]) > _NEAR
        turn = jnp.where(is_far, jnp.arctan2(error[1], error[0]), error[2])
        velocity = jnp.clip(_GAIN * jnp.append(error[:2], turn), -top, top)
        return Command.held(velocity * (self._miss(goal, root) > jnp.where(was_moving, 0.4, 1)))

    def _miss(self, goal: jax.Array, root: jax.Array) -> jax.Array:
        """The larger of the errors in position and heading, as a share of its tolerance."""
        error = _error(goal, root)
        distance = jnp.linalg.norm(error[:2]) / self.position_tolerance
        return jnp.maximum(distance, jnp.abs(error[2]) / self.heading_tolerance)


def _error(goal: jax.Array, root: jax.Array) -> jax.Array:
    """(3,) how far the goal is ahead, to the left and round to the left."""
    heading = yaw_of(root[3:])
    return jnp.append(rotate_2d(goal[:2] - root[:2], -heading), wrap_angle(goal[2] - heading))


def _speed(now: View) -> jax.Array:
    """The larger of the level speed in m/s and the yaw rate in rad/s."""
    level = jnp.linalg.norm(now["linear_velocity"][:2])
    return jnp.maximum(level, jnp.abs(now["angular_velocity"][2]))
