"""What training produces: policies and critics, all callable pytrees."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.tree import Struct
from jaxenv.algorithms.networks import Network, NormalizedNetwork, RunningMeanStd
from jaxenv.core.env import Env
from jaxenv.core.state import Arrays

_LOG_STD_RANGE = (-5.0, 2.0)


class GaussianPolicy(Struct):
    """`policy(obs, key) -> action`, with a spread that is the same in all states."""

    mean: NormalizedNetwork
    log_std: jax.Array
    deterministic: bool = struct.field(pytree_node=False, default=True)

    @classmethod
    def create(cls, settings: Any, env: Env, key: jax.Array) -> Self:
        network = Network(settings.hidden, env.action_size, output_gain=0.01)
        mean = NormalizedNetwork.create(network, settings.actor_obs, env.observation_spec, key)
        return cls(mean, jnp.zeros(env.action_size) + jnp.log(settings.initial_std))

    def __call__(self, obs: Arrays, key: jax.Array | None = None) -> jax.Array:
        mean = self.mean(obs)
        return mean if self.deterministic else mean + jnp.exp(self.log_std) * _noise(key, mean)

    def log_prob(self, mean: jax.Array, action: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(action, mean, jnp.exp(self.log_std)).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return jnp.sum(self.log_std + 0.5 * jnp.log(2 * jnp.pi * jnp.e))


class SquashedPolicy(Struct):
    """`policy(obs, key) -> action`: tanh of a Gaussian whose spread depends on the state."""

    head: NormalizedNetwork
    deterministic: bool = struct.field(pytree_node=False, default=True)

    def __call__(self, obs: Arrays, key: jax.Array | None = None) -> jax.Array:
        if self.deterministic:
            return jnp.tanh(self._gaussian(obs)[0])
        return self.sample(obs, key)[0]

    def sample(self, obs: Arrays, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """An action, and the logarithm of its density."""
        mean, log_std = self._gaussian(obs)
        noise = _noise(key, mean)
        raw = mean + jnp.exp(log_std) * noise
        log_slope = 2 * (jnp.log(2.0) - raw - jax.nn.softplus(-2 * raw))  # of tanh, stably
        log_prob = jax.scipy.stats.norm.logpdf(noise) - log_std - log_slope
        return jnp.tanh(raw), log_prob.sum(axis=-1)

    def _gaussian(self, obs: Arrays) -> tuple[jax.Array, jax.Array]:
        mean, spread = jnp.split(self.head(obs), 2, axis=-1)
        low, high = _LOG_STD_RANGE
        # The offset makes an untrained policy's actions about uniform.
        return mean, low + (high - low) * jax.nn.sigmoid(spread + 0.8)


def _noise(key: jax.Array | None, like: jax.Array) -> jax.Array:
    if key is None:
        raise TypeError("A stochastic policy needs a key: call policy(obs, key).")
    return jax.random.normal(key, like.shape)


class ValueCritic(Struct):
    """`critic(obs) -> value`. Its network predicts standardised returns."""

    head: NormalizedNetwork
    returns: RunningMeanStd

    def __call__(self, obs: Arrays) -> jax.Array:
        return self.head(obs)[..., 0] * self.returns.std + self.returns.mean


class TwinCritic(Struct):
    """`critic(obs, action) -> values` (2, ...): two independent estimates."""

    heads: tuple[NormalizedNetwork, ...]

    def __call__(self, obs: Arrays, action: jax.Array) -> jax.Array:
        return jnp.stack([head(obs, action)[..., 0] for head in self.heads])


class Agent(Struct):
    policy: Any
    critic: Any = None

    @property
    def value(self) -> Callable[[Arrays], jax.Array] | None:
        if isinstance(self.critic, TwinCritic):
            return jax.tree_util.Partial(_value_of_own_action, self)
        return self.critic


def _value_of_own_action(agent: Agent, obs: Arrays) -> jax.Array:
    return agent.critic(obs, agent.policy(obs)).min(axis=0)


class Learner(Struct):
    """Everything that training changes.

    Attributes:
        agent: the policy and its critic.
        trainer: the optimisers and the like, which a skipped update leaves alone too.
        experience: the envs and any replay buffer, which go on through a skipped update.
        key: the source of all further randomness.
    """

    agent: Agent
    trainer: Any
    experience: Any
    key: jax.Array
