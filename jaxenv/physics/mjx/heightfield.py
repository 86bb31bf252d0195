"""Geoms on heightfields: the triangles under a geom, and their contacts without repeats."""

import math

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.geometry import Geom, Points, dot, table
from jaxenv.physics.mjx.loops import Loops, Rows, Search
from jaxenv.physics.mjx.prisms import Prism, Solid
from jaxenv.physics.mjx.seams import Touch, touches

_MOST_TOUCHES = 64  # beyond MuJoCo's own limit, with room for repeats
_SAME_PLACE, _SAME_NORMAL = 1e-3, 0.99  # in bounding radii, and a cosine
# The corners of a cell's two triangles, anticlockwise from above.
_TRIANGLES = np.array([((0, 1), (0, 0), (1, 1)), ((0, 0), (1, 0), (1, 1))])


def cells_under(model: mujoco.MjModel, field: int, reach: float) -> np.ndarray:
    """(2,) the most cells along x and y that a geom which reaches so far can lie over."""
    last = np.array([model.hfield_ncol[field], model.hfield_nrow[field]]) - 1
    return np.minimum(np.ceil(reach * last / model.hfield_size[field, :2]).astype(int) + 1, last)


class Heightfield:
    """The collider of one heightfield, for geoms of one `kind` that `reach` at most so far."""

    def __init__(
        self, model: mujoco.MjModel, field: int, kind: int, reach: float, loops: Loops
    ) -> None:
        shape, start = (model.hfield_nrow[field], model.hfield_ncol[field]), model.hfield_adr[field]
        data = model.hfield_data[start : start + math.prod(shape)].reshape(shape).T
        self._heights, self._kind = data.astype(float) * model.hfield_size[field, 2], kind
        self._half, self._last = model.hfield_size[field, :2], np.array(data.shape) - 1
        self._spacing, self._base = 2 * self._half / self._last, model.hfield_size[field, 3]
        self._loops, self._triangles = loops, 2 * math.prod(cells_under(model, field, reach))
        self._peaks = self._heights  # the highest ground that a geom over a cell can touch
        for axis, cells in enumerate(np.ceil(reach / self._spacing).astype(int)):
            places = np.arange(data.shape[axis]) + np.arange(-cells, cells + 2)[:, None]
            self._peaks = np.max([self._peaks.take(x, axis, mode="clip") for x in places], axis=0)

    def is_near(self, field: Geom, geom: Geom, margin: jax.Array) -> jax.Array:
        centre, _, extent = self._placed(field, geom, margin)
        return centre[2] - extent[2] < _at(self._peaks, self._cell(centre[:2]))

    def collide(self, field: Geom, geom: Geom, margin: jax.Array) -> Rows:
        """Rows of `Points`."""
        (centre, solid, extent), loops = self._placed(field, geom, margin), self._loops
        first = jnp.maximum(self._cell(centre[:2] - extent[:2]), 0)
        counts = jnp.minimum(self._cell(centre[:2] + extent[:2]) + 1, self._last) - first
        origin = centre.at[:2].add(self._half - first * self._spacing)
        is_reached = (counts > 0).all() & (centre[2] + extent[2] > -self._base)
        # A geom that is nearer the underside meets that, as a level field in a mirror.
        is_under = 2 * centre[2] < _at(self._heights, self._cell(centre[:2])) - self._base
        mirror = jnp.where(is_under, jnp.array([1.0, 1, -1]), 1)
        origin, solid = origin * mirror, solid._replace(halves=solid.halves * mirror)

        def nodes(index: jax.Array) -> jax.Array:
            row = jnp.floor((index // 2 + 0.5) / jnp.maximum(counts[0], 1)).astype(int)
            cell = jnp.stack([index // 2 - row * counts[0], row])
            return cell + jnp.where(index % 2, _TRIANGLES[1], _TRIANGLES[0])

        def corners(nodes: jax.Array) -> jax.Array:
            heights = jnp.where(is_under, self._base, _at(self._heights, first + nodes))
            return jnp.column_stack([nodes * self._spacing, heights]) - origin

        def is_there(index: jax.Array) -> jax.Array:
            return is_reached & (index < 2 * counts.prod())

        def is_near(index: jax.Array) -> jax.Array:
            far = jnp.zeros((), bool)
            return loops.when(
                is_there(index), lambda: _may_touch(corners(nodes(index)), solid, margin), far
            )

        def find(index: jax.Array) -> Rows:
            own = nodes(index)
            far = own + jnp.roll(own, -1, axis=0) - jnp.roll(own, 1, axis=0)
            is_inner = ((first + far >= 0) & (first + far <= self._last)).all(axis=1)
            found = touches(Prism(corners(own), corners(far), is_inner), solid, margin)
            return Rows(found, is_there(index) & (found.dist < margin))

        found = loops.collect([Search(jnp.arange(self._triangles), is_near, find)])
        found = loops.first(found, _MOST_TOUCHES)
        radius = _SAME_PLACE * jnp.minimum(field.bound, geom.bound)

        def is_same(new: Touch, old: Touch) -> jax.Array:
            is_close = dot(new.pos - old.pos, new.pos - old.pos) <= radius**2
            is_parallel = dot(new.normal, old.normal) > _SAME_NORMAL
            return new.is_spare | old.is_spare | (is_close & is_parallel)

        def in_world(touch: Touch) -> tuple[tuple[()], Points]:
            dist, pos, normal, _ = touch
            pos, normal = field.world(pos * mirror), field.world(normal * mirror)
            return (), Points(dist, geom.pos + pos, normal, jnp.zeros(3))

        kept = loops.merged(is_same, _is_better, found)
        return Rows(loops.fold(in_world, (), kept)[1], kept.used)

    def _placed(
        self, field: Geom, geom: Geom, margin: jax.Array
    ) -> tuple[jax.Array, Solid, jax.Array]:
        """In the field's frame: the geom's centre, its shape, and half of its bounding box."""
        axes, radius = field.local(geom.mat.T), geom.size[0]
        if self._kind == mujoco.mjtGeom.mjGEOM_BOX:
            solid = Solid(axes * geom.size[:, None], jnp.zeros(()))
        elif self._kind == mujoco.mjtGeom.mjGEOM_CAPSULE:
            solid = Solid(axes[2:] * geom.size[1], radius)
        else:
            solid = Solid(axes[:0], radius)
        extent = jnp.abs(solid.halves).sum(axis=0) + solid.radius + margin
        return field.local(geom.pos - field.pos), solid, extent

    def _cell(self, place: jax.Array) -> jax.Array:
        return jnp.floor((place + self._half) / self._spacing).astype(int)


def _at(grid: np.ndarray, nodes: jax.Array) -> jax.Array:
    return table(grid).at[*nodes.T].get(mode="clip", wrap_negative_indices=False)


def _may_touch(corners: jax.Array, solid: Solid, margin: jax.Array) -> jax.Array:
    """Whether the solid reaches under the triangle's plane, and within each of its walls."""
    edges = jnp.roll(corners, -1, axis=0) - corners
    ways = jnp.vstack([jnp.cross(*edges[:2]), jnp.cross(edges, np.eye(3)[2])])
    gaps = -dot(ways, corners[np.array([0, 0, 1, 2])])
    gaps -= jnp.abs(dot(ways[:, None], solid.halves)).sum(axis=1)
    return (gaps * jnp.abs(gaps) < (solid.radius + margin) ** 2 * dot(ways, ways)).all()


def _is_better(new: Touch, old: Touch) -> jax.Array:
    return jnp.where(new.is_spare == old.is_spare, new.dist < old.dist, old.is_spare)
