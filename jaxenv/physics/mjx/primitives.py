"""Colliders for planes and round shapes, with MuJoCo's choice of points."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.convex import ACROSS, ALIGNED, edge_on_face
from jaxenv.physics.mjx.geometry import (
    APART,
    TINY,
    Geom,
    Points,
    X,
    direction_and_length,
    dot,
    epsilon,
    points,
    quotient,
    sign,
)

_ENDS = (1, -1)
_HALVINGS = 16
_CAP_CORNERS = 16  # of the polygon that MuJoCo takes a cap for


def on_plane(plane: Geom, lowest: jax.Array, tangent: jax.Array | float = 0.0) -> Points:
    """For points (n, 3) of the second geom's surface."""
    dist = dot(lowest - plane.pos, plane.axis)
    return points(dist, lowest - plane.axis * dist[..., None] / 2, plane.axis, tangent)


def plane_sphere(plane: Geom, sphere: Geom, margin: jax.Array) -> Points:
    return on_plane(plane, sphere.pos - sphere.size[0] * plane.axis)


def plane_capsule(plane: Geom, capsule: Geom, margin: jax.Array) -> Points:
    ends = capsule.pos + jnp.array(_ENDS, float)[:, None] * (capsule.size[1] * capsule.axis)
    across = jnp.cross(plane.axis, capsule.axis)
    is_upright = dot(across, across) < (64 * epsilon()) ** 2
    level = jnp.where(jnp.abs(plane.axis[0]) < 0.999, jnp.array(X, float), 0)
    tangent = jnp.where(is_upright, level, capsule.axis)
    return on_plane(plane, ends - capsule.size[0] * plane.axis, tangent)


def plane_ellipsoid(plane: Geom, ellipsoid: Geom, margin: jax.Array) -> Points:
    up, _ = direction_and_length(ellipsoid.local(plane.axis) * ellipsoid.size)
    return on_plane(plane, ellipsoid.pos - ellipsoid.world(up * ellipsoid.size))


def plane_cylinder(plane: Geom, cylinder: Geom, margin: jax.Array) -> Points:
    """The lowest point of each rim, and two that make a triangle with it on the lower."""
    down = -cylinder.local(plane.axis)
    outward = direction_and_length(down.at[2].set(0))[0] * cylinder.size[0]
    sideways = jnp.stack([outward[1], -outward[0], 0]) * 0.75**0.5
    cap = jnp.stack([0, 0, sign(down[2]) * cylinder.size[1]])
    rims = [outward + cap, outward - cap, *(cap - outward / 2 + x * sideways for x in _ENDS)]
    found = on_plane(plane, cylinder.pos + cylinder.world(jnp.stack(rims)))
    # The last two are equally deep, and rounding must not sort them.
    return found._replace(dist=found.dist[np.array([0, 1, 2, 2])])


def plane_box(plane: Geom, box: Geom, margin: jax.Array) -> Points:
    """Of each two opposite corners, the lower."""
    signs = np.array([(*x, 1) for x in itertools.product(_ENDS, _ENDS)], float)
    corners = box.world(signs * box.size)
    return on_plane(plane, box.pos - corners * sign(dot(corners, plane.axis))[:, None])


def _between_balls(
    first: jax.Array, first_radius: jax.Array, second: jax.Array, second_radius: jax.Array | float
) -> Points:
    normal, length = direction_and_length(second - first)
    dist = length - first_radius - second_radius
    return points(dist, first + normal * (first_radius + dist / 2)[..., None], normal)


def sphere_sphere(first: Geom, second: Geom, margin: jax.Array) -> Points:
    return _between_balls(first.pos, first.size[0], second.pos, second.size[0])


def sphere_capsule(sphere: Geom, capsule: Geom, margin: jax.Array) -> Points:
    along = jnp.clip(dot(sphere.pos - capsule.pos, capsule.axis), -capsule.size[1], capsule.size[1])
    nearest = capsule.pos + along * capsule.axis
    return _between_balls(sphere.pos, sphere.size[0], nearest, capsule.size[0])


def sphere_cylinder(sphere: Geom, cylinder: Geom, margin: jax.Array) -> Points:
    centre = cylinder.local(sphere.pos - cylinder.pos)
    outward, reach = direction_and_length(centre.at[2].set(0))
    beyond = jnp.stack([reach, jnp.abs(centre[2])]) - cylinder.size[:2]
    axes = jnp.stack([outward, jnp.stack([0, 0, sign(centre[2])])])
    away, gap = direction_and_length(dot(axes.T, jnp.maximum(beyond, 0)))
    is_inside = gap == 0
    away = jnp.where(is_inside, jnp.where(beyond[1] > beyond[0], axes[1], axes[0]), away)
    return off_surface(sphere, -cylinder.world(away), jnp.where(is_inside, beyond.max(), gap))


