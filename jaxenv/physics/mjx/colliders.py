"""The table of colliders: for each pair of shapes, how its contacts are found."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx import boxes, primitives
from jaxenv.physics.mjx.compat import MJX_COLLIDERS, FunctionKey, exact_hulls, mjx
from jaxenv.physics.mjx.geometry import Geom, Points, dot, points
from jaxenv.physics.mjx.heightfield import Heightfield
from jaxenv.physics.mjx.loops import Loops

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = range(8)  # MuJoCo's geom types

Shapes = tuple[int, int]


class Collider(NamedTuple):
    """Functions of two geoms and their margin."""

    collide: Callable[[Geom, Geom, jax.Array], Points]
    is_near: Callable[[Geom, Geom, jax.Array], jax.Array]  # cheap, and true if they touch


def _always(first: Geom, second: Geom, margin: jax.Array) -> jax.Array:
    return jnp.ones((), bool)


def _bound_is_low(plane: Geom, geom: Geom, margin: jax.Array) -> jax.Array:
    return dot(geom.pos - plane.pos, plane.axis) < geom.bound + margin


def _bounds_meet(first: Geom, second: Geom, margin: jax.Array) -> jax.Array:
    offset = second.pos - first.pos
    return dot(offset, offset) < (first.bound + second.bound + margin) ** 2


EXACT: dict[Shapes, Collider] = {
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
        (CAPSULE, BOX): (boxes.capsule_box, boxes.capsule_is_near),
        (BOX, BOX): (boxes.box_box, boxes.boxes_are_near),
    }.items()
}
"""Those that give MuJoCo's own points, frames and depths."""
ON_HEIGHTFIELDS = ((HFIELD, SPHERE), (HFIELD, CAPSULE))


@functools.cache
def most_contacts(shapes: Shapes) -> int:
    if shapes not in EXACT:
        return getattr(MJX_COLLIDERS.get(shapes), "ncon", 1)
    geom = jax.eval_shape(lambda: Geom(jnp.zeros(3), jnp.eye(3), jnp.ones(3), jnp.ones(())))
    return len(jax.eval_shape(EXACT[shapes].collide, geom, geom, 0.0).dist)


def collider(
    nominal: mujoco.MjModel, model: mjx.Model, data: mjx.Data, geoms: np.ndarray, loops: Loops
) -> Collider:
    """For pairs of `geoms` (n, 2) that are alike in their shapes and meshes."""
    shapes, assets = (tuple(x[geoms[0]].tolist()) for x in (nominal.geom_type, nominal.geom_dataid))
    if shapes in EXACT:
        return EXACT[shapes]
    if shapes in ON_HEIGHTFIELDS:
        field = Heightfield(
            nominal, assets[0], nominal.geom_size[geoms[:, 1]] * [1, shapes[1] == CAPSULE, 0], loops
        )
        return Collider(field.sphere if shapes[1] == SPHERE else field.capsule, field.is_near)

    cells = (-1, -1)
    if shapes[0] == HFIELD:
        counts = nominal.hfield_ncol[assets[0]], nominal.hfield_nrow[assets[0]]
        share = nominal.geom_rbound[geoms[:, 1]].max() / nominal.hfield_size[assets[0], :2]
        cells = tuple(
            min(math.ceil(x * (n - 1)) + 1, n) for x, n in zip(share, counts, strict=True)
        )

    def by_mjx(first: Geom, second: Geom, margin: jax.Array) -> Points:
        both = jax.tree.map(lambda *x: jnp.stack(x), first, second)
        two = (
            model.replace(geom_size=both.size),
            data.replace(geom_xpos=both.pos, geom_xmat=both.mat),
        )
        with exact_hulls():
            key = FunctionKey(shapes, assets, 3, cells)
            dist, pos, frame = MJX_COLLIDERS[shapes](*two, key, np.array([[0, 1]]))
        return points(dist, pos, frame[:, 0])

    return Collider(by_mjx, {PLANE: _bound_is_low, HFIELD: _always}.get(shapes[0], _bounds_meet))
