"""Pytrees as arrays by name, and those as versioned NumPy archives that hold no pickles."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.sharding import NamedSharding

from jaxenv._util.tree import Tree, is_key, key_words

Named = dict[str, Any]

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError)


def by_name(tree: Any) -> Named:
    """A tree's leaves under paths such as "physics/qpos"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def storable(tree: Any) -> Named:
    """As `by_name`, with random keys as their words."""
    return by_name(jax.tree.map(key_words, tree))


def rebuild(like: Tree, arrays: Mapping[str, Any], label: str) -> Tree:
    """The tree of shapes `like`, filled from `arrays`. Names that it lacks are ignored."""
    leaves = [_leaf(arrays, name, model, label) for name, model in by_name(like).items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def with_all_gains(arrays: Mapping[str, Any], like: Any, model: mujoco.MjModel) -> Named:
    """A state may hold fewer columns of its actuators' parameters than `like`. Adds the model's."""
    whole = dict(arrays)
    for name, wanted in by_name(like).items():
        *_, group, field = "", *name.split("/")
        if group == "model_params" and field.endswith("prm") and name in arrays:
            rest = getattr(model, field)[:, np.shape(arrays[name])[-1] : wanted.shape[-1]]
            if rest.size and np.shape(arrays[name])[:-1] == wanted.shape[:-1]:
                rest = np.broadcast_to(rest, wanted.shape[:-2] + rest.shape)
                whole[name] = np.concatenate([arrays[name], rest], axis=-1)
    return whole


def _leaf(arrays: Mapping[str, Any], name: str, model: Any, label: str) -> jax.Array:
    if name not in arrays:
        raise ValueError(f"{label}: the field {name} is missing.")
    array = np.asarray(arrays[name])
    stored = jax.eval_shape(key_words, model) if is_key(model) else model
    if array.dtype.kind == "V" and array.itemsize == stored.dtype.itemsize:
        array = array.view(stored.dtype)  # NumPy forgets the names of bfloat16 and its kin
    if array.shape != stored.shape or not np.can_cast(array.dtype, stored.dtype, "same_kind"):
        raise ValueError(
            f"{label}: the field {name} is {array.dtype} of shape {array.shape}, not "
            f"{stored.dtype} of {stored.shape}."
        )
    sharding = getattr(model, "sharding", None)
    leaf: jax.Array
    if isinstance(sharding, NamedSharding) and sharding.mesh.size > 1:
        leaf = jax.make_array_from_callback(
            array.shape, sharding, lambda part: np.array(array[part], stored.dtype)
        )
    else:
        leaf = jnp.array(array, stored.dtype)
    return jax.random.wrap_key_data(leaf, dtype=model.dtype) if is_key(model) else leaf


def write(file: Any, version: int, arrays: Mapping[str, Any]) -> None:
    np.savez(file, format_version=version, **arrays)


def read(file: IO[bytes], version: int, label: str, remedy: str) -> Named:
    """All of an archive's arrays, if its format is no newer than `version`."""
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays, entries = dict(archive), archive.zip.infolist() if archive.zip else []
        found = int(arrays["format_version"])
    except DAMAGE as error:
        raise ValueError(
            f"{label} is truncated or damaged, or is another kind of file. {remedy}"
        ) from error
    if min(entry.header_offset for entry in entries):  # a ZIP file is read from its end
        raise ValueError(f"{label} has other data before it. Save each one to a file of its own.")
    check_version(label, found, version)
    return arrays


def check_version(label: object, found: object, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise ValueError(
            f"{label} has format version {found!r}, and this jaxenv reads up to version "
            f"{newest}. If a newer jaxenv wrote it, upgrade."
        )