def capsule_cylinder(capsule: Geom, cylinder: Geom, margin: jax.Array) -> Points:
    """Where its axis is nearest; or if it lies on a cap, at each end of its stretch over that."""

    def sphere_at(along: jax.Array) -> Points:
        sphere = capsule._replace(pos=capsule.pos + along * capsule.axis)
        return sphere_cylinder(sphere, cylinder, margin)

    def slope(along: jax.Array) -> jax.Array:
        return -dot(sphere_at(along).normal[0], capsule.axis)

    def halve(_: int, span: jax.Array) -> jax.Array:
        middle = (span[0] + span[1]) / 2
        return jnp.where((slope(middle) > 0) == np.array([False, True]), middle, span)

    # The distance is convex along the axis. A last secant step gives the place its derivative.
    ends = np.array([-1, 1]) * capsule.size[1]
    low, high = jax.lax.stop_gradient(jax.lax.fori_loop(0, _HALVINGS, halve, ends))
    share = quotient(slope(low), slope(low) - slope(high), 0)
    share = jnp.where(slope(high) <= 0, 1, jnp.where(slope(low) >= 0, 0, share))
    nearest = sphere_at(low + share * (high - low))

    up = cylinder.axis * sign(-dot(nearest.normal[0], cylinder.axis))
    turns = np.linspace(0, 2 * np.pi, _CAP_CORNERS, endpoint=False)[:, None]
    across = np.cos(turns) * cylinder.mat[:, 0] + np.sin(turns) * jnp.cross(up, cylinder.mat[:, 0])
    line = capsule.pos - cylinder.pos + ends[:, None] * capsule.axis - capsule.size[0] * up
    dist, places = edge_on_face(line, cylinder.size[0] * across + cylinder.size[1] * up, up)
    lying = points(dist, cylinder.pos + places - up * dist[:, None] / 2, -up)
    is_lying = (-dot(nearest.normal[0], up) > ALIGNED) & (jnp.abs(dot(capsule.axis, up)) < ACROSS)
    single = points(jnp.append(nearest.dist, APART), nearest.pos, nearest.normal)
    is_lying &= (dist < margin).any()
    return jax.tree.map(lambda x, y: jnp.where(is_lying, x, y), lying, single)


def off_surface(sphere: Geom, normal: jax.Array, gap: jax.Array) -> Points:
    """For a sphere whose centre is `gap` from the second geom."""
    dist = gap - sphere.size[0]
    return points(dist, sphere.pos + normal * (sphere.size[0] + dist / 2)[..., None], normal)


def _nearest_on_axes(first: Geom, second: Geom) -> tuple[jax.Array, jax.Array, jax.Array]:
    """How far along each capsule their axes are nearest, and whether they are parallel."""
    offset, cosine = second.pos - first.pos, dot(first.axis, second.axis)
    across, (a, b) = jnp.cross(first.axis, second.axis), (first.size[1], second.size[1])
    is_parallel = dot(across, across) * (a * b) ** 2 < TINY
    x = dot(jnp.cross(offset, second.axis), across) / jnp.where(is_parallel, 1, dot(across, across))
    y = jnp.clip(cosine * jnp.clip(x, -a, a) - dot(offset, second.axis), -b, b)
    return jnp.clip(cosine * y + dot(offset, first.axis), -a, a), y, is_parallel


def capsules_are_near(first: Geom, second: Geom, margin: jax.Array) -> jax.Array:
    x, y, _ = _nearest_on_axes(first, second)
    offset = second.pos - first.pos + y * second.axis - x * first.axis
    return dot(offset, offset) < (1.001 * (first.size[0] + second.size[0] + margin)) ** 2


def capsule_capsule(first: Geom, second: Geom, margin: jax.Array) -> Points:
    """One point; or if they are parallel, one at each end of the stretch that they share."""
    x, y, is_parallel = _nearest_on_axes(first, second)
    offset, cosine = second.pos - first.pos, dot(first.axis, second.axis)
    a, b = first.size[1], second.size[1]
    ends = jnp.clip(dot(offset, first.axis) + jnp.array(_ENDS) * b, -a, a)
    x = jnp.where(is_parallel, ends, x)
    y = jnp.where(is_parallel, jnp.clip(cosine * ends - dot(offset, second.axis), -b, b), y)
    centres = first.pos + x[:, None] * first.axis, second.pos + y[:, None] * second.axis
    found = _between_balls(centres[0], first.size[0], centres[1], second.size[0])
    return found._replace(dist=found.dist.at[1].set(jnp.where(is_parallel, found.dist[1], APART)))
