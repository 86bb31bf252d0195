"""Colliders for boxes, with MuJoCo's choice of points. They work in a box's own frame."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.geometry import (
    APART,
    TINY,
    Geom,
    Points,
    chosen,
    direction_and_length,
    dot,
    epsilon,
    is_most,
    points,
    quotient,
    sign,
)
from jaxenv.physics.mjx.primitives import off_surface

_ALIGNED = 0.99  # the cosine from which an axis across two edges counts as a face's
_EDGE_GAIN = 0.05  # unless it is so much shallower
_ROUND = ((1, 1), (-1, 1), (-1, -1), (1, -1))  # a face's corners


def sphere_box(sphere: Geom, box: Geom, margin: jax.Array) -> Points:
    centre = box.local(sphere.pos - box.pos)
    beyond = jnp.abs(centre) - box.size
    away, gap = direction_and_length(jnp.maximum(beyond, 0))
    is_inside = gap == 0
    away = jnp.where(is_inside[..., None], is_most(beyond), away) * sign(centre)
    return off_surface(sphere, -box.world(away), jnp.where(is_inside, beyond.max(axis=-1), gap))


def sphere_is_near(sphere: Geom, box: Geom, margin: jax.Array) -> jax.Array:
    return (jnp.abs(box.local(sphere.pos - box.pos)) < box.size + (sphere.size[0] + margin)).all()


def capsule_is_near(capsule: Geom, box: Geom, margin: jax.Array) -> jax.Array:
    reach = capsule.size[0] + margin + capsule.size[1] * jnp.abs(box.local(capsule.axis))
    return (jnp.abs(box.local(capsule.pos - box.pos)) < box.size + reach).all()


def capsule_box(capsule: Geom, box: Geom, margin: jax.Array) -> Points:
    """A sphere where its axis is nearest, and another as far along as it stays beside the box."""
    centre, axis = box.local(capsule.pos - box.pos), box.local(capsule.axis)
    half = capsule.size[1]
    # An axis that passes into the box has no one nearest point, so it is first moved out.
    ways, sines = direction_and_length(jnp.vstack([jnp.eye(3), jnp.cross(jnp.eye(3), axis)]))
    depths = dot(jnp.abs(ways), box.size) + half * jnp.abs(dot(ways, axis))
    depths = jnp.where(sines > 0, depths - jnp.abs(dot(ways, centre)), APART)
    shift, way = depths.min(), chosen(is_most(-depths), ways)
    shift = jnp.where(shift > 0, shift + capsule.size[0], 0)
    offset = shift * sign(dot(way, centre)) * way
    centre += offset

    first = _nearest_along(centre, axis, half, box.size)
    point = centre + first * axis
    is_out = _is_beyond(point, box.size)
    # To MuJoCo an end beside an edge is at a corner, if the endless axis passes nearest beyond it.
    across, beside = jnp.where(is_out, axis, 0), point - jnp.clip(point, -box.size, box.size)
    passing = point - axis * quotient(dot(beside, across), dot(across, across), 0)
    point = jnp.where((is_out.sum() == 2) & ~is_out & _is_beyond(passing, box.size), passing, point)
    is_out = _is_beyond(point, box.size)
    inward = jnp.where(axis > 0, -1, 1) * sign(point)  # 1 where going along the axis leads back
    count, backs = is_out.sum(), (is_out & (inward > 0)).sum()

    # Off an edge, it runs along the face that it meets at the lesser angle.
    is_leaving = is_most(jnp.where(is_out, jnp.abs(axis), -1))
    # Off a corner, it runs along an edge if that is within 45 degrees, and else along a face.
    is_odd = (inward > 0) == (backs == 1)
    is_on_edge = dot(is_odd, axis**2) > 0.5
    way, is_limit = jax.tree.map(
        lambda *x: jnp.where(count == 1, x[0], jnp.where(count == 2, x[1], x[2])),
        (jnp.where(first >= half, -1.0, 1.0), ~is_out),
        (dot(is_leaving, inward), is_leaving | ~is_out),
        (dot(is_odd, inward) * jnp.where(is_on_edge, 1, -1), is_odd == is_on_edge),
    )
    room = quotient(
        box.size - sign(way * axis) * jnp.clip(point, -box.size, box.size), jnp.abs(axis), APART
    )
    second = jnp.clip(first + way * jnp.where(is_limit, room, APART).min(), -half, half)
    has_second = (count == 1) | ((backs > 0) & (backs < count))

    centres = capsule.pos + box.world(offset) + jnp.stack([first, second])[:, None] * capsule.axis
    found = sphere_box(capsule._replace(pos=centres), box, margin)
    dist = jnp.where(jnp.append(True, has_second), found.dist - shift, APART)
    return found._replace(dist=dist, pos=found.pos - box.world(offset) / 2)


def _is_beyond(point: jax.Array, size: jax.Array) -> jax.Array:
    return jnp.abs(point) - size > 4 * epsilon() * size


def _nearest_along(
    centre: jax.Array, axis: jax.Array, half: jax.Array, size: jax.Array
) -> jax.Array:
    """Where a segment is nearest a box. The slope of the squared distance is linear in pieces."""
    crossings = quotient(jnp.stack([-size, size]) - centre, axis, half)
    knots = jnp.hstack([-half, half, jnp.clip(crossings.ravel(), -half, half)])
    places = centre + knots[:, None] * axis
    outside = places - jnp.clip(places, -size, size)
    slopes = dot(outside, axis)
    is_low = slopes < -4 * epsilon() * size.max()  # beside a face, its first end
    low, high = jnp.where(is_low, knots, -half).max(), jnp.where(is_low, half, knots).min()
    falling, rising = (
        jnp.where(is_low, slopes, -APART).max(),
        jnp.where(is_low, APART, slopes).min(),
    )
    return low + (high - low) * jnp.minimum(falling / (falling - rising), 1)


def _separations(
    axes: jax.Array, offset: jax.Array, turn: jax.Array, sizes: tuple[jax.Array, ...]
) -> jax.Array:
    """Along unit axes (n, 3) in the first box's frame, where the second has `offset` and `turn`."""
    reach = dot(jnp.abs(axes), sizes[0]) + dot(jnp.abs(dot(axes[:, None], turn.T)), sizes[1])
    return jnp.abs(dot(axes, offset)) - reach


