"""Each env's level of terrain, which rises as it keeps up with its commands."""

from typing import Self

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Struct
from jaxenv.core.draws import uniforms

_LEAST_TO_JUDGE = 1.0  # m
_RISES_ABOVE, _SINKS_BELOW = 0.75, 0.5


class Progress(Struct):
    """The metres that an episode's commands have `asked` for, and those `covered` along them."""

    asked: jax.Array
    covered: jax.Array

    @classmethod
    def none(cls) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(()))

    def after(self, command: jax.Array, velocity: jax.Array, dt: float) -> Self:
        speed = jnp.sqrt(jnp.sum(command**2) + 1e-12)
        along = jnp.sum(velocity * command) / speed
        return self.replace(asked=self.asked + speed * dt, covered=self.covered + along * dt)


class Curriculum(Struct):
    """`level` () indexes the task's `terrain_heights`."""

    level: jax.Array

    @classmethod
    def first(cls, key: jax.Array, levels: int, pinned: int | None) -> Self:
        """Any level, so that a batch and an evaluation cover them all."""
        drawn = jnp.minimum(uniforms(key, (0, levels))[0], levels - 1)
        return cls(jnp.int32(drawn if pinned is None else pinned))

    def after(self, progress: Progress, has_fallen: jax.Array, levels: int) -> Self:
        share = progress.covered / jnp.maximum(progress.asked, _LEAST_TO_JUDGE)
        is_judged = progress.asked >= _LEAST_TO_JUDGE
        sinks = has_fallen | (is_judged & (share < _SINKS_BELOW))
        change = jnp.where(sinks, -1, is_judged & (share > _RISES_ABOVE))
        return self.replace(level=jnp.clip(self.level + change, 0, levels - 1))
