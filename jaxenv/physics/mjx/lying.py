"""The several contacts of a capsule or a box that lies nearly flat on a heightfield's prism.

Where it does not, their distances are all positive.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.convex import ACROSS, ALIGNED, edge_on_face, outward, widest_four
from jaxenv.physics.mjx.geometry import (
    APART,
    chosen,
    dot,
    is_most,
    sign,
    unit,
)
from jaxenv.physics.mjx.prisms import Hit, Prism, Solid

_ROUND = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)], np.float32)


def capsule_lying(prism: Prism, solid: Solid, hit: Hit) -> Hit:
    """One that lies nearly flat touches at each end of its stretch over the top."""
    up, (half,) = prism.up, solid.halves
    heights, places = edge_on_face(jnp.stack([-half, half]) - solid.radius * up, prism.corners, up)
    is_flat = (dot(hit.normal, up) > ALIGNED) & (jnp.abs(dot(unit(half), up)) < ACROSS)
    return Hit(jnp.where(is_flat, heights, APART), places, up)


def box_lying(prism: Prism, solid: Solid, hit: Hit, is_on: jax.Array) -> Hit:
    """Four rows, if its face lies on the top or on an edge of that, or its edge on the top."""
    corners, up, halves, axes = prism.corners, prism.up, solid.halves, unit(solid.halves)

    def face_toward(way: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Its corners, anticlockwise seen from within, and its inward normal."""
        is_axis = is_most(jnp.abs(dot(axes, way)))
        u, v, w = (chosen(jnp.roll(is_axis, x), halves) for x in (1, 2, 0))
        side = sign(dot(w, way))
        v *= sign(dot(jnp.cross(u, v), w)) * side
        return jnp.dot(_ROUND, jnp.stack([u, v])) - side * w, side * unit(w)

    def padded(heights: jax.Array, places: jax.Array, normal: jax.Array) -> Hit:
        point = jnp.pad(places, ((0, 2), (0, 0))) - solid.radius * normal
        return Hit(jnp.append(heights - solid.radius, jnp.full(2, APART)), point, normal)

    face, inward = face_toward(up)
    spans = jnp.stack([face, jnp.roll(face, -1, axis=0)], axis=1)
    heights, places = jax.vmap(edge_on_face, (0, None, None))(spans, corners, up)
    # A corner of its own is the next edge's first point.
    is_cut = ~(dot(spans[:, 1, None] - corners, outward(corners, up)) <= 0).all(axis=1)
    heights = heights.at[:, 1].set(jnp.where(is_cut, heights[:, 1], APART))
    rises = dot(face[0] - corners, inward) / dot(up, inward)
    over = corners + rises[:, None] * up
    is_covered = (dot(over[:, None] - face, outward(face, inward)) < 0).all(axis=1)
    heights = jnp.append(heights, jnp.where(is_covered, rises, APART))
    places = jnp.vstack([places.reshape(-1, 3), over])
    is_kept = widest_four(places, heights <= 2 * solid.radius, inward)
    rows = is_kept & (jnp.cumsum(is_kept) == np.arange(1, 5)[:, None])
    heights, places = dot(rows, heights), dot(rows[:, None], places.T)
    dist = heights * dot(up, inward) - solid.radius
    point = places - heights[:, None] * up + dist[:, None] * inward
    on_top = Hit(jnp.where(rows.any(axis=1), dist, APART), point, inward)
    is_face = (dot(up, inward) > ALIGNED) & (dot(hit.normal, up) > ACROSS)

    slopes = jnp.abs(dot(axes, up))
    half = chosen(is_most(slopes < ACROSS), halves)
    start = solid._replace(radius=jnp.zeros(())).furthest(-hit.normal)
    ends = jnp.stack([start, start + 2 * sign(dot(half, hit.normal)) * half])
    box_edge = padded(*edge_on_face(ends, corners, up), up)
    is_box_edge = (dot(hit.normal, up) > ALIGNED) & (slopes < ACROSS).any()

    face, inward = face_toward(hit.normal)
    fits = is_on & (jnp.abs(dot(unit(prism.edges), inward)) < ACROSS)
    ends = chosen(is_most(fits), jnp.stack([corners, corners + prism.edges], axis=1))
    heights, places = edge_on_face(ends, face[::-1], -inward)
    own_edge = padded(heights, places + heights[:, None] * inward, inward)
    is_own_edge = (dot(hit.normal, inward) > ALIGNED) & fits.any()

    found = jax.tree.map(
        lambda *x: jnp.select([is_face, is_own_edge], x[:2], x[2]), on_top, own_edge, box_edge
    )
    return found._replace(dist=jnp.where(is_face | is_own_edge | is_box_edge, found.dist, APART))
