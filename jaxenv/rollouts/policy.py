"""Policies, and how the transforms run them on a batch of envs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxenv._util.checks import shown
from jaxenv._util.tree import Struct, conform, select, strongly_typed
from jaxenv.core.env import Env, check_env
from jaxenv.core.state import Arrays, State

Policy = Callable[..., Any]
"""`policy(obs, key) -> action`, or `policy(obs, key, memory) -> (action, memory)`, for one env."""


class _RandomPolicy(Struct):
    action_size: int = struct.field(pytree_node=False)

    def __call__(self, obs: Arrays, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (self.action_size,), minval=-1, maxval=1)


def random_policy(env: Env) -> Policy:
    """A policy whose actions are uniform in [-1, 1]."""
    check_env(env)
    return _RandomPolicy(env.action_size)


class Actors(Struct):
    """A batch of envs with their policy's memories and keys: the carry of a scan."""

    state: State
    memory: Any
    key: jax.Array


def start_actors(
    env: Env,
    key: jax.Array,
    count: int,
    memory: Any,
    state: State | None = None,
    first: jax.Array | int = 0,
) -> Actors:
    """Envs from the index `first` on. An env's keys depend on its index alone, so its episodes
    change neither with `count` nor with the devices."""

    def start(index: jax.Array, state: State | None) -> Actors:
        reset_key, policy_key = jax.random.split(jax.random.fold_in(key, index))
        state = env.reset(reset_key) if state is None else state
        return Actors(state, strongly_typed(memory), policy_key)

    return jax.vmap(start)(first + jnp.arange(count), state)


def act(env: Env, policy: Policy, actors: Actors, blank_memory: Any) -> tuple[Actors, jax.Array]:
    """One step of every env, and the actions (envs, action_size) that the policy chose."""

    def act_one(actor: Actors) -> tuple[Actors, jax.Array]:
        key, policy_key = jax.random.split(actor.key)
        if blank_memory is None:
            action, memory = policy(actor.state.obs, policy_key), None
        else:
            result = policy(actor.state.obs, policy_key, actor.memory)
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError("Given memory=, the policy must return (action, memory).")
            action, memory = result
        state = env.step(actor.state, action)
        blank = conform("memory", blank_memory, like=actor.memory)
        memory = select(state.done, blank, conform("memory", memory, like=actor.memory))
        return Actors(state, memory, key), jnp.asarray(action)

    return jax.vmap(act_one)(actors)


class Program:
    """`function(policy, *args, **sizes)` under jit.

    A policy that is a pytree of arrays is an argument, so new weights cost no compile. Any other
    is traced each time: what it closes over may have changed, and a cache would not notice.
    """

    def __init__(
        self, function: Callable[..., Any], policy: Policy, *args: Any, **sizes: Any
    ) -> None:
        if not callable(policy):
            raise TypeError(f"A policy must be callable as policy(obs, key), not {shown(policy)}.")
        numeric = jax.Array | np.ndarray | np.number | float | int
        if all(isinstance(leaf, numeric) for leaf in jax.tree.leaves(policy)):
            self._jitted, args = _jitted(function, tuple(sizes)), (policy, *args)
        else:
            self._jitted = jax.jit(functools.partial(function, policy), static_argnames=[*sizes])
        self._args, self._sizes = args, sizes

    def lower(self) -> jax.stages.Lowered | None:
        """None inside another program, which is compiled as a whole."""
        traced = self._jitted.trace(*self._args, **self._sizes)
        inputs = jax.tree.leaves((self._args, traced.jaxpr.consts))
        return None if any(isinstance(x, jax.core.Tracer) for x in inputs) else traced.lower()

    def run(self) -> Any:
        return self._jitted(*self._args, **self._sizes)


@functools.cache
def _jitted(function: Callable[..., Any], sizes: tuple[str, ...]) -> Any:
    return jax.jit(function, static_argnames=sizes)
