"""Seeing the whole batch from inside `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def called_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of batches as one of single envs, which any nest of `vmap`s calls only once."""
    merged = jax.custom_batching.custom_vmap(function)

    @merged.def_vmap
    def merge(size: int, is_batched: list[Any], *args: Any) -> tuple[Any, Any]:
        def flat(x: jax.Array, has_axis: bool) -> jax.Array:
            x = x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            return x.reshape(size * x.shape[1], *x.shape[2:])

        out = merged(*jax.tree.map(flat, args, tuple(is_batched)))
        out = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), out)
        return out, jax.tree.map(lambda _: True, out)

    def single(*args: Any) -> Any:
        return jax.tree.map(lambda x: x[0], merged(*jax.tree.map(lambda x: x[None], args)))

    return single