def _face_separations(first: Geom, second: Geom) -> jax.Array:
    """(6,) along the first box's axes and then the second's."""
    turn, offset = jnp.abs(first.local(second.mat.T).T), second.pos - first.pos
    along_first = jnp.abs(first.local(offset)) - first.size - dot(turn, second.size)
    along_second = jnp.abs(second.local(offset)) - second.size - dot(turn.T, first.size)
    return jnp.hstack([along_first, along_second])


def boxes_are_near(first: Geom, second: Geom, margin: jax.Array) -> jax.Array:
    return (_face_separations(first, second) < margin).all()


def box_box(first: Geom, second: Geom, margin: jax.Array) -> Points:
    """By the axis of least overlap: where two edges cross, or the corners that two faces share."""
    offset, turn = first.local(second.pos - first.pos), first.local(second.mat.T).T
    faces = _face_separations(first, second)
    crossed, sines = direction_and_length(jnp.cross(jnp.eye(3)[:, None], turn.T).reshape(9, 3))
    edges = _separations(crossed, offset, turn, (first.size, second.size))
    edges = jnp.where(sines**2 < epsilon(), -APART, edges)
    is_face, is_edge, face, edge = is_most(faces), is_most(edges), faces.max(), edges.max()

    across = chosen(is_edge, crossed)
    is_aligned = jnp.abs(dot(across, chosen(is_face, jnp.vstack([jnp.eye(3), turn.T])))) > _ALIGNED
    gain = jnp.where(is_aligned, _EDGE_GAIN * jnp.abs(face) + TINY, 1e-6 * jnp.abs(edge))
    is_crossing = edge > face + gain

    is_first = is_face[:3].any()
    owner, other = jax.tree.map(
        lambda x, y: jnp.where(is_first, x, y), (first, second), (second, first)
    )
    on_face = _on_face(owner, other, is_face[:3] | is_face[3:])
    on_face = on_face._replace(normal=jnp.where(is_first, on_face.normal, -on_face.normal))
    pair = is_edge.reshape(3, 3)
    across = first.world(across * sign(dot(across, offset)))
    crossing = _crossing(first, second, pair.any(axis=1), pair.any(axis=0), across)
    crossing = crossing._replace(dist=jnp.full_like(on_face.dist, APART).at[:1].set(crossing.dist))
    found = jax.tree.map(lambda x, y: jnp.where(is_crossing, x, y), crossing, on_face)
    return found._replace(dist=jnp.where(jnp.maximum(face, edge) < margin, found.dist, APART))


