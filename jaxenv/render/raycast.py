"""The ray caster: what each ray from the camera hits, and whether that point is in shadow.

Rays are grouped in tiles, as arrays (tiles, rays). With culling, a shape is tested only against
the tiles that its bounding box reaches. That makes the loops' lengths depend on the pose, which
suits one large picture; a batch of small ones under `vmap` is faster as one tile each.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.render.geoms import HEIGHTFIELD, PLANE, Geoms, frame_along
from jaxenv.render.heightfield import heightfield
from jaxenv.render.shapes import SHAPES, Shape, Vec, along, dot, unit

_CAMERA = (0.0, 0.0, 0.0)
_NORMAL_STEPS = 511  # each component of a packed normal takes 10 bits


class Hits(NamedTuple):
    """Each ray's first hit: `distance` (inf for none), and `geom`, an index into `Geoms` or -1."""

    distance: jax.Array
    geom: jax.Array
    normal: Vec


class _Solid(NamedTuple):
    """One geom's place and size as scalars, in the order of a row of the caster's table."""

    pos: Vec
    axes: list[Vec]
    size: Vec
    geom: jax.Array

    @classmethod
    def of(cls, row: jax.Array) -> "_Solid":
        values = list(row)
        axes: list[Vec] = [values[start : start + 3] for start in (3, 6, 9)]
        return cls(values[:3], axes, values[12:15], row[15].astype(jnp.int32))

    def local(self, origin: Vec, direction: Vec) -> tuple[Vec, Vec]:
        offset = [o - p for o, p in zip(origin, self.pos, strict=True)]
        return [dot(a, offset) for a in self.axes], [dot(a, direction) for a in self.axes]


