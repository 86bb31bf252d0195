"""Where rays meet MuJoCo's primitive shapes, each in its own frame.

Vectors are triples of arrays, one entry per ray, which XLA fuses into a single vectorised loop.
Directions have unit length. A `distance` may be negative, and is infinite for a miss.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

Vec = Sequence[Any]

TINY = 1e-12


class Shape(NamedTuple):
    """`distance(origin, direction, size)`, `normal(point, size)` and `half_extents(size)`."""

    distance: Callable[[Vec, Vec, Any], jax.Array]
    normal: Callable[[Vec, Any], Vec]
    half_extents: Callable[[Any], Vec]


def dot(a: Vec, b: Vec) -> jax.Array:
    return sum((x * y for x, y in zip(a[1:], b[1:], strict=True)), a[0] * b[0])


def along(origin: Vec, direction: Vec, distance: Any) -> Vec:
    return [o + distance * d for o, d in zip(origin, direction, strict=True)]


def unit(vector: Vec) -> Vec:
    scale = jax.lax.rsqrt(dot(vector, vector) + TINY**2)
    return [x * scale for x in vector]


def nonzero(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(x) < TINY, TINY, x)


def slab(origin: Any, direction: Any, low: Any, high: Any) -> tuple[jax.Array, jax.Array]:
    """The distances at which one coordinate enters and leaves [low, high]."""
    inverse = 1 / nonzero(direction)
    first, second = (low - origin) * inverse, (high - origin) * inverse
    return jnp.minimum(first, second), jnp.maximum(first, second)


def _round(origin: Vec, direction: Vec, radius: Any) -> tuple[jax.Array, jax.Array]:
    """Entry and exit for a circle or sphere, measured from the nearest point to keep digits."""
    inverse = 1 / jnp.maximum(dot(direction, direction), TINY)
    middle = -dot(origin, direction) * inverse
    nearest = along(origin, direction, middle)
    room = radius**2 - dot(nearest, nearest)
    half = jnp.sqrt(jnp.maximum(room, 0) * inverse)
    return jnp.where(room > 0, middle - half, jnp.inf), middle + half


def overlap(*spans: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The span that all `spans` share; it begins at infinity if there is none."""
    entry, leaving = spans[0]
    for span in spans[1:]:
        entry, leaving = jnp.maximum(entry, span[0]), jnp.minimum(leaving, span[1])
    return jnp.where(entry < leaving, entry, jnp.inf), leaving


def _plane_distance(origin: Vec, direction: Vec, size: Any) -> jax.Array:
    distance = -origin[2] / nonzero(direction[2])
    x, y, _ = along(origin, direction, distance)
    within = ((size[0] <= 0) | (abs(x) <= size[0])) & ((size[1] <= 0) | (abs(y) <= size[1]))
    return jnp.where((direction[2] < 0) & within, distance, jnp.inf)


def _capsule_distance(origin: Vec, direction: Vec, size: Any) -> jax.Array:
    radius, half = size[0], size[1]
    side, _ = _round(origin[:2], direction[:2], radius)
    height = origin[2] + jnp.where(side < jnp.inf, side, 0) * direction[2]
    # A ray that meets the endless tube beyond one end can only hit the cap at that end.
    cap, _ = _round([*origin[:2], origin[2] - jnp.clip(height, -half, half)], direction, radius)
    return jnp.where(abs(height) <= half, side, cap)


def _cylinder_distance(origin: Vec, direction: Vec, size: Any) -> jax.Array:
    tube = _round(origin[:2], direction[:2], size[0])
    return overlap(tube, slab(origin[2], direction[2], -size[1], size[1]))[0]


def _cylinder_normal(point: Vec, size: Any) -> Vec:
    on_end = abs(point[2]) - size[1] > jnp.sqrt(dot(point[:2], point[:2])) - size[0]
    return [*(jnp.where(on_end, 0, x) for x in point[:2]), jnp.where(on_end, point[2], 0)]


def _box_distance(origin: Vec, direction: Vec, size: Any) -> jax.Array:
    return overlap(*(slab(origin[i], direction[i], -size[i], size[i]) for i in range(3)))[0]


def _box_normal(point: Vec, size: Any) -> Vec:
    x, y, z = (abs(point[i]) - size[i] for i in range(3))
    faces = ((x >= y) & (x >= z), (y > x) & (y >= z), (z > x) & (z > y))
    return [jnp.where(on_face, p, 0) for on_face, p in zip(faces, point, strict=True)]


def _divided(vector: Vec, size: Any) -> Vec:
    return [vector[i] / size[i] for i in range(3)]


_Type = mujoco.mjtGeom
SHAPES: dict[int, Shape] = {
    _Type.mjGEOM_PLANE.value: Shape(
        _plane_distance, lambda point, size: (0.0, 0.0, 1.0), lambda size: (1e9, 1e9, 0.0)
    ),
    _Type.mjGEOM_SPHERE.value: Shape(
        lambda origin, direction, size: _round(origin, direction, size[0])[0],
        lambda point, size: point,
        lambda size: (size[0],) * 3,
    ),
    _Type.mjGEOM_CAPSULE.value: Shape(
        _capsule_distance,
        lambda point, size: (*point[:2], point[2] - jnp.clip(point[2], -size[1], size[1])),
        lambda size: (size[0], size[0], size[0] + size[1]),
    ),
    _Type.mjGEOM_ELLIPSOID.value: Shape(
        lambda origin, ray, size: _round(_divided(origin, size), _divided(ray, size), 1.0)[0],
        lambda point, size: _divided(_divided(point, size), size),
        tuple,
    ),
    _Type.mjGEOM_CYLINDER.value: Shape(
        _cylinder_distance, _cylinder_normal, lambda size: (size[0], size[0], size[1])
    ),
    _Type.mjGEOM_BOX.value: Shape(_box_distance, _box_normal, tuple),
}
