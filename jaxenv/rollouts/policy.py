"""Policies, and how the transforms run them on a batch of envs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from flax.core import FrozenDict

from jaxenv._util.checks import shown
from jaxenv._util.tree import Struct, conform, select, strongly_typed
from jaxenv.core.env import Env, check_env
from jaxenv.core.state import Arrays, State

Policy = Callable[..., Any]
"""`policy(obs, key) -> action`, or `policy(obs, key, memory) -> (action, memory)`, for one env.

Either may return a mapping of extras as a last value.
"""


class _RandomPolicy(Struct):
    action_size: int = struct.field(pytree_node=False)

    def __call__(self, obs: Arrays, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (self.action_size,), minval=-1, maxval=1)


def random_policy(env: Env) -> Policy:
    """A policy whose actions are uniform in [-1, 1]."""
    check_env(env)
    return _RandomPolicy(env.action_size)


class _StatePolicy(Struct):
    function: Policy
    sees_state: ClassVar[bool] = True

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def state_policy(function: Policy) -> Policy:
    """A policy that is given the whole `State` in place of `obs`, such as a planner."""
    if not callable(function):
        raise TypeError(f"state_policy takes a function(state, key), not {shown(function)}.")
    return _StatePolicy(function)


def sees_state(policy: Policy) -> bool:
    return getattr(policy, "sees_state", False)


def initial_memory(policy: Policy, given: Any = None) -> Any:
    """One env's memory at an episode's start: the one given, or the policy's own, or None."""
    return getattr(policy, "initial_memory", None) if given is None else given


def has_noise_switch(policy: Any) -> bool:
    fields = dataclasses.fields(policy) if dataclasses.is_dataclass(policy) else ()
    return "deterministic" in (field.name for field in fields)


def with_noise_on(policy: Any, is_on: bool = True) -> Any:
    return (
        dataclasses.replace(policy, deterministic=not is_on) if has_noise_switch(policy) else policy
    )


def call(policy: Policy, obs: Any, key: jax.Array, memory: Any) -> tuple[jax.Array, Any, Arrays]:
    """The action, next memory and extras of a policy of any form."""
    result = policy(obs, key) if memory is None else policy(obs, key, memory)
    size, extras = 1 if memory is None else 2, {}
    if isinstance(result, tuple) and len(result) == size + 1 and isinstance(result[-1], Mapping):
        result, extras = result[0] if memory is None else result[:2], dict(result[-1])
    if memory is None:
        return jnp.asarray(result), None, FrozenDict(extras)
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(
            "Given memory=, the policy must return (action, memory), or those and a dict of extras."
        )
    return jnp.asarray(result[0]), conform("memory", result[1], like=memory), FrozenDict(extras)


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


def act(
    env: Env, policy: Policy, actors: Actors, blank_memory: Any, **per_env: jax.Array
) -> tuple[Actors, jax.Array, Arrays]:
    """One step of every env, with the policy's actions (envs, action_size) and extras.

    The policy gets each env's row of `per_env` as keyword arguments.
    """

    def act_one(actor: Actors, row: dict[str, jax.Array]) -> tuple[Actors, jax.Array, Arrays]:
        key, policy_key = jax.random.split(actor.key)
        seen = actor.state if sees_state(policy) else actor.state.obs
        action, memory, extras = call(
            functools.partial(policy, **row), seen, policy_key, actor.memory
        )
        state = env.step(actor.state, action)
        memory = select(state.done, conform("memory", blank_memory, like=memory), memory)
        return Actors(state, memory, key), action, extras

    return jax.vmap(act_one)(actors, per_env)


class Program:
    """`function(policy, *args, **sizes)` under jit.

    A policy that is a pytree of arrays is an argument, so new weights cost no compile. Any other
    is traced each time: what it closes over may have changed, and a cache would not notice.
    """

    def __init__(
        self, function: Callable[..., Any], policy: Policy, *args: Any, **sizes: Any
    ) -> None:
        self._jitted, given = jitted(function, policy, tuple(sizes))
        self._args, self._sizes = (*given, *args), sizes

    def lower(self) -> jax.stages.Lowered | None:
        """None inside another program, which is compiled as a whole."""
        traced = self._jitted.trace(*self._args, **self._sizes)
        inputs = jax.tree.leaves((self._args, traced.jaxpr.consts))
        return None if any(isinstance(x, jax.core.Tracer) for x in inputs) else traced.lower()

    def run(self) -> Any:
        return self._jitted(*self._args, **self._sizes)


def jitted(
    function: Callable[..., Any], policy: Policy, sizes: tuple[str, ...] = ()
) -> tuple[Any, tuple[Any, ...]]:
    """As in a `Program`, with the arguments that must come first: the policy, or none."""
    if not callable(policy):
        raise TypeError(f"A policy must be callable as policy(obs, key), not {shown(policy)}.")
    numeric = jax.Array | np.ndarray | np.number | float | int
    if all(isinstance(leaf, numeric) for leaf in jax.tree.leaves(policy)):
        return _jitted(function, sizes), (policy,)
    return jax.jit(functools.partial(function, policy), static_argnames=sizes), ()


@functools.cache
def _jitted(function: Callable[..., Any], sizes: tuple[str, ...]) -> Any:
    return jax.jit(function, static_argnames=sizes)
