"""The ray caster: what each ray from the camera hits, and whether that point is in shadow.

A batch of small pictures, or any on an accelerator, is cast as whole arrays of rays. For a large
picture on a CPU, each lane of a `simd` kernel loops over the rays of one tile, and skips the shapes
whose bounding boxes do not reach it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.rays.heightfield import heightfield
from jaxenv.physics.rays.shapes import SHAPES, Shape, Vec, along, dot, unit
from jaxenv.render.geoms import HEIGHTFIELD, PLANE, Geoms

_CAMERA = (0.0, 0.0, 0.0)
_NORMAL_STEPS = 511  # each component of a packed normal takes 10 bits


class Hits(NamedTuple):
    """Each ray's first hit: `distance` (inf for none), and `geom`, an index into `Geoms` or -1."""

    distance: jax.Array
    geom: jax.Array
    packed_normal: jax.Array

    @property
    def normal(self) -> Vec:
        parts = (self.packed_normal >> shift & 1023 for shift in (0, 10, 20))
        return [jnp.float32(part) * (1 / _NORMAL_STEPS) - 1 for part in parts]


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

    def extent(self, shape: Shape, directions: Any) -> tuple[jax.Array, jax.Array]:
        """The least and the greatest (n,) of its bounding box along `directions` (n, 3)."""
        centre, axes = dot(list(directions.T), self.pos), self.axes
        reach = [jnp.abs(dot(list(directions.T), axis)) for axis in axes]
        radius = dot(reach, shape.half_extents(self.size))
        return centre - radius, centre + radius


class Caster:
    """Casts rays (n,) at `geoms`, whose positions are relative to the camera."""

    def __init__(self, model: mujoco.MjModel, geoms: Geoms, by_tiles: bool) -> None:
        self._by_tiles = by_tiles
        types, count = np.array(geoms.types), len(geoms.types)
        axes, indices = geoms.mat.mT.reshape(count, 9), np.arange(count, dtype=np.float32)
        table = jnp.hstack([geoms.pos, axes, geoms.size, indices[:, None]])
        self._groups = [(SHAPES[t], table[types == t]) for t in SHAPES if t in types]
        for index in np.flatnonzero(types == HEIGHTFIELD):
            shape = heightfield(model, model.geom_dataid[geoms.ids[index]])
            self._groups.append((shape, table[index, None]))

    def each(self, function: Callable[..., Any], *args: Any) -> Any:
        """Applies a function that works ray by ray."""
        return jax.lax.map(lambda ray: function(*ray), args) if self._by_tiles else function(*args)

    def looked_up(self, values: jax.Array, geom: jax.Array) -> jax.Array:
        """Each ray's among `values` (geoms,), or any for the sky."""
        if self._by_tiles:
            return values[geom]
        found = jnp.zeros_like(geom)  # unlike a gather, selects fuse with the shading
        for index, value in enumerate(values):
            found = jnp.where(geom == index, value, found)
        return found

    def first_hits(self, rays: Vec, sides: jax.Array) -> Hits:
        """`sides` (4, 3) point into the frustum of the rays."""

        def hit(shape: Shape, solid: _Solid, ray: Vec, nearest: Hits) -> Hits:
            origin, direction = solid.local(_CAMERA, ray)
            distance = shape.distance(origin, direction, solid.size)
            normal = shape.normal(along(origin, direction, distance), solid.size)
            normal = unit([dot(row, normal) for row in zip(*solid.axes, strict=True)])
            found = Hits(distance, solid.geom, _packed(normal))
            is_nearer = (distance > 0) & (distance < nearest.distance)
            return jax.tree.map(lambda new, old: jnp.where(is_nearer, new, old), found, nearest)

        def reaches(shape: Shape, solid: _Solid) -> jax.Array:
            return (solid.extent(shape, sides)[1] >= 0).all()

        size = rays[0].shape
        sky = Hits(
            jnp.full(size, jnp.inf, jnp.float32), *(jnp.full(size, x, jnp.int32) for x in (-1, 0))
        )
        return self._sweep(self._groups, reaches, hit, rays, sky)

    def in_shadow(self, points: Vec, sun: np.ndarray) -> jax.Array:
        """Whether a shape other than a plane lies between each point and the `sun` (3,)."""
        across = np.linalg.svd(sun[None])[2][1:].astype(np.float32)

        def block(shape: Shape, solid: _Solid, point: Vec, blocked: jax.Array) -> jax.Array:
            distance = shape.distance(*solid.local(point, sun.tolist()), solid.size)
            return blocked | ((distance > 0) & (distance < jnp.inf))

        def reaches(shape: Shape, solid: _Solid) -> jax.Array:
            least, most = solid.extent(shape, across)
            return ((most >= low) & (least <= high)).all()

        def widen(bounds: Any, point: Vec) -> tuple[Any, None]:
            seen = dot(list(across.T), point)
            return (jnp.minimum(bounds[0], seen), jnp.maximum(bounds[1], seen)), None

        if self._by_tiles:  # seen from the sun, a tile's points lie in a rectangle
            far = jnp.full(2, jnp.inf, jnp.float32)
            (low, high), _ = jax.lax.scan(widen, (far, -far), points)
        casting = [group for group in self._groups if group[0] is not SHAPES[PLANE]]
        return (
            self._sweep(casting, reaches, block, points, jnp.zeros(points[0].shape, jnp.int32)) > 0
        )

    def _sweep(
        self,
        groups: list[tuple[Shape, jax.Array]],
        reaches: Callable[[Shape, _Solid], jax.Array],
        update: Callable[[Shape, _Solid, Vec, Any], Any],
        rays: Vec,
        results: Any,
    ) -> Any:
        """Applies `update` to `results` for each geom that may reach the rays."""

        def visit(shape: Shape, results: Any, row: jax.Array) -> Any:
            solid = _Solid.of(row)
            if not self._by_tiles:
                return update(shape, solid, rays, results)

            def one(i: jax.Array, results: Any) -> Any:
                ray, old = jax.tree.map(
                    lambda x: x.at[i].get(wrap_negative_indices=False), (rays, results)
                )
                return jax.tree.map(
                    lambda x, y: _with_row(x, i, y), results, update(shape, solid, ray, old)
                )

            is_reached = shape is SHAPES[PLANE] or reaches(shape, solid)
            return jax.lax.cond(
                is_reached,
                lambda: jax.lax.fori_loop(0, len(rays[0]), one, results),
                lambda: results,
            )

        for shape, table in groups:
            results, _ = jax.lax.scan(
                lambda *x, shape=shape: (visit(shape, *x), None), results, table
            )
        return results


def _with_row(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def _packed(normal: Vec) -> jax.Array:
    x, y, z = (jnp.int32((value + 1) * _NORMAL_STEPS + 0.5) for value in normal)
    return x | y << 10 | z << 20
