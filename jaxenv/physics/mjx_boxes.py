"""Boxes against boxes, in place of MJX's own routine.

MJX's counts a corner's one contact four times, which makes it four times as stiff. It also measures
from either box's face as chance has it, and from a tilted face the contact comes out too deep.
"""

import contextlib
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx_import import APART, collision_convex, collision_driver, mjx, mjx_math

_CONTACTS = 4  # as many as MJX has made room for
_SAME_PLACE = 1e-5  # m
_PARALLEL = 1e-3  # the sine below which two edges span no axis
_ALIGNED = 0.99  # the cosine from which an axis counts as a face's


def exact_boxes() -> contextlib.AbstractContextManager[Any]:
    """A context for tracing, which leaves MJX as it was for other code."""
    pair = mjx.GeomType.BOX, mjx.GeomType.BOX
    return mock.patch.dict(collision_driver._COLLISION_FUNC, {pair: _collide})


@collision_convex.collider(ncon=_CONTACTS)
def _collide(first: Any, second: Any) -> tuple[jax.Array, ...]:
    origin = first.pos  # far from the world's, 32 bits would blur a contact's depth
    first, second = (box.replace(pos=box.pos - origin) for box in (first, second))
    normal, depth = _least_overlap(first, second)
    gap, place, is_used = _on_face(first, second, normal)
    # Two edges that cross touch at one point.
    edges = *_edge_toward(first, normal), *_edge_toward(second, -normal)
    crossing = sum(mjx_math.closest_segment_to_segment_points(*edges)) / 2
    gap = jnp.where(is_used.any(), jnp.maximum(gap, -depth), -depth)
    place = jnp.where(is_used.any(), place, crossing)
    is_used = jnp.where(is_used.any(), is_used, np.arange(_CONTACTS) == 0) & (depth > 0)
    frames = jnp.tile(mjx_math.make_frame(normal), (_CONTACTS, 1, 1))
    return jnp.where(is_used, gap, APART), origin + place, frames


def _least_overlap(first: Any, second: Any) -> tuple[jax.Array, jax.Array]:
    """The separating axis, from the first box to the second, and their overlap along it."""
    crossed = jnp.cross(first.mat.T[:, None], second.mat.T).reshape(9, 3)
    axes = jnp.vstack([first.mat.T, second.mat.T, crossed])
    axes, lengths = jax.vmap(mjx_math.normalize_with_norm)(axes)
    apart = axes @ (second.pos - first.pos)
    reach = sum(jnp.abs(axes @ box.mat) @ box.size for box in (first, second))
    overlaps = jnp.where(lengths > _PARALLEL, reach - jnp.abs(apart), jnp.inf)
    best = overlaps.argmin()
    return jnp.where(apart[best] < 0, -axes[best], axes[best]), overlaps[best]


def _on_face(first: Any, second: Any, normal: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Gaps (4,), places (4, 3) and which are used: none, unless a face lies flat to the contact."""
    faces = [_face_toward(first, normal), _face_toward(second, -normal)]
    alignments = jnp.abs(jnp.array([outward @ normal for _, outward in faces]))
    (flat, outward), (other, other_outward) = jax.tree.map(
        lambda x, y: jnp.where(alignments[0] >= alignments[1], x, y), faces, faces[::-1]
    )
    gap, place, _ = collision_convex._create_contact_manifold(
        flat, other, outward, other_outward, normal
    )
    is_same = (jnp.abs(place[:, None] - place) < _SAME_PLACE).all(axis=-1) & (gap < APART)
    is_used = (gap < APART) & ~jnp.tril(is_same, -1).any(axis=1) & (alignments.max() > _ALIGNED)
    return gap, place + outward * gap[:, None] / 2, is_used


def _face_toward(box: Any, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its corners (4, 3), and its outward normal."""
    index = (box.face_normal @ (direction @ box.mat)).argmax()
    return box.pos + box.face[index] @ box.mat.T, box.mat @ jnp.asarray(box.face_normal)[index]


def _edge_toward(box: Any, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its two ends."""
    local = direction @ box.mat
    corner = jnp.where(local < 0, -box.size, box.size)
    across = jnp.where(np.arange(3) == jnp.abs(local).argmin(), -corner, corner)
    return box.pos + box.mat @ corner, box.pos + box.mat @ across
