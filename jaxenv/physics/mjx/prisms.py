"""A triangle of a heightfield as the top of a prism, and where a geom is nearest to that.

All is in the field's axes, from the geom's centre.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.convex import outward
from jaxenv.physics.mjx.geometry import (
    APART,
    Z,
    chosen,
    dot,
    is_most,
    quotient,
    sign,
    unit,
)

_LEVEL = np.array([1, 1, 0], np.float32)
_OWN = np.eye(3, dtype=bool)
_BEFORE, _AFTER = np.roll(_OWN, -1, axis=1), np.roll(_OWN, 1, axis=1)


class Prism(NamedTuple):
    corners: jax.Array  # (3, 3) of its top, anticlockwise from above; edge i starts at corner i
    beyond: jax.Array  # (3, 3) the far corner of the triangle across each edge
    is_inner: jax.Array  # (3,) whether the field has that triangle

    @property
    def edges(self) -> jax.Array:
        return jnp.roll(self.corners, -1, axis=0) - self.corners

    @property
    def up(self) -> jax.Array:
        return unit(jnp.cross(*self.edges[:2]))

    @property
    def walls(self) -> jax.Array:
        return outward(self.corners, jnp.array(Z, float))


class Solid(NamedTuple):
    """All within `radius` of a point, a segment or a box."""

    halves: jax.Array  # (0, 1 or 3, 3) from its centre along each of its axes
    radius: jax.Array

    def furthest(self, direction: jax.Array) -> jax.Array:
        ends = sign(dot(self.halves, direction))[:, None] * self.halves
        return ends.sum(axis=0) + self.radius * direction


class Hit(NamedTuple):
    dist: jax.Array
    point: jax.Array  # (3,) of the solid's surface
    normal: jax.Array  # (3,)


def nearest(prism: Prism, solid: Solid) -> tuple[Hit, jax.Array]:
    """Along the direction that parts them best. With flags for the edges or walls that are met."""
    corners, halves = prism.corners, solid.halves

    def lowest(normals: jax.Array) -> jax.Array:
        return -dot(sign(dot(normals[:, None], halves))[:, None], halves.T)

    # Each candidate is a normal, the solid's point that goes with it, and the flags.
    faces = jnp.vstack([prism.up, prism.walls])
    found = [(faces, lowest(faces), jnp.vstack([np.zeros(3, bool), _OWN]))]
    for i in range(len(halves) or 1):
        normals, cores, is_on = _from_edges(prism, halves, i)
        found += [(x * normals, cores, is_on) for x in (1, -1)[: 1 + len(halves)]]
    if len(halves) == 3:
        sides = unit(jnp.vstack([halves, -halves]))
        is_first = is_most(dot(sides[:, None], corners))
        tips = dot(is_first[:, None], corners.T)
        cores = tips + sides * dot(lowest(sides) - tips, sides)[:, None]
        found.append((sides, cores, is_first | jnp.roll(is_first, -1, axis=1)))
    normals, cores, is_on = (jnp.vstack(x) for x in zip(*found, strict=True))

    reach = jnp.abs(dot(normals[:, None], halves)).sum(axis=1)
    gaps = -reach - dot(normals[:, None], corners).max(axis=1)
    gaps = jnp.where(normals[:, 2] < 0, -APART, gaps)
    is_best = is_most(gaps)
    normal = chosen(is_best, normals)
    hit = Hit(gaps.max() - solid.radius, chosen(is_best, cores) - solid.radius * normal, normal)
    return hit, (is_best[:, None] & is_on).any(axis=0)


def _from_edges(prism: Prism, halves: jax.Array, axis: int) -> tuple[jax.Array, ...]:
    """Candidates from the upright edges and the top's to the solid's edges along one axis."""
    corners, edges = prism.corners, prism.edges
    at_corners, at_edges = jnp.zeros((2, 3, 3))
    if len(halves):
        half, others = halves[axis], jnp.delete(halves, axis, axis=0)

        def middles(across: jax.Array, outward: jax.Array) -> jax.Array:
            """Of the solid's edges that face the prism's."""
            toward = across * sign(dot(across, outward))[:, None]
            return -dot(sign(dot(toward[:, None], others))[:, None], others.T)

        level, across = half * _LEVEL, jnp.cross(edges, half)
        first = middles(jnp.cross(np.eye(3)[2], half)[None], corners - corners.mean(axis=0))
        second = middles(across, np.eye(3)[2])
        reach = quotient(dot(corners - first, level), dot(level, level), 0)
        at_corners = first + jnp.clip(reach, -1, 1)[:, None] * half
        along = quotient(dot(jnp.cross(half, corners - second), across), dot(across, across), 0)
        reach = dot(corners - second + jnp.clip(along, 0, 1)[:, None] * edges, half)
        at_edges = second + jnp.clip(reach / dot(half, half), -1, 1)[:, None] * half
    along = (dot(at_edges - corners, edges) / dot(edges, edges))[:, None]
    offsets = (at_corners - corners) * _LEVEL, at_edges - corners - jnp.clip(along, 0, 1) * edges
    is_on = jnp.vstack([_OWN | _BEFORE, _OWN | (_BEFORE & (along <= 0)) | (_AFTER & (along >= 1))])
    return unit(jnp.vstack(offsets)), jnp.vstack([at_corners, at_edges]), is_on
