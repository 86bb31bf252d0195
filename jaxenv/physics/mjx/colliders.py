"""The table of colliders: for each pair of shapes, how its contacts are found."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx import boxes, primitives
from jaxenv.physics.mjx.geometry import Geom, dot
from jaxenv.physics.mjx.heightfield import Heightfield
from jaxenv.physics.mjx.hulls import Hull
from jaxenv.physics.mjx.loops import Loops

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = range(8)  # MuJoCo's geom types

Shapes = tuple[int, int]


class Collider(NamedTuple):
    """Functions of two geoms and their margin."""

    collide: Callable[[Geom, Geom, jax.Array], Any]  # `Points`, or `Rows` of them
    is_near: Callable[[Geom, Geom, jax.Array], jax.Array]  # cheap, and true if they touch


def _always(first: Geom, second: Geom, margin: jax.Array) -> jax.Array:
    return jnp.ones((), bool)


def _bound_is_low(plane: Geom, geom: Geom, margin: jax.Array) -> jax.Array:
    return dot(geom.pos - plane.pos, plane.axis) < geom.bound + margin


def _bounds_meet(first: Geom, second: Geom, margin: jax.Array) -> jax.Array:
    offset = second.pos - first.pos
    return dot(offset, offset) < (first.bound + second.bound + margin) ** 2


PRIMITIVE: dict[Shapes, Collider] = {
    shapes: Collider(jax.jit(collide), jax.jit(is_near))
    for shapes, (collide, is_near) in {
        (PLANE, SPHERE): (primitives.plane_sphere, _always),
        (PLANE, CAPSULE): (primitives.plane_capsule, _always),
        (PLANE, ELLIPSOID): (primitives.plane_ellipsoid, _bound_is_low),
        (PLANE, CYLINDER): (primitives.plane_cylinder, _bound_is_low),
        (PLANE, BOX): (primitives.plane_box, _bound_is_low),
        (SPHERE, SPHERE): (primitives.sphere_sphere, _bounds_meet),
        (SPHERE, CAPSULE): (primitives.sphere_capsule, _bounds_meet),
        (SPHERE, CYLINDER): (primitives.sphere_cylinder, _bounds_meet),
        (SPHERE, BOX): (boxes.sphere_box, boxes.sphere_is_near),
        (CAPSULE, CAPSULE): (primitives.capsule_capsule, primitives.capsules_are_near),
        (CAPSULE, CYLINDER): (primitives.capsule_cylinder, _bounds_meet),
        (CAPSULE, BOX): (boxes.capsule_box, boxes.capsule_is_near),
        (BOX, BOX): (boxes.box_box, boxes.boxes_are_near),
    }.items()
}
"""Those that need nothing but the two geoms."""
KNOWN = (*PRIMITIVE, (PLANE, MESH), (SPHERE, MESH), *((HFIELD, x) for x in (SPHERE, CAPSULE, BOX)))
"""The pairs whose contacts have MuJoCo's own points, frames and depths."""


def collider(model: mujoco.MjModel, geoms: np.ndarray, margin: float, loops: Loops) -> Collider:
    """For pairs of `geoms` (n, 2) that are alike in their shapes and assets, up to that margin."""
    shapes, assets = (tuple(x[geoms[0]].tolist()) for x in (model.geom_type, model.geom_dataid))
    if shapes in PRIMITIVE:
        return PRIMITIVE[shapes]
    if shapes[0] == HFIELD:
        reach = model.geom_rbound[geoms[:, 1]].max() + margin
        return _on_heightfield(model, assets[0], shapes[1], reach, loops)
    return _on_mesh(model, assets[1], loops)[shapes[0]]


@functools.lru_cache(maxsize=16)
def _on_heightfield(*arguments: Any) -> Collider:
    field = Heightfield(*arguments)
    return Collider(jax.jit(field.collide), jax.jit(field.is_near))


@functools.lru_cache(maxsize=256)
def _on_mesh(*arguments: Any) -> dict[int, Collider]:
    hull = Hull(*arguments)
    return {
        PLANE: Collider(jax.jit(hull.plane), _bound_is_low),
        SPHERE: Collider(jax.jit(hull.sphere), _bounds_meet),
    }


@functools.cache
def most_contacts(shapes: Shapes) -> int:
    """On a heightfield, as many as are usual."""
    if shapes not in PRIMITIVE:
        return 1 if shapes == (SPHERE, MESH) else 4
    geom = jax.eval_shape(lambda: Geom(jnp.zeros(3), jnp.eye(3), jnp.ones(3), jnp.ones(())))
    return len(jax.eval_shape(PRIMITIVE[shapes].collide, geom, geom, 0.0).dist)
