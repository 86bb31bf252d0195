"""Observations that show the last few steps."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jaxenv._util.config import check_count
from jaxenv.core.env import Env, layers_of, with_layers
from jaxenv.core.layers import Filter
from jaxenv.core.state import Arrays, State
from jaxenv.core.task import Task
from jaxenv.physics import Engine

MOST_STACKED = 1000


@dataclasses.dataclass(frozen=True)
class Stack(Filter):
    count: int

    def apply(
        self, task: Task, engine: Engine, state: State, last: Arrays | None, is_step: bool
    ) -> Arrays:
        if last is None:
            return jax.tree.map(lambda x: jnp.concatenate([x] * self.count, axis=-1), state.obs)

        def push(stacked: jax.Array, newest: jax.Array) -> jax.Array:
            width = newest.shape[-1]
            kept = stacked[..., width:] if is_step else stacked[..., :-width]
            return jnp.concatenate([kept, newest], axis=-1)

        return jax.tree.map(push, last, state.obs)

    def undo(self, obs: Arrays) -> Arrays:
        return jax.tree.map(lambda x: x[..., -x.shape[-1] // self.count :], obs)


def stack_observations(env: Env, count: int) -> Env:
    """An env whose observations join the last `count` along their last axis, oldest first.

    A vector (n,) becomes (count * n,), and pixels (h, w, 3) become (h, w, count * 3). An episode
    begins with its first observation repeated. Entries that a later call adds are not stacked.
    """
    filters = (*layers_of(env).filters, Stack(check_count("count", count)))
    if (total := math.prod(x.count for x in filters if isinstance(x, Stack))) > MOST_STACKED:
        raise ValueError(f"Up to {MOST_STACKED} observations can be stacked, not {total:,}.")
    for name, spec in env.observation_spec.items():
        if not spec.shape:
            raise ValueError(
                f"obs[{name!r}] is a scalar, with no axis to stack: give it shape (1,)."
            )
    return with_layers(env, filters=filters)
