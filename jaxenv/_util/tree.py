"""Immutable pytrees, and operations on whole trees."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import struct

Tree = TypeVar("Tree")

LARGEST_VALID_VALUE = 1e10
"""Beyond this magnitude a value counts as diverged, as it does in MuJoCo."""


class Struct(struct.PyTreeNode):
    """Base class for frozen dataclasses that are pytrees. `replace` returns a changed copy."""


def select(flag: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    """One of two like trees. Unlike a product with a mask, it lets no NaN through."""
    return jax.tree.map(lambda x, y: jnp.where(flag, x, y), if_true, if_false)


def structure(tree: Any) -> object:
    return jax.tree.structure(tree)


def fields(source: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def zeros_like(tree: Tree) -> Tree:
    return jax.tree.map(jnp.zeros_like, tree)


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def key_words(leaf: Any) -> Any:
    """A random key as the integers that NumPy can hold, and any other leaf as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def strongly_typed(tree: Tree) -> Tree:
    """Arrays in place of Python scalars, whose weak types would cost a second compile."""

    def strengthen(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        return array.astype(array.dtype) if array.weak_type else array

    return jax.tree.map(strengthen, tree)


def conform(label: str, tree: Tree, like: Tree) -> Tree:
    """Gives `tree` the dtypes of `like`, and refuses other fields, shapes or lossy casts."""
    found, expected = structure(tree), structure(like)
    if found != expected:
        raise TypeError(f"{label} must keep the structure {expected}, not {found}.")

    def cast(path: Any, array: jax.Array, model: jax.Array) -> jax.Array:
        if array.shape != model.shape or not _same_kind(array.dtype, model.dtype):
            raise TypeError(
                f"{label}{jax.tree_util.keystr(path)} must stay {model.dtype} of shape "
                f"{model.shape}, as at the episode's start, not {array.dtype} of {array.shape}."
            )
        return array if array.dtype == model.dtype else array.astype(model.dtype)

    return jax.tree.map_with_path(cast, strongly_typed(tree), like)


def _same_kind(source: Any, target: Any) -> bool:
    return source == target or jnp.can_cast(source, target, casting="same_kind")


def is_valid(tree: Any) -> jax.Array:
    """Whether every float in `tree` is finite and no larger than `LARGEST_VALID_VALUE`."""
    floats = [x.ravel() for x in jax.tree.leaves(tree) if _is_float(x)]
    return jnp.all(jnp.abs(jnp.concatenate(floats or [jnp.zeros(0)])) <= LARGEST_VALID_VALUE)


def without_invalid(tree: Tree) -> Tree:
    """Zeroes the values that `is_valid` objects to."""

    def cleaned(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.abs(x) <= LARGEST_VALID_VALUE, x, 0) if _is_float(x) else x

    return jax.tree.map(cleaned, tree)


def _is_float(x: jax.Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


@jax.custom_batching.custom_vmap
def any_env(flag: jax.Array) -> jax.Array:
    """Whether `flag` holds anywhere in the enclosing `vmap`s.

    The result is not batched, so a `lax.cond` on it stays a real branch and skips its work.
    """
    return jnp.any(flag)


@any_env.def_vmap
def _any_env_batched(_size: int, _is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_env(jnp.any(flags)), False
