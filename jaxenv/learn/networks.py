"""Networks, running statistics, and the policy and critic made of them."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxenv.core.state import Arrays
from jaxenv.core.tree import Struct

_VARIANCE_FLOOR = 1e-6
_LARGEST_INPUT = 10.0  # in standard deviations


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.silu(nn.Dense(width, kernel_init=_initializer(2.0))(x))
        return nn.Dense(self.outputs, kernel_init=_initializer(self.output_gain**2))(x)


def _initializer(variance: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(variance, "fan_in", "uniform")


class Moments(Struct):
    """The running mean and variance of a quantity."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array

    @classmethod
    def unit(cls, shape: tuple[int, ...]) -> Self:
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance + _VARIANCE_FLOOR)

    def including(self, samples: jax.Array, most_count: float = jnp.inf) -> Self:
        """Adds `samples` (..., *shape). The past weighs as no more than `most_count` samples."""
        samples = samples.reshape(-1, *self.mean.shape)
        count = jnp.minimum(self.count, most_count) + len(samples)
        share, shift = len(samples) / count, samples.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * samples.var(axis=0)
        return self.replace(mean=self.mean + share * shift, variance=variance, count=count)

    def standardize(self, x: jax.Array) -> jax.Array:
        return (x - self.mean) / self.std


class Head(Struct):
    """An MLP on one standardised entry of the observation."""

    params: Any
    inputs: Moments
    network: MLP = struct.field(pytree_node=False)
    obs_key: str = struct.field(pytree_node=False)

    @classmethod
    def create(cls, network: MLP, obs_key: str, spec: Any, key: jax.Array) -> Self:
        shape = spec[obs_key].shape
        if len(shape) != 1:
            raise ValueError(f"obs[{obs_key!r}] must be a vector to learn from, not {shape}.")
        return cls(
            network.init(key, jnp.zeros(shape))["params"], Moments.unit(shape), network, obs_key
        )

    def __call__(self, obs: Arrays) -> jax.Array:
        x = jnp.clip(self.inputs.standardize(obs[self.obs_key]), -_LARGEST_INPUT, _LARGEST_INPUT)
        return jnp.asarray(self.network.apply({"params": self.params}, x))

    def having_seen(self, obs: Arrays) -> Self:
        return self.replace(inputs=self.inputs.including(obs[self.obs_key]))


class GaussianPolicy(Struct):
    """A callable pytree, `policy(obs, key) -> action`. If deterministic, it needs no key."""

    mean: Head
    log_std: jax.Array
    deterministic: bool = struct.field(pytree_node=False, default=True)

    def __call__(self, obs: Arrays, key: jax.Array | None = None) -> jax.Array:
        mean = self.mean(obs)
        if self.deterministic:
            return mean
        if key is None:
            raise TypeError("A stochastic policy needs a key: call policy(obs, key).")
        return mean + jnp.exp(self.log_std) * jax.random.normal(key, mean.shape)

    def log_prob(self, mean: jax.Array, action: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(action, mean, jnp.exp(self.log_std)).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return jnp.sum(self.log_std + 0.5 * jnp.log(2 * jnp.pi * jnp.e))


class Critic(Struct):
    """A callable pytree, `critic(obs) -> value`. Its network predicts standardised returns."""

    head: Head
    returns: Moments

    def __call__(self, obs: Arrays) -> jax.Array:
        return self.head(obs)[..., 0] * self.returns.std + self.returns.mean


class Agent(Struct):
    """What training produces, and what a checkpoint holds."""

    policy: GaussianPolicy
    critic: Critic
