"""What a device knows of the others during an update. Without a mesh, all of it does nothing."""

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Tree
from jaxenv.parallel.mesh import check_divides


def _axes() -> tuple[str, ...]:
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def _index() -> jax.Array | int:
    return jax.lax.axis_index(_axes()) if _axes() else 0


def total(tree: Tree) -> Tree:
    return jax.lax.psum(tree, _axes())


def mean(tree: Tree) -> Tree:
    return jax.lax.pmean(tree, _axes()) if _axes() else tree


def joined(array: jax.Array, axis: int) -> jax.Array:
    """Every device's `array`, in their order along `axis`."""
    return jax.lax.all_gather(array, _axes(), axis=axis, tiled=True) if _axes() else array


def share(count: int, name: str = "num_envs") -> int:
    """This device's part of so many envs or samples."""
    check_divides(name, count, jax.sharding.get_abstract_mesh() if _axes() else None)
    return count // total(1)


def first_of(count: int) -> jax.Array | int:
    """Where this device's rows begin, if each has `count`."""
    return _index() * count


def own_rows(array: jax.Array) -> jax.Array:
    count = share(len(array))
    return jax.lax.dynamic_slice_in_dim(array, first_of(count), count) if _axes() else array


def own_key(key: jax.Array) -> jax.Array:
    """A key that differs among the devices, from one that they share."""
    return jax.random.fold_in(key, _index()) if _axes() else key


def standardized(array: jax.Array) -> jax.Array:
    """With mean 0 and standard deviation 1, over the values of all devices."""
    centred = array - mean(array.mean())
    return centred / (jnp.sqrt(mean(jnp.mean(centred**2))) + 1e-8)
