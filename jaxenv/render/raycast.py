"""The ray caster: what each ray from the camera hits, and whether that point is in shadow.

Rays are grouped in tiles, as arrays (tiles, rays). With culling, a shape is tested only against
the tiles that its bounding box reaches. That makes the loops' lengths depend on the pose, which
suits one large picture; a batch of small ones under `vmap` is faster as one tile each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.render.geoms import HEIGHTFIELD, PLANE, Geoms, frame_along
from jaxenv.render.heightfield import heightfield
from jaxenv.render.shapes import SHAPES, Shape, Vec, along, dot


class Hits(NamedTuple):
    """Each ray's first hit: `distance` (inf for none), and `geom`, an index into `Geoms` or -1."""

    distance: jax.Array
    geom: jax.Array


class Caster:
    """Casts rays at `geoms`, whose positions are relative to the camera."""

    def __init__(self, model: mujoco.MjModel, geoms: Geoms, cull: bool) -> None:
        self._geoms, self._cull = geoms, cull
        types = np.array(geoms.types)
        self._groups = [
            (SHAPES[kind], np.flatnonzero(types == kind))
            for kind in sorted(set(geoms.types) - {HEIGHTFIELD})
        ]
        for index in np.flatnonzero(types == HEIGHTFIELD):
            self._groups.append(
                (heightfield(model, model.geom_dataid[geoms.ids[index]]), np.array([index]))
            )

    def first_hits(self, rays: Vec, tile_sides: jax.Array) -> tuple[Hits, Vec]:
        """The hits and their normals. `tile_sides` (tiles, 4, 3) point into each tile's frustum."""

        def hit(shape: Shape, index: Any, rays: Vec, nearest: Vec) -> Vec:
            origin, direction = self._to_local(index, (0.0, 0.0, 0.0), rays)
            size, mat = self._geoms.size[index], self._geoms.mat[index]
            distance = _computed_once(shape.distance(origin, direction, size))
            normal = shape.normal(along(origin, direction, distance), size)
            found = [distance, index, *(dot(list(mat[i]), normal) for i in range(3))]
            is_nearer = (distance > 0) & (distance < nearest[0])
            return [
                jnp.where(is_nearer, new, old).astype(old.dtype)
                for new, old in zip(found, nearest, strict=True)
            ]

        def reaches(shape: Shape, members: np.ndarray) -> jax.Array:
            centre, radius = self._extent(shape, members, tile_sides)
            return (centre + radius >= 0).all(axis=1)

        blank = jnp.zeros_like(rays[0])
        nearest: Vec = [blank + jnp.inf, blank.astype(jnp.int32) - 1, blank, blank, blank]
        for shape, members in self._groups:
            nearest = self._sweep(shape, members, reaches, hit, rays, nearest)
        return Hits(*nearest[:2]), nearest[2:]

    def in_shadow(self, points: Vec, is_surface: jax.Array, sun: np.ndarray) -> jax.Array:
        """Whether a shape other than a plane lies between each point and the `sun` (3,)."""
        across = frame_along(jnp.asarray(sun, points[0].dtype)).T[:2]

        def block(shape: Shape, index: Any, points: Vec, blocked: Vec) -> Vec:
            origin, direction = self._to_local(index, points, sun.tolist())
            direction = [jnp.broadcast_to(x, points[0].shape) for x in direction]
            distance = shape.distance(origin, direction, self._geoms.size[index])
            return [blocked[0] | ((distance > 0) & (distance < jnp.inf))]

        # Seen from the sun, each tile's points lie in a rectangle.
        seen = [dot(list(axis), points) for axis in across]
        low = jnp.stack([x.min(axis=1, where=is_surface, initial=jnp.inf) for x in seen], axis=1)
        high = jnp.stack([x.max(axis=1, where=is_surface, initial=-jnp.inf) for x in seen], axis=1)

        def reaches(shape: Shape, members: np.ndarray) -> jax.Array:
            centre, radius = self._extent(shape, members, across)
            return ((centre + radius >= low[..., None]) & (centre - radius <= high[..., None])).all(
                axis=1
            )

        blocked: Vec = [jnp.zeros_like(is_surface)]
        for shape, members in self._groups:
            if shape is not SHAPES[PLANE]:
                blocked = self._sweep(shape, members, reaches, block, points, blocked)
        return blocked[0]

    def _sweep(
        self,
        shape: Shape,
        members: np.ndarray,
        reaches: Callable[[Shape, np.ndarray], jax.Array],
        update: Callable[[Shape, Any, Vec, Vec], Vec],
        inputs: Vec,
        results: Vec,
    ) -> Vec:
        """Applies `update` for each of `members`, on the tiles that it reaches."""
        if not self._cull or shape is SHAPES[PLANE]:
            for index in members.tolist():
                results = update(shape, index, inputs, results)
            return results

        is_reached = reaches(shape, members)
        tiles, columns = jnp.nonzero(is_reached, size=is_reached.size)
        indices = jnp.asarray(members)[columns]

        def visit(pair: jax.Array, results: Vec) -> Vec:
            tile = tiles[pair]
            new = update(shape, indices[pair], *([x[tile] for x in xs] for xs in (inputs, results)))
            return [
                jax.lax.dynamic_update_index_in_dim(x, row, tile, 0)
                for x, row in zip(results, new, strict=True)
            ]

        return jax.lax.fori_loop(0, is_reached.sum(), visit, results)

    def _to_local(self, index: Any, origin: Vec, direction: Vec) -> tuple[Vec, Vec]:
        axes, pos = self._geoms.mat[index].T, self._geoms.pos[index]
        offset = [origin[i] - pos[i] for i in range(3)]
        return [dot(list(axis), offset) for axis in axes], [
            dot(list(axis), direction) for axis in axes
        ]

    def _extent(
        self, shape: Shape, members: np.ndarray, axes: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The centre and half-width (..., members) of each bounding box along `axes` (..., 3)."""
        geoms = self._geoms
        half = jax.vmap(lambda size: jnp.array(shape.half_extents(size), size.dtype))(
            geoms.size[members]
        )
        edges = jnp.einsum("...i,gij->...gj", axes, geoms.mat[members] * half[:, None, :])
        return axes @ geoms.pos[members].T, jnp.abs(edges).sum(axis=-1)


def _computed_once(x: jax.Array) -> jax.Array:
    """Keeps XLA from repeating the work behind `x` in each of its users."""
    return jax.lax.optimization_barrier(x)
