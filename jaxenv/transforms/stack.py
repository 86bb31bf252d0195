"""Observations that show the last few steps."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxenv._util.checks import check_names
from jaxenv._util.config import check_count
from jaxenv.core.env import Env, layers_of, with_layers
from jaxenv.core.layers import Filter
from jaxenv.core.state import Arrays, State
from jaxenv.core.task import Task, entry_names
from jaxenv.physics import Engine

MOST_STACKED = 1000


@dataclasses.dataclass(frozen=True)
class Stack(Filter):
    count: int
    entries: tuple[str, ...] | None = None  # None is all

    def apply(
        self, task: Task, engine: Engine, state: State, last: Arrays | None, is_step: bool
    ) -> Arrays:
        def stacked(entry: str, newest: jax.Array) -> jax.Array:
            if last is None:
                return jnp.concatenate([newest] * self.count, axis=-1)
            width = newest.shape[-1]
            kept = last[entry][..., width:] if is_step else last[entry][..., :-width]
            return jnp.concatenate([kept, newest], axis=-1)

        return state.obs.copy({k: stacked(k, state.obs[k]) for k in self.entries or state.obs})

    def undo(self, obs: Arrays) -> Arrays:
        newest = {k: obs[k][..., -obs[k].shape[-1] // self.count :] for k in self.entries or obs}
        return obs.copy(newest)

    def copies(self, entry: str) -> int:
        return self.count if self.entries is None or entry in self.entries else 1


def stack_observations(env: Env, count: int, entries: str | Sequence[str] | None = None) -> Env:
    """An env whose observations join the last `count` along their last axis, oldest first.

    A vector (n,) becomes (count * n,), and pixels (h, w, 3) become (h, w, count * 3). An episode
    begins with its first observation repeated.

    Args:
        env: the env to transform.
        count: how many steps' observations to join.
        entries: the entries of `obs` to stack; by default all that `env` has.
    """
    names = None if entries is None else entry_names("entries", entries)
    filters = (*layers_of(env).filters, Stack(check_count("count", count), names))
    stacked, spec = with_layers(env, filters=filters), env.observation_spec
    check_names("observation", names or (), spec)
    for name in names or spec:
        if (total := layers_of(stacked).copies(name)) > MOST_STACKED:
            raise ValueError(f"Up to {MOST_STACKED} observations can be stacked, not {total:,}.")
        if not spec[name].shape:
            raise ValueError(
                f"obs[{name!r}] is a scalar, with no axis to stack: give it shape (1,)."
            )
    return stacked