class Caster:
    """Casts rays at `geoms`, whose positions are relative to the camera."""

    def __init__(self, model: mujoco.MjModel, geoms: Geoms, cull: bool) -> None:
        self._geoms, self._cull = geoms, cull
        types, count = np.array(geoms.types), len(geoms.types)
        axes, indices = geoms.mat.mT.reshape(count, 9), np.arange(count, dtype=np.float32)
        self._table = jnp.hstack([geoms.pos, axes, geoms.size, indices[:, None]])
        self._groups = [(SHAPES[t], np.flatnonzero(types == t)) for t in SHAPES if t in types]
        for index in np.flatnonzero(types == HEIGHTFIELD):
            shape = heightfield(model, model.geom_dataid[geoms.ids[index]])
            self._groups.append((shape, np.array([index])))

    def first_hits(self, rays: Vec, tile_sides: jax.Array) -> Hits:
        """`tile_sides` (tiles, 4, 3) point into each tile's frustum."""

        def hit(shape: Shape, solid: _Solid, rays: Vec, nearest: Vec) -> Vec:
            origin, direction = solid.local(_CAMERA, rays)
            distance = shape.distance(origin, direction, solid.size)
            normal = shape.normal(along(origin, direction, distance), solid.size)
            normal = unit([dot(row, normal) for row in zip(*solid.axes, strict=True)])
            found = [distance, solid.geom, _packed(normal)]
            is_nearer = (distance > 0) & (distance < nearest[0])
            return [jnp.where(is_nearer, new, old) for new, old in zip(found, nearest, strict=True)]

        def reaches(shape: Shape, members: np.ndarray) -> jax.Array:
            centre, radius = self._extent(shape, members, tile_sides)
            return (centre + radius >= 0).all(axis=1)

        shape = rays[0].shape
        sky = [
            jnp.full(shape, jnp.inf, jnp.float32),
            *(jnp.full(shape, x, jnp.int32) for x in (-1, 0)),
        ]
        distance, geom, normal = self._sweep(self._groups, reaches, hit, rays, sky)
        return Hits(distance, geom, _unpacked(normal))

    def in_shadow(self, points: Vec, sun: np.ndarray) -> jax.Array:
        """Whether a shape other than a plane lies between each point and the `sun` (3,)."""
        across = frame_along(jnp.asarray(sun, jnp.float32)).T[:2]

        def block(shape: Shape, solid: _Solid, points: Vec, blocked: Vec) -> Vec:
            distance = shape.distance(*solid.local(points, sun.tolist()), solid.size)
            return [blocked[0] | ((distance > 0) & (distance < jnp.inf))]

        # Seen from the sun, each tile's points lie in a rectangle.
        seen = [dot(list(axis), points) for axis in across]
        low = jnp.stack([x.min(axis=1, keepdims=True) for x in seen], axis=1)
        high = jnp.stack([x.max(axis=1, keepdims=True) for x in seen], axis=1)

        def reaches(shape: Shape, members: np.ndarray) -> jax.Array:
            centre, radius = self._extent(shape, members, across)
            return ((centre + radius >= low) & (centre - radius <= high)).all(axis=1)

        casting = [group for group in self._groups if group[0] is not SHAPES[PLANE]]
        lit = [jnp.zeros(points[0].shape, jnp.int32)]
        return self._sweep(casting, reaches, block, points, lit)[0] > 0

    def _sweep(
        self,
        groups: list[tuple[Shape, np.ndarray]],
        reaches: Callable[[Shape, np.ndarray], jax.Array],
        update: Callable[[Shape, _Solid, Vec, Vec], Vec],
        inputs: Vec,
        results: Vec,
    ) -> Vec:
        """Applies `update` to `results` for each geom, on the tiles that it reaches."""
        culled = [group for group in groups if self._cull and group[0] is not SHAPES[PLANE]]
        for shape, members in groups[: len(groups) - len(culled)]:

            def everywhere(results: Vec, row: jax.Array, shape: Shape = shape) -> tuple[Vec, None]:
                return update(shape, _Solid.of(row), inputs, results), None

            results, _ = jax.lax.scan(everywhere, results, self._table[members])
        if not culled:
            return results

        members = np.concatenate([members for _, members in culled])
        is_reached = jnp.hstack([reaches(*group) for group in culled]).T
        # All pairs of geom and tile, by geom, so that each shape has one run of them.
        pairs = jnp.flatnonzero(is_reached, size=is_reached.size)
        ends = is_reached.sum(axis=1).cumsum()[np.cumsum([len(m) for _, m in culled]) - 1]
        table, count = self._table[members], is_reached.shape[1]

        # A tile is written back at the start of the next visit. Were the arrays read before they
        # are written within one visit, XLA would copy them whole each time.
        def written(results: Vec, tile: jax.Array, parts: Vec) -> Vec:
            return [_with_row(x, tile, part) for x, part in zip(results, parts, strict=True)]

        def visit(shape: Shape, index: jax.Array, carry: Any) -> Any:
            results, pair = written(*carry), _row(pairs, index)
            tile, row = jax.lax.rem(pair, count), _row(table, jax.lax.div(pair, count))
            parts = ([_row(x, tile) for x in arrays] for arrays in (inputs, results))
            return results, tile, update(shape, _Solid.of(row), *parts)

        carry = results, jnp.zeros((), pairs.dtype), [x[0] for x in results]
        for (shape, _), start, end in zip(culled, [0, *ends], ends, strict=False):
            carry = jax.lax.fori_loop(start, end, functools.partial(visit, shape), carry)
        return written(*carry)

    def _extent(self, shape: Shape, members: np.ndarray, axes: jax.Array) -> tuple[Any, Any]:
        """The centre and half-width (..., members) of each bounding box along `axes` (..., 3)."""
        geoms, axes_ = self._geoms, [axes[..., i, None] for i in range(3)]
        half, mat = shape.half_extents(list(geoms.size[members].T)), geoms.mat[members]
        radius = dot(half, [jnp.abs(dot(axes_, list(mat[:, :, j].T))) for j in range(3)])
        return dot(axes_, list(geoms.pos[members].T)), radius


def _row(array: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _with_row(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def _packed(normal: Vec) -> jax.Array:
    x, y, z = (jnp.int32((value + 1) * _NORMAL_STEPS + 0.5) for value in normal)
    return x | y << 10 | z << 20


def _unpacked(normal: jax.Array) -> Vec:
    return [jnp.float32(normal >> shift & 1023) * (1 / _NORMAL_STEPS) - 1 for shift in (0, 10, 20)]
