"""A geom's contacts with one prism of a heightfield.

MuJoCo collides each prism as a solid of its own. A contact with one of its cut walls, or with a
seam that the next triangle covers, it then moves onto the top or drops. The rules and their
thresholds are those of MuJoCo 4.2.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxenv.physics.mjx.convex import outward
from jaxenv.physics.mjx.geometry import (
    APART,
    chosen,
    direction_and_length,
    dot,
    is_most,
    quotient,
    unit,
)
from jaxenv.physics.mjx.lying import box_lying, capsule_lying
from jaxenv.physics.mjx.prisms import Hit, Prism, Solid, nearest

_PARALLEL = 0.99999  # the cosine from which two normals count as one
_SLACK = 1e-5  # in m, and in sines
_STEEP = 1e-3  # the cosine to the top's normal under which a contact is with a wall
_MOST_DEEPENING = 7  # how much deeper the geom may be under the top's plane than in the prism


class Touch(NamedTuple):
    dist: jax.Array
    pos: jax.Array
    normal: jax.Array
    is_spare: jax.Array  # dropped, unless the geom then has no contact with the field at all


def touches(prism: Prism, solid: Solid, margin: jax.Array) -> Touch:
    """Rows: one for a sphere, two for a capsule and four for a box."""
    # Each of the two grows by half of the margin.
    grown, skin = solid._replace(radius=solid.radius + margin / 2), margin / 2
    raw, is_on = nearest(prism, grown)
    raw = raw._replace(dist=raw.dist - skin)
    is_hidden, is_flat = _hidden(prism, raw.normal, is_on)
    moved = _onto_top(prism, grown, skin, raw, is_flat)
    is_spare = is_hidden & (moved.dist >= 0)
    hit = jax.tree.map(lambda x, y: jnp.where(is_hidden & ~is_spare, x, y), moved, raw)
    if len(solid.halves) == 3:
        lying = box_lying(prism, grown, hit, is_on & ~is_hidden)
    elif len(solid.halves):
        lying = capsule_lying(prism, grown, hit)
    else:
        lying = Hit(jnp.full(1, APART), hit.point, hit.normal)
    lying = lying._replace(dist=lying.dist - skin)
    single = hit._replace(dist=jnp.full_like(lying.dist, APART).at[0].set(hit.dist))
    is_lying = ~is_spare & (lying.dist <= 0).any()
    hit = jax.tree.map(lambda x, y: jnp.where(is_lying, x, y), lying, single)
    dist = jnp.where(raw.dist < 0, hit.dist + margin, APART)
    pos = hit.point - hit.normal * hit.dist[:, None] / 2
    return Touch(dist, pos, jnp.broadcast_to(hit.normal, pos.shape), jnp.full(len(dist), is_spare))


def _hidden(prism: Prism, normal: jax.Array, is_on: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether the next triangle covers a contact, and whether it is then not to be replaced."""
    up, ways = prism.up, outward(prism.corners, prism.up)
    ups = unit(jnp.cross(prism.beyond - prism.corners, prism.edges))
    leans = is_on & (dot(ways, normal) > _SLACK)
    is_wall = (dot(normal, up) <= _STEEP) | (normal[2] == 0)
    is_ridge = dot(ways, ups) > _SLACK
    is_past = dot(outward(prism.corners, ups), normal) > _SLACK
    is_covered = prism.is_inner & jnp.where(is_wall, is_on, leans & (~is_ridge | is_past))
    is_square = (~prism.is_inner & (dot(prism.walls, normal) >= _PARALLEL)).any()
    is_hidden = (dot(normal, up) < _PARALLEL) & ~is_square & (is_covered.any() | ~leans.any())
    is_level = is_covered & ~is_wall & ~is_ridge & (dot(ups, up) > _PARALLEL)
    is_outside = is_on & ~prism.is_inner & (dot(prism.walls, normal) > _STEEP)
    return is_hidden, (is_level | is_outside).any()


def _onto_top(prism: Prism, solid: Solid, skin: jax.Array, raw: Hit, is_flat: jax.Array) -> Hit:
    """The first of four points of the solid that will do, or else a distance that is positive."""
    corners, up, slack = prism.corners, prism.up, 2 * skin + _SLACK
    ways, middle = outward(corners, up), corners.mean(axis=0)

    def height(point: jax.Array) -> jax.Array:
        return dot(point - corners[0], up) - skin

    def is_over(point: jax.Array) -> jax.Array:
        return (dot(point - corners, ways) <= _SLACK).all()

    lowest, most = solid.furthest(-up), slack - _MOST_DEEPENING * raw.dist
    is_under = height(solid.furthest(up)) < -_SLACK
    is_lowest = is_over(lowest) & (dot(lowest - raw.point, raw.normal) + raw.dist <= slack)
    is_shallow = ~is_flat & ~is_under & (-height(lowest) <= most)
    is_own = is_shallow & is_over(raw.point) & (dot(raw.point, up) <= slack)

    # Where the solid spans the triangle's middle, about how low it is there.
    toward, way = direction_and_length(middle - lowest - dot(middle - lowest, up) * up)
    slope = solid.furthest(unit(toward / 4 - up)) - lowest
    between = lowest + slope * jnp.minimum(quotient(way, dot(slope, toward), 1), 1)
    is_middle = is_shallow & ~is_over(raw.point) & (way <= dot(slope, toward) + _SLACK)
    is_middle &= (dot(between, up) <= slack) & (-height(between) <= most)
    is_sunk = (
        (height(jnp.zeros(3)) <= skin + _SLACK) & is_over(jnp.zeros(3)) & (is_under | ~is_flat)
    )

    places = jnp.stack([lowest, raw.point, middle + up * (height(between) + skin), lowest])
    will_do = jnp.stack([is_lowest & ~is_under, is_own, is_middle, is_sunk]) & (height(places) < 0)
    point = chosen(is_most(will_do), places)
    return Hit(jnp.where(will_do.any(), height(point), APART), point, up)
