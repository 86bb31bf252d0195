"""What the colliders share. A normal points from a pair's first geom to its second."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.tree import summed

APART = 1e6  # m; the distance of a contact that is not there
TINY = 1e-15  # MuJoCo's mjMINVAL
X, Y, Z = np.eye(3, dtype=int).tolist()


class Geom(NamedTuple):
    pos: jax.Array  # (3,)
    mat: jax.Array  # (3, 3), with the geom's axes as columns
    size: jax.Array  # (3,)
    bound: jax.Array  # the radius of a sphere around it

    @property
    def axis(self) -> jax.Array:
        return self.mat[:, 2]

    def local(self, direction: jax.Array) -> jax.Array:
        return dot(direction[..., None, :], self.mat.T)

    def world(self, direction: jax.Array) -> jax.Array:
        return dot(direction[..., None, :], self.mat)


class Points(NamedTuple):
    """A pair's n possible contacts."""

    dist: jax.Array  # (n,) negative where the geoms overlap
    pos: jax.Array  # (n, 3) midway between the surfaces
    normal: jax.Array  # (n, 3)
    tangent: jax.Array  # (n, 3) a hint for the first axis of friction, or zero


def points(
    dist: jax.Array, pos: jax.Array, normal: jax.Array, tangent: jax.Array | float = 0.0
) -> Points:
    dist = jnp.atleast_1d(dist)
    return Points(dist, *(jnp.broadcast_to(x, (len(dist), 3)) for x in (pos, normal, tangent)))


@jax.jit
def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    terms = a * b
    return summed(terms) if 0 < terms.shape[-1] <= 3 else terms.sum(axis=-1)


@jax.jit
def direction_and_length(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Along the last axis. A zero vector has the direction x, and finite derivatives."""
    squared = dot(vector, vector)
    is_zero = squared < TINY**2
    length = jnp.sqrt(jnp.where(is_zero, 1, squared))
    unit = jnp.where(is_zero[..., None], jnp.array(X, vector.dtype), vector / length[..., None])
    return unit, jnp.where(is_zero, 0, length)


def unit(vector: jax.Array) -> jax.Array:
    return direction_and_length(vector)[0]


def sign(x: jax.Array) -> jax.Array:
    """1 at zero too."""
    return jnp.where(x < 0, -jnp.ones_like(x), 1)


def is_most(values: jax.Array) -> jax.Array:
    """Flags the first of the greatest along the last axis."""
    return np.arange(values.shape[-1]) == values.argmax(axis=-1)[..., None]


def chosen(flags: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.where(flags, rows.T, 0).sum(axis=-1).T


def quotient(x: jax.Array, y: jax.Array, otherwise: jax.Array | float) -> jax.Array:
    is_zero = jnp.abs(y) < TINY
    return jnp.where(is_zero, otherwise, x / jnp.where(is_zero, 1, y))


@jax.jit
def frame_of(normal: jax.Array, hint: jax.Array) -> jax.Array:
    """(3, 3), with MuJoCo's choice of the two tangents as the last rows."""
    usual = jnp.where(jnp.abs(normal[1]) < 0.5, jnp.array(Y, float), jnp.array(Z, float))
    across = jnp.cross(normal, jnp.where(dot(hint, hint) > 0, hint, usual))
    across *= jax.lax.rsqrt(dot(across, across))
    return jnp.stack([normal, jnp.cross(across, normal), across])


def table(arrays: Any) -> Any:
    """Copies in the precision in use, since JAX ties a NumPy array to the first that meets it."""
    return jax.tree.map(lambda x: jnp.asarray(x.copy()), arrays)


def epsilon() -> float:
    """Of the precision in use."""
    return float(jnp.finfo(jnp.result_type(float)).eps)
