"""SAC's policy and critic."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.tree import Struct
from jaxenv.algorithms.agents import draw_noise
from jaxenv.algorithms.networks import NormalizedNetwork
from jaxenv.core.state import Arrays

_LOG_STD_RANGE = (-5.0, 2.0)


class SquashedPolicy(Struct):
    """`policy(obs, key) -> action`: tanh of a Gaussian whose spread depends on the state."""

    head: NormalizedNetwork
    deterministic: bool = struct.field(pytree_node=False, default=True)

    def __call__(self, obs: Arrays, key: jax.Array | None = None, noise: Any = None) -> jax.Array:
        if self.deterministic:
            return jnp.tanh(self._gaussian(obs)[0])
        return self.sample(obs, key, noise)[0]

    def sample(
        self, obs: Arrays, key: jax.Array | None, noise: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """An action, and the logarithm of its density."""
        mean, log_std = self._gaussian(obs)
        draw = draw_noise(key, mean) if noise is None else noise
        raw = mean + jnp.exp(log_std) * draw
        log_slope = 2 * (jnp.log(2.0) - raw - jax.nn.softplus(-2 * raw))  # of tanh, stably
        log_prob = jax.scipy.stats.norm.logpdf(draw) - log_std - log_slope
        return jnp.tanh(raw), log_prob.sum(axis=-1)

    def _gaussian(self, obs: Arrays) -> tuple[jax.Array, jax.Array]:
        mean, spread = jnp.split(self.head(obs), 2, axis=-1)
        low, high = _LOG_STD_RANGE
        # The offset makes an untrained policy's actions about uniform.
        return mean, low + (high - low) * jax.nn.sigmoid(spread + 0.8)


class QCritic(Struct):
    """`critic(obs, action) -> values` (critics, ...): independent estimates."""

    heads: tuple[NormalizedNetwork, ...]

    def __call__(self, obs: Arrays, action: jax.Array) -> jax.Array:
        return jnp.stack([head(obs, action)[..., 0] for head in self.heads])
