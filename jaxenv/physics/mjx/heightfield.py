"""Spheres and capsules on heightfields.

MJX's routine tells inside from outside as if each prism stood at the field's origin. Elsewhere, on
a slope, it reports about half of all shallow contacts as a whole diameter deep.
"""

import math

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.geometry import APART, Geom, Points, direction_and_length, dot, points
from jaxenv.physics.mjx.loops import Loops, Rows

_CONTACTS = 4  # for a sphere
_MOST_SPHERES = 16  # along a capsule
_PARALLEL = 0.99999  # the cosine from which two directions count as one
# The corners of a cell's two triangles, anticlockwise from above.
_TRIANGLES = ((0, 0), (1, 0), (1, 1)), ((0, 0), (1, 1), (0, 1))


class Heightfield:
    """The colliders of one heightfield, for geoms whose sizes are among `sizes` (n, 3)."""

    def __init__(self, model: mujoco.MjModel, field: int, sizes: np.ndarray, loops: Loops) -> None:
        shape, start = (model.hfield_nrow[field], model.hfield_ncol[field]), model.hfield_adr[field]
        data = model.hfield_data[start : start + math.prod(shape)].reshape(shape).T
        self._heights, self._loops = data * model.hfield_size[field, 2], loops
        self._half, self._last = model.hfield_size[field, :2], np.array(data.shape) - 1
        self._spacing = 2 * self._half / self._last
        self._cells = tuple(np.ceil(2 * sizes[:, 0].max() / self._spacing).astype(int) + 1)
        self._spheres = min(math.ceil((2 * sizes[:, 1] / sizes[:, 0]).max()) + 2, _MOST_SPHERES)
        reach = np.ceil(sizes[:, :2].sum(axis=1).max() / self._spacing).astype(int)
        self._peaks = self._heights  # the highest ground that a geom over a cell can touch
        for axis, cells in enumerate(reach):
            places = np.arange(data.shape[axis]) + np.arange(-cells, cells + 2)[:, None]
            self._peaks = np.max([self._peaks.take(x, axis, mode="clip") for x in places], axis=0)

    def is_near(self, field: Geom, geom: Geom, margin: jax.Array) -> jax.Array:
        centre = field.local(geom.pos - field.pos)
        lowest = centre[2] - geom.size[0] - geom.size[1] * jnp.abs(dot(geom.axis, field.axis))
        return lowest < self._at(self._peaks, self._cell(centre[:2]))

    def sphere(self, field: Geom, sphere: Geom, margin: jax.Array) -> Points:
        """A contact at the nearest point, and one for each other face that is touched."""
        radius = sphere.size[0]
        gap, direction, up = self._faces_near(field.local(sphere.pos - field.pos), radius)
        is_nearest = np.arange(len(gap)) == jnp.abs(gap).argmin()
        nearest_up, nearest = (dot(x.T, is_nearest) for x in (up, direction))
        is_another = (dot(up, nearest_up) < _PARALLEL) & (dot(direction, nearest) < _PARALLEL)
        normal = jnp.where(is_nearest[:, None], direction, up)
        counts = is_nearest | (is_another & (jnp.abs(gap) < radius))
        dist = jnp.where(counts, (gap - radius) * dot(direction, normal), APART)
        closeness, chosen = jax.lax.top_k(-dist, _CONTACTS)
        offset = (direction * (radius + gap[:, None]) / 2)[chosen]
        return points(-closeness, sphere.pos - field.world(offset), field.world(normal[chosen]))

    def capsule(self, field: Geom, capsule: Geom, margin: jax.Array) -> Points:
        """As a row of spheres: those at its ends, and the deepest other if it is deeper."""

        def nearest(centre: jax.Array) -> tuple[tuple[()], tuple[jax.Array, jax.Array]]:
            gap, direction, _ = self._faces_near(field.local(centre - field.pos), radius)
            is_nearest = np.arange(len(gap)) == jnp.abs(gap).argmin()
            return (), (dot(gap, is_nearest), dot(direction.T, is_nearest))

        radius, along = capsule.size[0], capsule.size[1] * capsule.axis
        centres = capsule.pos + np.linspace(-1, 1, self._spheres)[:, None] * along
        _, (gap, direction) = self._loops.fold(nearest, (), Rows(centres, None))
        chosen = jnp.stack([0, len(gap) - 1, 1 + gap[1:-1].argmin()])
        gap, normal, centres = gap[chosen], field.world(direction[chosen]), centres[chosen]
        dist = gap.at[2].set(jnp.where(gap[2] < gap[:2].min() - 1e-5, gap[2], APART)) - radius
        return points(dist, centres - normal * (radius + gap[:, None]) / 2, normal)

    def _cell(self, place: jax.Array) -> jax.Array:
        return jnp.floor((place + self._half) / self._spacing).astype(int)

    @staticmethod
    def _at(grid: np.ndarray, nodes: jax.Array) -> jax.Array:
        table = jnp.asarray(grid.astype(jnp.result_type(float)))
        return table.at[nodes[..., 0], nodes[..., 1]].get(mode="clip", wrap_negative_indices=False)

    def _faces_near(self, centre: jax.Array, radius: jax.Array) -> tuple[jax.Array, ...]:
        """For each triangle under a sphere: its centre's distance, the direction, the normal."""
        first = self._cell(centre[:2] - radius)
        steps = (np.array(list(np.ndindex(self._cells)))[:, None, None] + _TRIANGLES).reshape(
            -1, 3, 2
        )
        origin = centre[:2] + self._half - first * self._spacing
        heights = self._at(self._heights, first + steps)
        flat = jnp.asarray(steps * self._spacing)
        corners = jnp.concatenate([flat, heights[..., None]], axis=-1)
        gap, direction, up = jax.vmap(_nearest, (0, None))(corners, jnp.append(origin, centre[2]))
        is_in_field = ((first + steps >= 0) & (first + steps <= self._last)).all(axis=(1, 2))
        return jnp.where(is_in_field, gap, APART), direction, up


def _nearest(corners: jax.Array, point: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A point's distance over a triangle, the direction from there, and the face's normal."""
    edges, corners = jnp.roll(corners, -1, axis=0) - corners, corners - point
    up = jnp.cross(edges[0], edges[1])
    up *= jax.lax.rsqrt(dot(up, up))
    height = -dot(corners[0], up)
    is_on_face = (dot(jnp.cross(corners, edges), up) > 0).all()
    places = corners + jnp.clip(-dot(corners, edges) / dot(edges, edges), 0, 1)[:, None] * edges
    toward, distance = direction_and_length(places[dot(places, places).argmin()])
    side = jnp.where(height < 0, -1, 1)
    gap, normal = side * distance, -side * toward
    return jnp.where(is_on_face, height, gap), jnp.where(is_on_face, up, normal), up
