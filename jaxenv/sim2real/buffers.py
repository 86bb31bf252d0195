"""Pieces of episode data for a task's `Buffers`: made in `begin`, and moved on in `advance`."""

from typing import Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxenv._util.config import check_count, check_range
from jaxenv._util.tree import Struct, select
from jaxenv.core.draws import uniforms

Range = tuple[float, float]

STANDING_COMMAND = 0.05  # in m/s and rad/s: a command within this means to stand
_FOREVER = 1e9  # s; infinity would count as a diverged buffer


class Command(Struct):
    """A velocity to follow for a while.

    Attributes:
        velocity: (3,) forward and leftward speed in m/s, and yaw rate in rad/s.
        time_left: () seconds until another command is drawn.
    """

    velocity: jax.Array
    time_left: jax.Array

    @classmethod
    def held(cls, velocity: ArrayLike | tuple[float, float, float]) -> Self:
        """A command that lasts for the rest of the episode."""
        return cls(jnp.asarray(velocity, float), jnp.asarray(_FOREVER, float))

    @property
    def is_moving(self) -> jax.Array:
        return jnp.abs(self.velocity).max() > STANDING_COMMAND

    def tick(self, dt: float, successor: Self) -> Self:
        """This command `dt` seconds later, or `successor` once its time is up."""
        later = self.replace(time_left=self.time_left - dt)
        return select(later.time_left > 0, later, successor)


class Delay(Struct):
    """A queue that gives back each value a whole number of control steps later.

    Attributes:
        past: (longest delay, ...) the values of earlier steps, the newest first.
        steps: () this episode's delay.
        known: () how many rows of `past` hold a value.
    """

    past: jax.Array
    steps: jax.Array
    known: jax.Array

    @classmethod
    def filled(cls, key: jax.Array, steps: tuple[int, int], value: ArrayLike) -> Self:
        """Draws a delay from `steps`, ends included. Until it has passed, `value` comes out."""
        least, most = (check_count("A delay", end, least=0) for end in steps)
        check_range("A delay", steps)
        drawn = least + uniforms(key, (0, most - least + 1))[0].astype(jnp.int32)
        past = jnp.broadcast_to(value, (most, *jnp.shape(value)))
        return cls(past, jnp.minimum(drawn, most), jnp.int32(most))

    @classmethod
    def empty(cls, key: jax.Array, steps: tuple[int, int], size: int) -> Self:
        """As `filled`, but the episode's first value (size,) comes out until the second is due."""
        return cls.filled(key, steps, jnp.zeros(size)).replace(known=jnp.int32(0))

    def delayed(self, value: jax.Array) -> jax.Array:
        """What comes out in the step in which `value` goes in."""
        age = jnp.minimum(self.steps, self.known)
        for index, earlier in enumerate(self.past):
            value = jnp.where(age == index + 1, earlier, value)
        return value

    def after(self, value: jax.Array) -> Self:
        """The queue for the step after the one in which `value` went in."""
        past = jnp.concatenate([value[None], self.past])[:-1]
        return self.replace(past=past, known=jnp.minimum(self.known + 1, len(past)))


class Push(Struct):
    """The next shove to a free body.

    Attributes:
        velocity: (2,) the change of its level velocity, in m/s in the world's frame.
        time_left: () seconds until then.
    """

    velocity: jax.Array
    time_left: jax.Array

    @classmethod
    def draw(cls, key: jax.Array, interval: Range, speed: Range) -> Self:
        """A push in any direction, after `interval` seconds."""
        wait, size, angle = uniforms(key, interval, speed, (-jnp.pi, jnp.pi))
        return cls(size * jnp.array([jnp.cos(angle), jnp.sin(angle)]), wait)

    @property
    def qvel(self) -> jax.Array:
        """(6,) for `disturb` to add to a free joint's velocity: zero unless the push is due."""
        return jnp.where(self.time_left <= 0, jnp.pad(self.velocity, (0, 4)), 0)

    def tick(self, dt: float, successor: Self) -> Self:
        """This push `dt` seconds later, or `successor` once it has been given."""
        return select(self.time_left <= 0, successor, self.replace(time_left=self.time_left - dt))


class GaitClock(Struct):
    """`phase` () is the place in the gait's cycle, in [0, 1)."""

    phase: jax.Array

    @property
    def signal(self) -> jax.Array:
        """(2,) the phase's sine and cosine, for an observation."""
        angle = 2 * jnp.pi * self.phase
        return jnp.array([jnp.sin(angle), jnp.cos(angle)])

    def lift(self, offsets: ArrayLike, swing_share: float) -> jax.Array:
        """Each foot's arc: from 0 to 1 and back in the first `swing_share` of its cycle, then 0."""
        swing = (self.phase + offsets) % 1 / swing_share
        return jnp.where(swing < 1, jnp.sin(jnp.pi * swing), 0)

    def tick(self, dt: float, frequency: float) -> Self:
        return self.replace(phase=(self.phase + frequency * dt) % 1)
