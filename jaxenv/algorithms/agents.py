"""What training produces: policies and critics, all callable pytrees."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.tree import Struct
from jaxenv.algorithms.networks import Entries, Network, NormalizedNetwork
from jaxenv.algorithms.normalizer import RunningMeanStd
from jaxenv.algorithms.symmetry import Symmetry
from jaxenv.core.env import Env
from jaxenv.core.state import Arrays


def hidden_after(algorithm: Any, module: Any, recurrent: Any = None) -> tuple[int, ...]:
    """The user's module replaces the hidden layers, unless they are needed to read a memory."""
    return algorithm.hidden if module is None or recurrent else ()


class GaussianPolicy(Struct):
    """`policy(obs, key) -> action`, with a standard deviation that is the same in all states.

    If it is recurrent, `policy(obs, key, memory) -> (action, memory)`, and an episode begins with
    its `initial_memory`. If `deterministic`, it takes the mean action. Else it draws
    standard normal noise from `key`, unless that is given as `noise=` (action_size,).
    """

    mean: NormalizedNetwork
    log_std: jax.Array
    deterministic: bool = struct.field(pytree_node=False, default=True)

    @classmethod
    def create(
        cls, algorithm: Any, env: Env, key: jax.Array, *, std: Any = 0.7, **memory: Any
    ) -> Self:
        """By the algorithm's `actor`, `actor_obs`, `hidden` and `symmetry`.

        `std` is the first standard deviation, and `memory` may hold a `Network`'s `recurrent` and
        `memory_size`.
        """
        hidden = hidden_after(algorithm, algorithm.actor, memory.get("recurrent"))
        network = Network(hidden, env.action_size, 0.01, encoder=algorithm.actor, **memory)
        symmetry = Symmetry.of(env, algorithm.actor_obs) if algorithm.symmetry else None
        symmetry = symmetry and symmetry.with_outputs(symmetry.action)
        mean = NormalizedNetwork.create(network, algorithm.actor_obs, env, key, symmetry=symmetry)
        return cls(mean, jnp.zeros(env.action_size) + jnp.log(std))

    @property
    def initial_memory(self) -> jax.Array | None:
        """(n,), or None unless it is recurrent."""
        return self.mean.initial_memory

    @property
    def std(self) -> jax.Array:
        """(action_size,)"""
        if symmetry := self.mean.symmetry:
            return jnp.exp((self.log_std + symmetry.action.unsigned()(self.log_std)) / 2)
        return jnp.exp(self.log_std)

    def __call__(
        self, obs: Arrays, key: jax.Array | None = None, memory: Any = None, noise: Any = None
    ) -> Any:
        action, memory = self.mean.unroll(obs, memory)
        if not self.deterministic:
            action += self.std * (draw_noise(key, action) if noise is None else noise)
        return action if memory is None else (action, memory)

    def log_prob(self, mean: jax.Array, action: jax.Array) -> jax.Array:
        """(...) of actions (..., action_size), where `mean` is `policy.mean(obs)`."""
        return jax.scipy.stats.norm.logpdf(action, mean, self.std).sum(axis=-1)

    def entropy(self) -> jax.Array:
        """() in nats."""
        return jnp.sum(self.log_std + 0.5 * jnp.log(2 * jnp.pi * jnp.e))


def draw_noise(key: jax.Array | None, like: jax.Array) -> jax.Array:
    if key is None:
        raise TypeError("A stochastic policy needs a key: call policy(obs, key).")
    return jax.random.normal(key, like.shape)


class ValueCritic(Struct):
    """`critic(obs) -> value`, or if it is recurrent `critic(obs, memory) -> (value, memory)`.

    Its network `head` predicts returns as standardised by `returns`, which begin as 0 and 1.
    """

    head: NormalizedNetwork
    returns: RunningMeanStd

    @classmethod
    def create(
        cls,
        algorithm: Any,
        env: Env,
        key: jax.Array,
        *,
        entries: Entries | None = None,
        module: Any = None,
        **memory: Any,
    ) -> Self:
        """On `entries`, by default the actor's. The rest is as for `GaussianPolicy.create`."""
        entries = entries or algorithm.actor_obs
        hidden = hidden_after(algorithm, module, memory.get("recurrent"))
        network = Network(hidden, 1, encoder=module, **memory)
        symmetry = Symmetry.of(env, entries) if algorithm.symmetry else None
        head = NormalizedNetwork.create(network, entries, env, key, symmetry=symmetry)
        return cls(head, RunningMeanStd.unit(()))

    @property
    def initial_memory(self) -> jax.Array | None:
        """(n,), or None unless it is recurrent."""
        return self.head.initial_memory

    def __call__(self, obs: Arrays, memory: Any = None) -> Any:
        value, memory = self.unroll(obs, memory)
        return value if memory is None else (value, memory)

    def rescaled(self, returns: RunningMeanStd) -> Self:
        """With other statistics and the same values (van Hasselt et al., 2016)."""
        old = self.returns
        head = self.head.affine(old.std / returns.std, (old.mean - returns.mean) / returns.std)
        return self.replace(head=head, returns=returns)

    def unroll(self, obs: Arrays, memory: Any, done: Any = None) -> tuple[jax.Array, Any]:
        """Values and memories, as `NormalizedNetwork.unroll` gives outputs and memories."""
        output, memory = self.head.unroll(obs, memory, done)
        return output[..., 0] * self.returns.std + self.returns.mean, memory


class Agent(Struct):
    """What a run saves for later use.

    Attributes:
        policy: a callable pytree. If it has a field `deterministic`, `collect` turns that off.
        critic: any pytree, or None.
    """

    policy: Any
    critic: Any = None


class Learner(Struct):
    """Everything that training changes, and so all that a checkpoint holds.

    Attributes:
        agent: the policy and its critic.
        opt_state: the optimisers' states, target networks and the like. A skipped update leaves
            this and the agent alone.
        experience: the `Envs` and any replay buffer, which go on through a skipped update.
        key: the source of all further randomness, the same on every device.
    """

    agent: Agent
    opt_state: Any
    experience: Any
    key: jax.Array
