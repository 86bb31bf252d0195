"""Spheres against heightfields, in place of MJX's own routine.

MJX's tells inside from outside as if each prism stood at the field's origin. Elsewhere, on a slope,
it reports about half of all shallow contacts as a whole diameter deep.
"""

import contextlib
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx_import import APART, collision_convex, collision_driver, mjx, mjx_math

_CONTACTS = 4  # as many as MJX has made room for
_PARALLEL = 0.99999  # the cosine from which two directions count as one
# The corners of a cell's two triangles, anticlockwise from above.
_TRIANGLES = ((0, 0), (1, 0), (1, 1)), ((0, 0), (1, 1), (0, 1))


def exact_heightfields() -> contextlib.AbstractContextManager[Any]:
    """A context for tracing, which leaves MJX as it was for other code."""
    pair = mjx.GeomType.HFIELD, mjx.GeomType.SPHERE
    return mock.patch.dict(collision_driver._COLLISION_FUNC, {pair: _collide})


@collision_convex.collider(ncon=_CONTACTS)
def _collide(field: Any, sphere: Any, subgrid_size: tuple[int, int]) -> tuple[jax.Array, ...]:
    """A contact at the nearest point, and as in MuJoCo, one for each other face that is touched."""
    centre, radius = field.mat.T @ (sphere.pos - field.pos), sphere.size[0]
    corners, is_in_field = _triangles_near(field, centre, radius, subgrid_size)
    gap, direction, up = jax.vmap(_nearest)(corners)
    nearest = jnp.where(is_in_field, jnp.abs(gap), jnp.inf).argmin()
    is_nearest = jnp.arange(len(gap)) == nearest
    is_another = (up @ up[nearest] < _PARALLEL) & (direction @ direction[nearest] < _PARALLEL)
    normal = jnp.where(is_nearest[:, None], direction, up)
    depth = (radius - gap) * jnp.sum(direction * normal, axis=1)
    counts = is_in_field & (is_nearest | (is_another & (jnp.abs(gap) < radius)))
    closeness, chosen = jax.lax.top_k(jnp.where(counts, depth, -APART), _CONTACTS)
    normal = normal[chosen] @ field.mat.T
    position = sphere.pos - (direction * (radius + gap[:, None]) / 2)[chosen] @ field.mat.T
    return -closeness, position, jax.vmap(mjx_math.make_frame)(normal)


def _triangles_near(
    field: Any, centre: jax.Array, radius: jax.Array, cells: tuple[int, int]
) -> tuple[jax.Array, jax.Array]:
    """Their corners (n, 3, 3) from the sphere's centre, and whether each (n,) is in the field."""
    last = np.array([field.ncol - 1, field.nrow - 1])
    spacing = 2 * field.size[:2] / last
    first = jnp.floor((centre[:2] - radius + field.size[:2]) / spacing).astype(int)
    nodes = first + (np.array(list(np.ndindex(cells)))[:, None, None] + _TRIANGLES).reshape(
        -1, 3, 2
    )
    heights = field.size[2] * jnp.asarray(field.data)[nodes[..., 0], nodes[..., 1]]
    corners = jnp.concatenate([nodes * spacing - field.size[:2], heights[..., None]], axis=-1)
    return corners - centre, ((nodes >= 0) & (nodes <= last)).all(axis=(1, 2))


def _nearest(corners: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The origin's distance over a triangle, the direction from there, and the face's normal."""
    edges = jnp.roll(corners, -1, axis=0) - corners
    up = mjx_math.normalize(jnp.cross(edges[0], edges[1]))
    height = -jnp.sum(corners[0] * up)
    is_on_face = (jnp.sum(jnp.cross(corners, edges) * up, axis=1) > 0).all()
    along = -jnp.sum(corners * edges, axis=1) / jnp.sum(edges**2, axis=1)
    points = corners + jnp.clip(along, 0, 1)[:, None] * edges
    toward, distance = mjx_math.normalize_with_norm(points[jnp.sum(points**2, axis=1).argmin()])
    side = jnp.where(height < 0, -1, 1)
    gap, normal = side * distance, -side * toward
    return jnp.where(is_on_face, height, gap), jnp.where(is_on_face, up, normal), up
