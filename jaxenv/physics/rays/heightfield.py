"""Where rays meet a heightfield: a solid whose top is two triangles per cell, as in MuJoCo."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.physics.rays.shapes import Shape, Vec, along, nonzero, overlap, slab

# Both in units of rounding.
_NUDGE = 8000  # of a cell: carries a ray off the grid line that it stands on
_SKIN = 800  # of a metre: a point this far under the top is on a side or the bottom


def heightfield(model: mujoco.MjModel, index: int) -> Shape:
    rows, columns, start = (
        int(x[index]) for x in (model.hfield_nrow, model.hfield_ncol, model.hfield_adr)
    )
    half_x, half_y, top, depth = (float(x) for x in model.hfield_size[index])
    heights = top * model.hfield_data[start : start + rows * columns].astype(float)
    cells_per_x, cells_per_y = (columns - 1) / (2 * half_x), (rows - 1) / (2 * half_y)

    def on_grid(point: Vec) -> tuple[jax.Array, jax.Array]:
        return (point[0] + half_x) * cells_per_x, (point[1] + half_y) * cells_per_y

    def surface(point: Vec) -> tuple[jax.Array, jax.Array, jax.Array]:
        """How far `point` is above the top, and the top's slopes there along x and y."""
        u, v = on_grid(point)
        column, row = jnp.clip(jnp.floor(u), 0, columns - 2), jnp.clip(jnp.floor(v), 0, rows - 2)
        u, v = u - column, v - row
        corner, is_lower = row.astype(int) * columns + column.astype(int), u > v
        offsets = (0, jnp.where(is_lower, 1, columns), columns + 1)
        table = heights.astype(u.dtype)
        near, side, far = (jnp.take(table, corner + offset, mode="clip") for offset in offsets)
        rise_u = jnp.where(is_lower, side - near, far - side)
        rise_v = far - near - rise_u
        gap = point[2] - (near + u * rise_u + v * rise_v)
        return gap, rise_u * cells_per_x, rise_v * cells_per_y

    def distance(origin: Vec, direction: Vec, _size: Any) -> jax.Array:
        vectors = jnp.broadcast_arrays(*origin, *direction)
        origin, direction = vectors[:3], vectors[3:]
        rounding = float(jnp.finfo(vectors[0].dtype).eps)
        bounds = ((-half_x, half_x), (-half_y, half_y), (-depth, top + _SKIN * rounding))
        entry, leaving = overlap(*(slab(origin[i], direction[i], *bounds[i]) for i in range(3)))
        is_crossing = (entry < jnp.inf) & (leaving > 0)
        entry = jnp.where(is_crossing, jnp.maximum(entry, 0), 0)
        du, dv = direction[0] * cells_per_x, direction[1] * cells_per_y

        # Between grid lines and diagonals the top is flat, so the gap changes linearly.
        def to_next_line(carry: Any) -> Any:
            here, gap, hit, is_open = carry
            u, v = on_grid(along(origin, direction, here))
            stride = jnp.minimum(
                jnp.minimum(_to_line(u, du), _to_line(v, dv)), _to_line(u - v, du - dv)
            )
            there = jnp.minimum(jnp.maximum(here + stride, here * (1 + 8 * rounding)), leaving)
            next_gap = surface(along(origin, direction, there))[0]
            lands = is_open & ((next_gap > 0) == is_within)
            hit = jnp.where(lands, here + (there - here) * gap / (gap - next_gap), hit)
            return there, next_gap, hit, is_open & ~lands & (there < leaving)

        gap = surface(along(origin, direction, entry))[0]
        is_within = is_crossing & (gap <= 0) & (entry == 0)
        hit = jnp.where(is_crossing & (gap <= 0), jnp.where(is_within, leaving, entry), jnp.inf)
        carry = entry, gap, hit, is_crossing & ((gap > 0) | is_within)
        return jax.lax.while_loop(lambda carry: carry[3].any(), to_next_line, carry)[2]

    def normal(point: Vec, _size: Any) -> Vec:
        gap, slope_x, slope_y = surface(point)
        skin = _SKIN * float(jnp.finfo(gap.dtype).eps)
        x, y = abs(point[0]) > half_x - skin, abs(point[1]) > half_y - skin
        is_wall = (gap < -skin) & (x | y)
        wall: Vec = (x * point[0], y * point[1], 0.0)
        slope: Vec = (-slope_x, -slope_y, 1.0)
        return [jnp.where(is_wall, wall[i], slope[i]) for i in range(3)]

    return Shape(distance, normal, lambda _size: (half_x, half_y, max(top, depth)))


def _to_line(position: jax.Array, rate: jax.Array) -> jax.Array:
    """The distance along a ray until `position`, changing at `rate`, is next a whole number."""
    nudge = _NUDGE * float(jnp.finfo(position.dtype).eps)
    line = jnp.where(rate >= 0, jnp.floor(position + nudge) + 1, jnp.ceil(position - nudge) - 1)
    return jnp.abs((line - position) / nonzero(rate))
