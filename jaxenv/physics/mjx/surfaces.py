"""Where a ray meets a geom or a site, from outside it or from within."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.quaternions import to_matrix
from jaxenv.physics.mjx.colliders import BOX, HFIELD, MESH, PLANE
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.geometry import Geom, dot, quotient, table
from jaxenv.physics.mjx.loops import Loops, row
from jaxenv.physics.rays.heightfield import heightfield
from jaxenv.physics.rays.shapes import SHAPES

Hit = tuple[jax.Array, jax.Array]
"""The distance, which is infinite for a miss, and an outward normal (3,) of any length."""


def cast(
    model: mujoco.MjModel, kind: int, asset: int, loops: Loops
) -> Callable[[Geom, jax.Array, jax.Array], Hit]:
    """A function of a shape, and of a ray's origin and unit direction in the world."""
    local: Callable[..., Hit] = functools.partial(_on_primitive, kind)
    if kind == HFIELD:
        local = functools.partial(_on_heightfield, model, asset)
    elif kind == MESH:
        local = functools.partial(_on_mesh, model, asset, loops)

    def hit(geom: Geom, origin: jax.Array, direction: jax.Array) -> Hit:
        distance, normal = local(geom.local(origin - geom.pos), geom.local(direction), geom.size)
        return distance, geom.world(normal)

    return hit


def meets_site(
    model: mujoco.MjModel, data: mjx.Data, site: int, loops: Loops, *ray: jax.Array
) -> jax.Array:
    """Whether a ray, its origin and its direction, meets the site's surface."""
    hit = cast(model, model.site_type[site], model.site_dataid[site], loops)
    return hit(_site(model, data, site), *ray)[0] < jnp.inf


def is_in_site(model: mujoco.MjModel, data: mjx.Data, site: int, point: jax.Array) -> jax.Array:
    """A mesh counts with its convex hull."""
    shape, kind, mesh = _site(model, data, site), model.site_type[site], model.site_dataid[site]
    point = shape.local(point - shape.pos)
    if kind != MESH:  # it then begins behind the point, whichever way one looks
        ways = jnp.array([[1.0, -1], [0, 0], [0, 0]])
        return (SHAPES[kind].distance(list(point), list(ways), shape.size) < 0).all()
    faces = model.mesh_polyadr[mesh] + np.arange(model.mesh_polynum[mesh])
    corners = model.mesh_vertadr[mesh] + model.mesh_polyvert[model.mesh_polyvertadr[faces]]
    return (
        dot(point - model.mesh_vert[corners].astype(float), model.mesh_polynormal[faces]) < 0
    ).all()


def _site(model: mujoco.MjModel, data: mjx.Data, site: int) -> Geom:
    size, mesh = table(model.site_size[site]), model.site_dataid[site]
    shape = Geom(data.site_xpos[site], data.site_xmat[site], size, size.sum())
    if model.site_type[site] != MESH:
        return shape
    turn = to_matrix(model.mesh_quat[mesh].copy())
    pos = shape.pos + shape.world(table(model.mesh_pos[mesh]))  # a geom's pose has these already
    return shape._replace(pos=pos, mat=shape.mat @ turn)


def _on_primitive(kind: int, origin: jax.Array, direction: jax.Array, size: jax.Array) -> Hit:
    shape = SHAPES[kind]
    distance = shape.distance(list(origin), list(direction), size)
    if kind != PLANE:  # from within, it ends where it would begin for a ray the other way
        leaving = -shape.distance(list(origin), list(-direction), size)
        distance = jnp.where(distance < 0, leaving, distance)
    distance = jnp.where(distance >= 0, distance, jnp.inf)
    return distance, jnp.array(shape.normal(list(_reached(origin, direction, distance)), size))


def _on_heightfield(
    model: mujoco.MjModel, field: int, origin: jax.Array, direction: jax.Array, size: jax.Array
) -> Hit:
    shape, base = heightfield(model, field), model.hfield_size[field, [0, 1, 3]] * [1, 1, 0.5]
    distance = shape.distance(list(origin), list(direction), size)
    top = distance, jnp.array(shape.normal(list(_reached(origin, direction, distance)), size))
    below = _on_primitive(BOX, origin + base * [0, 0, 1], direction, jnp.asarray(base))
    return jax.tree.map(lambda x, y: jnp.where(below[0] < top[0] + 1e-7, x, y), below, top)


def _on_mesh(
    model: mujoco.MjModel,
    mesh: int,
    loops: Loops,
    origin: jax.Array,
    direction: jax.Array,
    size: jax.Array,
) -> Hit:
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    triangles = model.mesh_vert[model.mesh_vertadr[mesh] + faces].astype(float)

    def on_triangle(corners: jax.Array) -> Hit:
        edges = jnp.roll(corners, -1, axis=0) - corners
        turns, normal = dot(jnp.cross(corners - origin, edges), direction), jnp.cross(*edges[:2])
        distance = quotient(
            1e6 * dot(corners[0] - origin, normal), 1e6 * dot(direction, normal), -1
        )
        is_hit = ((turns >= 0).all() | (turns <= 0).all()) & (distance >= 0)
        return jnp.where(is_hit, distance, jnp.inf), 1e6 * normal

    def search() -> Hit:
        rows = table(triangles)
        return on_triangle(row(rows, loops.least(lambda x: on_triangle(x)[0], rows)))

    bounds = jnp.asarray(1.001 * np.abs(triangles).max(axis=(0, 1)))
    is_near = _on_primitive(BOX, origin, direction, bounds)[0] < jnp.inf
    return loops.when(is_near, search, (jnp.full((), jnp.inf, float), jnp.zeros(3)))


def _reached(origin: jax.Array, direction: jax.Array, distance: jax.Array) -> jax.Array:
    return origin + jnp.where(distance < jnp.inf, distance, 0) * direction
