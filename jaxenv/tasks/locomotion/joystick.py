"""Follow velocity commands."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxenv._util.config import check_ranges, check_within
from jaxenv._util.quaternions import rotate_2d, wrap_angle, yaw_of
from jaxenv._util.tree import select
from jaxenv.core.draws import uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.view import View
from jaxenv.sim2real import Command
from jaxenv.sim2real.buffers import Range
from jaxenv.tasks.locomotion.walking import Walking

_STEERING_GAIN = 2.0  # 1/s
_TURN_RGB = (0.2, 0.45, 0.9)


class Joystick(Walking):
    """Walk at a commanded velocity, in step with a gait clock; stand when the command is zero.

    Attributes:
        command: forward and leftward speed in m/s and yaw rate in rad/s, which each new episode
            holds in place of draws.
        forward_speed, sideways_speed: the ranges of commands, in m/s in the base's frame.
        yaw_rate: the range of turning commands, in rad/s.
        command_duration: the range of times for which a command holds, in s.
        stand_probability: the share of commands that are zero.
        heading: a direction in the world, in rad. With it, "forward" is that way, and the turning
            command steers the base there, within `yaw_rate`.
    """

    command: tuple[float, float, float] | None = None
    forward_speed: Range = (-1.0, 1.0)
    sideways_speed: Range = (-0.5, 0.5)
    yaw_rate: Range = (-1.0, 1.0)
    command_duration: Range = (3.0, 8.0)
    stand_probability: float = 0.1
    heading: float | None = None

    class Buffers(Walking.Buffers):
        off_course: jax.Array  # () the angle from the base to `heading` when the command was set

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "forward_speed", "sideways_speed", "yaw_rate", least=-jnp.inf)
        check_ranges(self, "command_duration")
        check_within(self, -jnp.inf, jnp.inf, "command", "heading")
        check_within(self, 0, 1, "stand_probability", ends_included=True)
        if self.heading is not None:
            turn, (low, high) = self.command[2] if self.command else 0.0, self.yaw_rate
            if all(isinstance(x, float) for x in (turn, low, high)) and (turn or low * high > 0):
                raise ValueError(
                    "heading decides the turning, so yaw_rate must include 0 and a command's be 0. "
                    "Or give heading=None."
                )

    def markers(self, buffers: Walking.Buffers) -> list[Marker]:
        """An arrow for the commanded velocity, and one ahead of it for the commanded turn."""
        (forward, left, turn), size = buffers.command.velocity, min(self.robot.height, 0.4)
        above = self.robot.top + size / 3
        base, velocity = self.robot.base, (1.6 * size * forward, 1.6 * size * left, 0)
        return [
            Marker.arrow((0, 0, above), velocity, body=base),
            Marker.arrow((size, 0, above), (0, size * turn, 0), rgb=_TURN_RGB, body=base),
        ]

    def first_command(self, key: jax.Array, root: jax.Array) -> dict[str, Any]:
        command = self._drawn(key) if self.command is None else Command.held(self.command)
        if self.command is None and (must := self.ground.must_go_ahead(root[:2])) is not None:
            command = select(must & command.is_moving, self._ahead(command), command)
        return self._on_course(command, root)

    def next_command(self, key: jax.Array, now: View) -> dict[str, Any]:
        command = now.buffers.command
        if self.heading is not None:
            command = _turned(command, -now.buffers.off_course)
        if self.command is None:
            command = command.tick(self.dt, self._drawn(key))
        return self._on_course(command, now.joint_pos("root"))

    def _on_course(self, command: Command, root: jax.Array) -> dict[str, Any]:
        """The buffers for a command along `heading`, as the base must follow it."""
        if self.heading is None:
            return {"command": command, "off_course": jnp.zeros(())}
        error = wrap_angle(self.heading - yaw_of(root[3:]))
        command = _turned(command, error)
        turn = jnp.clip(_STEERING_GAIN * error, *self.yaw_rate) * command.is_moving
        steered = command.replace(velocity=command.velocity.at[2].set(turn))
        return {"command": steered, "off_course": error}

    def _ahead(self, command: Command) -> Command:
        """At half the top speed or more, and almost straight, as far as the ranges allow."""
        lows, highs = jnp.array([self.forward_speed, self.sideways_speed, self.yaw_rate], float).T
        forward = (jnp.abs(command.velocity[0]) + highs[0]) / 2
        velocity = jnp.append(forward, command.velocity[1:] / 10)
        return command.replace(velocity=jnp.clip(velocity, lows, highs))

    def _drawn(self, key: jax.Array) -> Command:
        ranges = self.forward_speed, self.sideways_speed, self.yaw_rate
        duration, chance, *velocity = uniforms(key, self.command_duration, (0.0, 1.0), *ranges)
        return Command(jnp.array(velocity) * (chance >= self.stand_probability), duration)


def _turned(command: Command, angle: jax.Array) -> Command:
    """Its level velocity alone."""
    return command.replace(velocity=jnp.append(rotate_2d(command.velocity[:2], angle), 0))
