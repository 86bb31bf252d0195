"""Where along a clip an env's episodes fail, and starts that come there more often."""

import math
from typing import Self

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Struct
from jaxenv.core.draws import uniforms

_FRAMES_PER_BIN = 50
_MEMORY = 0.9  # what each failure leaves of the earlier ones
_EVEN_WEIGHT = 6.0  # in failures; so at least two starts in seven are spread evenly


class Failures(Struct):
    """`counts` (bins,) holds the recent failures in equal stretches of the clip."""

    counts: jax.Array

    @classmethod
    def none(cls, last_frame: int) -> Self:
        return cls(jnp.zeros(math.ceil(last_frame / _FRAMES_PER_BIN)))

    @property
    def probabilities(self) -> jax.Array:
        """(bins,) of a start. A failure draws starts to its own bin and the one before."""
        later = jnp.append(self.counts[1:], 0)
        weights = self.counts + later / 2 + _EVEN_WEIGHT / len(self.counts)
        return weights / weights.sum()

    def after(self, frame: jax.Array, last_frame: int, has_failed: jax.Array) -> Self:
        bins = len(self.counts)
        is_there = jnp.arange(bins) == jnp.minimum(frame * bins // last_frame, bins - 1)
        return self.replace(
            counts=jnp.where(has_failed, _MEMORY * self.counts + is_there, self.counts)
        )

    def draw(self, key: jax.Array, last_frame: int) -> jax.Array:
        """A frame before the last."""
        chance, within = uniforms(key, (0.0, 1.0, (2,)))[0]
        chosen = jnp.sum(jnp.cumsum(self.probabilities)[:-1] <= chance)
        frame = (chosen + within) * (last_frame / len(self.counts))
        return jnp.minimum(frame.astype(jnp.int32), last_frame - 1)