def _crossing(
    first: Geom, second: Geom, first_axis: jax.Array, second_axis: jax.Array, normal: jax.Array
) -> Points:
    """Between the boxes' edges that are furthest toward each other, along the axes flagged."""

    def edge(box: Geom, is_along: jax.Array, toward: jax.Array) -> tuple[jax.Array, ...]:
        middle = box.world(jnp.where(is_along, 0, sign(box.local(toward)) * box.size))
        return middle, chosen(is_along, box.mat.T), chosen(is_along, box.size)

    (p, u, a), (q, v, b) = edge(first, first_axis, normal), edge(second, second_axis, -normal)
    offset, cosine = second.pos - first.pos + q - p, dot(u, v)
    x = jnp.clip(quotient(dot(offset, u - cosine * v), 1 - cosine**2, 0), -a, a)
    y = jnp.clip(cosine * x - dot(offset, v), -b, b)
    x = jnp.clip(cosine * y + dot(offset, u), -a, a)
    gap = offset + y * v - x * u
    return points(dot(gap, normal), first.pos + p + x * u + gap / 2, normal)


def _on_face(owner: Geom, other: Geom, is_normal: jax.Array) -> Points:
    """The other box's most opposed face, cut to the owner's. Up to 8 of the 12 points are there."""

    def cycled(box: Geom, is_last: jax.Array) -> Geom:
        order = np.array([[1, 2, 0], [2, 0, 1], [0, 1, 2]])
        return box._replace(
            mat=chosen(is_last, box.mat.T[order]).T, size=chosen(is_last, box.size[order])
        )

    owner = cycled(owner, is_normal)
    side = sign(dot(other.pos - owner.pos, owner.axis))
    owner = owner._replace(mat=owner.mat.at[:, 2].multiply(side))
    other = cycled(other, is_most(jnp.abs(other.local(owner.axis))))
    u, v, w = owner.local(other.mat.T) * other.size[:, None]
    centre = owner.local(other.pos - owner.pos) + jnp.where(w[2] > 0, -w, w)
    signs = np.array(_ROUND, float)
    corners = centre + signs[:, :1] * u + signs[:, 1:] * v

    # Each of its edges from where it enters the owner's face to where it leaves. The slack keeps
    # edges that lie on the face's own.
    slack = 32 * epsilon()
    limit, edges = owner.size[:2] * (1 + slack), jnp.roll(corners, -1, axis=0) - corners
    way = sign(edges[:, :2])
    is_within = jnp.abs(corners[:, :2]) <= limit
    enters = quotient(-way * limit - corners[:, :2], edges[:, :2], jnp.where(is_within, 0, 2))
    enters = jnp.maximum(enters.max(axis=1), 0)
    leaves = quotient(way * limit - corners[:, :2], edges[:, :2], 1).min(axis=1)
    is_cut = jnp.minimum(leaves, 1) - enters > slack

    # And the owner's corners that lie within it.
    own = signs * owner.size[:2]
    area = u[0] * v[1] - u[1] * v[0]
    x, y = (own - centre[:2]).T
    along_u, along_v = (x * v[1] - y * v[0]) / area, (y * u[0] - x * u[1]) / area
    is_covered = jnp.maximum(jnp.abs(along_u), jnp.abs(along_v)) < 1 - slack
    covered = jnp.column_stack([own, centre[2] + along_u * u[2] + along_v * v[2]])

    places = jnp.vstack(
        [*(corners + t[:, None] * edges for t in (enters, jnp.minimum(leaves, 1))), covered]
    )
    is_there = jnp.hstack([is_cut, is_cut & (leaves < 1), is_covered])
    dist = places[:, 2] - owner.size[2]
    pos = owner.pos + owner.world(places.at[:, 2].add(-dist / 2))
    return points(jnp.where(is_there, dist, APART), pos, owner.axis)
