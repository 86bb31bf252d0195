"""What MuJoCo's general collider makes of shapes that lie nearly flat on each other."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.geometry import APART, chosen, dot, epsilon, is_most, quotient

# A face or an edge lies on a face within 5 degrees: the cosine and the sine, as MuJoCo rounds them.
ALIGNED, ACROSS = 0.996, 0.0888


def outward(corners: jax.Array, normal: jax.Array) -> jax.Array:
    """(n, 3) unit vectors out of each edge of a face, whose corners run anticlockwise."""
    across = jnp.cross(jnp.roll(corners, -1, axis=0) - corners, normal)
    return across * jax.lax.rsqrt(dot(across, across))[:, None]


def edge_on_face(
    ends: jax.Array, corners: jax.Array, normal: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The heights (2,) and places (2, 3) at the ends of an edge's stretch over a face."""
    ways, span = outward(corners, normal), ends[1] - ends[0]
    room, rate = dot(corners - ends[0], ways), dot(ways, span)
    crossings = quotient(room, rate, jnp.where(room < 0, -1, 1))
    enters = jnp.where(rate < -1e-15, crossings, 0).max(initial=0)
    leaves = jnp.where(rate < -1e-15, 1, crossings).min(initial=1)
    places = ends[0] + jnp.stack([enters, leaves])[:, None] * span
    is_there = jnp.stack([enters <= leaves, leaves - enters > max(1e-6, 8 * epsilon())])
    return jnp.where(is_there, dot(places - corners[0], normal), APART), places


def widest_four(places: jax.Array, is_there: jax.Array, normal: jax.Array) -> jax.Array:
    """Flags, of points (n, 3) around a flat polygon, the four that span the most area; or all."""
    first, second = np.triu_indices(len(places), 1)
    across = jnp.cross(normal, places[second] - places[first])
    sides = dot(across[:, None], places)  # (diagonals, n)
    left, right = jnp.where(is_there, sides, -APART), jnp.where(is_there, -sides, -APART)
    areas = left.max(axis=1) + right.max(axis=1)
    is_best = is_most(jnp.where(is_there[first] & is_there[second], areas, -APART))
    ends = np.eye(len(places), dtype=bool)
    flags = (is_best[:, None] & (ends[first] | ends[second])).any(axis=0)
    flags |= is_most(chosen(is_best, left)) | is_most(chosen(is_best, right))
    return jnp.where(is_there.sum() > 4, flags, is_there)
