"""Pieces of episode data that legged tasks keep in their `Buffers`."""

from typing import Self

import jax
import jax.numpy as jnp

from jaxenv.core.tree import Struct, select


class Command(Struct):
    """A velocity to follow for a while.

    Attributes:
        velocity: (3,) forward and leftward speed in m/s, and yaw rate in rad/s.
        time_left: () seconds until another command is drawn.
    """

    velocity: jax.Array
    time_left: jax.Array

    @property
    def is_moving(self) -> jax.Array:
        return jnp.abs(self.velocity).max() > 0.05

    def tick(self, dt: float, successor: Self) -> Self:
        """This command `dt` seconds later, or `successor` once its time is up."""
        later = self.replace(time_left=self.time_left - dt)
        return select(later.time_left > 0, later, successor)


def air_time_after(air_time: jax.Array, touching: jax.Array, dt: float) -> jax.Array:
    """The seconds since each foot last touched the ground, `dt` later."""
    return jnp.where(touching, 0.0, air_time + dt)
