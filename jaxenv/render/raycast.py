"""The ray caster: what each ray from the camera hits, and whether that point is in shadow.

On an accelerator a picture is cast as whole arrays of rays. On a CPU, each lane of a `simd` kernel
loops over the rays of one tile, and skips the shapes whose bounding boxes do not reach it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.rays.heightfield import heightfield
from jaxenv.physics.rays.shapes import SHAPES, Shape, Vec, along, dot, unit
from jaxenv.render.geoms import HEIGHTFIELD, MESH, PLANE, Geoms
from jaxenv.render.meshes import Meshes, meshes_of, packed, unpacked

_CAMERA = (0.0, 0.0, 0.0)


class Hits(NamedTuple):
    """Each ray's first hit: `distance` (inf for none), and `geom`, an index into `Geoms` or -1."""

    distance: jax.Array
    geom: jax.Array
    packed_normal: jax.Array
    uv: Vec = ()  # on a mesh, if the caster was asked for them

    @property
    def normal(self) -> Vec:
        return unpacked(self.packed_normal)


class Solid(NamedTuple):
    """One geom's place and size as scalars, in the order of a row of the caster's table."""

    pos: Vec
    axes: list[Vec]
    size: Vec
    geom: jax.Array
    place: Vec  # of a mesh, among `Meshes`

    @classmethod
    def of(cls, row: jax.Array) -> "Solid":
        values = list(row)
        axes: list[Vec] = [values[start : start + 3] for start in (3, 6, 9)]
        return cls(values[:3], axes, values[12:15], row[15].astype(jnp.int32), values[16:])

    def local(self, origin: Vec, direction: Vec) -> tuple[Vec, Vec]:
        offset = [o - p for o, p in zip(origin, self.pos, strict=True)]
        return [dot(a, offset) for a in self.axes], [dot(a, direction) for a in self.axes]

    def extent(self, shape: Shape | Meshes, directions: Any) -> tuple[jax.Array, jax.Array]:
        """The least and the greatest (n,) of its bounding box along `directions` (n, 3)."""
        centre, axes = dot(list(directions.T), self.pos), self.axes
        reach = [jnp.abs(dot(list(directions.T), axis)) for axis in axes]
        radius = dot(
            reach, self.size if isinstance(shape, Meshes) else shape.half_extents(self.size)
        )
        return centre - radius, centre + radius


class Caster:
    """Casts rays (n,) at `geoms`, whose positions are relative to the camera."""

    def __init__(
        self, model: mujoco.MjModel, geoms: Geoms, by_tiles: bool, with_uv: bool = False
    ) -> None:
        self._by_tiles, self._with_uv = by_tiles, with_uv
        types, count, assets = np.array(geoms.types), len(geoms.types), np.array(geoms.assets)
        axes, indices = geoms.mat.mT.reshape(count, 9), np.arange(count, dtype=np.float32)
        self.table = table = jnp.hstack([geoms.pos, axes, geoms.size, indices[:, None]])
        self._groups: list[Any] = [(SHAPES[t], table[types == t]) for t in SHAPES if t in types]
        if MESH in types:
            ids, rows = assets[types == MESH], table[types == MESH]
            meshes = meshes_of(model, tuple(np.unique(ids).tolist()))
            columns = rows[:, :12], meshes.halves[ids], rows[:, 15:], meshes.places[ids]
            # Front to back, so that the search of a hidden mesh ends at its box.
            order = jnp.argsort(jnp.linalg.norm(rows[:, :3], axis=1))
            self._groups.append((meshes, jnp.hstack(columns)[order]))
        for index in np.flatnonzero(types == HEIGHTFIELD):
            self._groups.append((heightfield(model, assets[index]), table[index, None]))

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

        def hit(shape: Any, solid: Solid, ray: Vec, nearest: Hits) -> Hits:
            (origin, direction), uv = solid.local(_CAMERA, ray), nearest.uv
            if isinstance(shape, Meshes):
                distance, *spot = shape.hit(
                    origin, direction, solid.size, solid.place, nearest.distance
                )
                normal, uv = shape.normal(*spot), tuple(shape.uv(*spot)) if uv else ()
                facing = jnp.where(dot(normal, direction) > 0.2, -1, 1)  # an open mesh's inside
                normal = [facing * x for x in normal]
            else:
                distance = shape.distance(origin, direction, solid.size)
                normal = shape.normal(along(origin, direction, distance), solid.size)
            normal = unit([dot(row, normal) for row in zip(*solid.axes, strict=True)])
            found = Hits(distance, solid.geom, packed(normal), uv)
            is_nearer = (distance > 0) & (distance < nearest.distance)
            return jax.tree.map(lambda new, old: jnp.where(is_nearer, new, old), found, nearest)

        def reaches(shape: Shape, solid: Solid) -> jax.Array:
            return (solid.extent(shape, sides)[1] >= 0).all()

        size = rays[0].shape
        far, zero = (jnp.full(size, x, jnp.float32) for x in (jnp.inf, 0))
        geom, normal = (jnp.full(size, x, jnp.int32) for x in (-1, 0))
        sky = Hits(far, geom, normal, (zero, zero) if self._with_uv else ())
        return self._sweep(self._groups, reaches, hit, rays, sky)

    def in_shadow(self, points: Vec, hits: Hits, sun: Any) -> jax.Array:
        """Whether each point faces away from the `sun` (3,), or a shape but a plane hides it."""
        xp = np if isinstance(sun, np.ndarray) else jnp
        across = xp.stack([level := xp.cross(sun, np.array([0.0, 1, 0])), xp.cross(sun, level)])
        across, toward = across.astype(np.float32), list(sun.astype(np.float32))

        def block(shape: Any, solid: Solid, point: Vec, blocked: jax.Array) -> jax.Array:
            ray = solid.local(point, toward)
            if isinstance(shape, Meshes):
                limit = jnp.where(blocked > 0, 0, jnp.float32(jnp.inf))
                distance = shape.hit(*ray, solid.size, solid.place, limit, is_shadow=True)[0]
            else:
                distance = shape.distance(*ray, solid.size)
            return blocked | ((distance > 0) & (distance < jnp.inf))

        def reaches(shape: Shape, solid: Solid) -> jax.Array:
            least, most = solid.extent(shape, across)
            return ((most >= low) & (least <= high)).all()

        def widen(bounds: Any, point: Vec) -> tuple[Any, None]:
            seen = dot(list(across.T), point)
            return (jnp.minimum(bounds[0], seen), jnp.maximum(bounds[1], seen)), None

        if self._by_tiles:  # seen from the sun, a tile's points lie in a rectangle
            far = jnp.full(2, jnp.inf, jnp.float32)
            (low, high), _ = jax.lax.scan(widen, (far, -far), points)
        casting = [group for group in self._groups if group[0] is not SHAPES[PLANE]]
        averted = self.each(lambda hit: jnp.int32(dot(hit.normal, toward) <= 0), hits)
        return self._sweep(casting, reaches, block, points, averted) > 0

    def _sweep(
        self,
        groups: list[tuple[Shape, jax.Array]],
        reaches: Callable[[Shape, Solid], jax.Array],
        update: Callable[[Shape, Solid, Vec, Any], Any],
        rays: Vec,
        results: Any,
    ) -> Any:
        """Applies `update` to `results` for each geom that may reach the rays."""

        def visit(shape: Shape, results: Any, row: jax.Array) -> Any:
            solid = Solid.of(row)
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
