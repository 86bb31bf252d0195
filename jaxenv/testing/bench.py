"""The fixture of the contract checks: a batch of envs, compiled once, and ways to compare."""

import functools
from typing import Any

import jax
import numpy as np

from jaxenv.core.env import Env, with_layers
from jaxenv.core.state import State
from jaxenv.storage.archive import storable

NUM_ENVS = 64
NUM_STEPS = 12


class Bench:
    """An env without automatic resets, and a short rollout of random actions in it."""

    def __init__(self, env: Env, seed: int) -> None:
        self.env = with_layers(env, autoreset=False)
        reset_key, action_key = jax.random.split(jax.random.key(seed))
        self.keys = jax.random.split(reset_key, NUM_ENVS)
        shape = (NUM_STEPS, NUM_ENVS, env.action_size)
        self.actions = jax.random.uniform(action_key, shape, minval=-1, maxval=1)
        self.traces = 0

        def counted_step(state: State, action: jax.Array) -> State:
            self.traces += 1
            return self.env.step(state, action)

        self.reset = jax.jit(jax.vmap(self.env.reset))
        self.step = jax.jit(jax.vmap(counted_step))
        self.restart = jax.jit(jax.vmap(self.env.restart))
        self.auto_step = jax.jit(jax.vmap(with_layers(env, autoreset=True).step))

    @functools.cached_property
    def states(self) -> list[State]:
        """The start, then the state after each of `actions`."""
        states = [self.reset(self.keys)]
        for action in self.actions:
            states.append(self.step(states[-1], action))
        return states


def arrays(tree: Any) -> dict[str, np.ndarray]:
    """Host copies of a tree's leaves, by path."""
    return {name.replace("/", "."): np.array(x) for name, x in storable(tree).items()}


def rows(tree: Any, index: Any) -> Any:
    """Some envs of a batch, on the host."""
    return {path: array[index] for path, array in arrays(tree).items()}


def require(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(fault)


def require_identical(found: Any, expected: Any, fault: str) -> None:
    left, right = arrays(found), arrays(expected)
    differing = [path for path in right if left[path].tobytes() != right[path].tobytes()]
    require(not differing, f"{fault}: {', '.join(differing)}")


def distances(found: Any, expected: Any) -> dict[str, np.ndarray]:
    """By path, the largest difference in each env, relative to values beyond 1."""
    left, result = arrays(found), {}
    for path, right in arrays(expected).items():
        error = np.abs(left[path].astype(float) - right) / np.maximum(1, np.abs(right))
        result[path] = error.reshape(len(error), -1).max(axis=1, initial=0)
    return result
