"""Where rays meet meshes, through a bounding volume hierarchy for each.

A hierarchy is a full binary tree in heap order, so a ray needs no stack: the bits of one integer
say at which levels a sibling is still to be searched. Coordinates are 16-bit, across a mesh's box.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.rays.shapes import Vec, along, dot, nonzero, overlap, slab

STEPS = 65535
UV_STEPS = 2048  # in one repeat of a texture; 16 bits span 32 repeats
_CREASE = 0.85  # the cosine between a vertex's normal and a face's, below which the edge is sharp
_SEAM = 1e-5  # by this share triangles overlap, lest a ray slip between them


class Meshes(NamedTuple):
    """All of a model's meshes, as columns of int32."""

    halves: np.ndarray  # (nmesh, 3) of each one's box about its origin, in m
    places: (
        np.ndarray
    )  # (nmesh, 4) its first node and triangle, its leaves, and those that hold two
    bounds: list[np.ndarray]  # 3 x (nodes,) the least and the greatest along an axis
    corners: list[np.ndarray]  # 5 x (triangles,) nine coordinates, two to a column
    normals: list[np.ndarray]  # 3 x (triangles,) each corner's, with 10 bits an axis
    uvs: list[np.ndarray]  # 3 x (triangles,) each corner's texture coordinates

    def hit(
        self,
        origin: Vec,
        direction: Vec,
        half: Vec,
        place: Vec,
        limit: Any,
        is_shadow: bool = False,
    ) -> tuple[Any, ...]:
        """The distance to the first triangle nearer than `limit` or inf, its index and weights.

        A camera in a mesh's box looks out through the backs of its triangles, as from a housing.
        """
        first_node, first, leaves, pairs = (x.astype(jnp.int32) for x in place)
        start, leaving = overlap(
            *(slab(origin[i], direction[i], -half[i], half[i]) for i in range(3))
        )
        is_crossing = (start < limit) & (leaving > 0)
        is_two_sided = is_shadow | (start > 0)
        # From the box's face, which keeps the digits that the way there would take.
        start = jnp.where(is_crossing, jnp.maximum(start - 0.01 * half[0], 0), 0)
        scales = [STEPS / 2 / x for x in half]
        origin = [
            x * s + STEPS / 2 for x, s in zip(along(origin, direction, start), scales, strict=True)
        ]
        direction = [x * s for x, s in zip(direction, scales, strict=True)]
        inverse = [1 / nonzero(x) for x in direction]

        def entry(node: jax.Array, nearest: jax.Array) -> jax.Array:
            near, far = jnp.zeros_like(nearest), nearest
            for column, o, inv in zip(self.bounds, origin, inverse, strict=True):
                low, high = _halves(at(column, first_node + node))
                low, high = (low - 1 - o) * inv, (high + 1 - o) * inv
                near, far = (
                    jnp.maximum(near, jnp.minimum(low, high)),
                    jnp.minimum(far, jnp.maximum(low, high)),
                )
            return jnp.where(near <= far, near, jnp.inf)

        def is_inner(node: jax.Array) -> jax.Array:
            return (node > 0) & (node < leaves)

        def descend(nearest: jax.Array, carry: Any) -> Any:
            node, trail = carry
            left, right = (entry(2 * node + side, nearest) for side in (0, 1))
            has_both = jnp.maximum(left, right) < jnp.inf
            below = 2 * node + (right < left), 2 * trail + has_both
            moved = _either(jnp.minimum(left, right) < jnp.inf, below, _next(node, trail))
            return _either(is_inner(node), moved, carry)

        def search(carry: Any) -> Any:
            node, trail, found = carry
            node, trail = jax.lax.while_loop(
                lambda x: is_inner(x[0]).any(), functools.partial(descend, found[0]), (node, trail)
            )
            leaf = jnp.maximum(node - leaves, 0)
            for index in (leaf + jnp.minimum(leaf, pairs), leaf + jnp.minimum(leaf + 1, pairs)):
                distance, u, v = self._triangle(first + index, origin, direction, is_two_sided)
                is_nearer = (node > 0) & (distance > 0) & (distance < found[0])
                found = _either(is_nearer, (distance, first + index, u, v), found)
            trail = jnp.where(found[1] < 0, trail, 0) if is_shadow else trail  # any will do
            return *_next(node, trail), found

        root = is_crossing.astype(jnp.int32)
        none = (limit - start, jnp.full_like(root, -1), *[jnp.zeros_like(start)] * 2)
        _, _, (distance, index, *weights) = jax.lax.while_loop(
            lambda x: (x[0] > 0).any(), search, (root, jnp.zeros_like(root), none)
        )
        return jnp.where(index < 0, jnp.inf, start + distance), jnp.maximum(index, 0), *weights

    def normal(self, index: jax.Array, u: jax.Array, v: jax.Array) -> Vec:
        corners = [unpacked(at(column, index)) for column in self.normals]
        return [dot(axis, (1 - u - v, u, v)) for axis in zip(*corners, strict=True)]

    def uv(self, index: jax.Array, u: jax.Array, v: jax.Array) -> Vec:
        corners = [_halves(at(column, index)) for column in self.uvs]
        return [dot(axis, (1 - u - v, u, v)) / UV_STEPS for axis in zip(*corners, strict=True)]

    def _triangle(self, index: jax.Array, origin: Vec, direction: Vec, is_two_sided: Any) -> Any:
        """By Möller and Trumbore's method."""
        values = [x for column in self.corners for x in _halves(at(column, index))]
        first, second, offset = (
            [x - a for x, a in zip(point, values[:3], strict=True)]
            for point in (values[3:6], values[6:9], origin)
        )
        p, q = _cross(direction, second), _cross(offset, first)
        inverse = 1 / nonzero(dot(first, p))
        u, v = dot(offset, p) * inverse, dot(direction, q) * inverse
        is_inside = (jnp.minimum(u, v) >= -_SEAM) & (u + v <= 1 + _SEAM)
        is_inside &= is_two_sided | (inverse > 0)
        return jnp.where(is_inside, dot(second, q) * inverse, jnp.inf), u, v


@functools.lru_cache(maxsize=4)
def meshes_of(model: mujoco.MjModel, wanted: tuple[int, ...]) -> Meshes:
    """With the triangles of the `wanted` meshes alone."""
    halves, places = np.ones((model.nmesh, 3), np.float32), np.zeros((model.nmesh, 4), np.float32)
    parts, nodes, triangles = [], 0, 0
    for mesh in wanted:
        faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
        points = model.mesh_vert[model.mesh_vertadr[mesh] + model.mesh_face[faces]]
        halves[mesh] = np.maximum(np.abs(points).max(axis=(0, 1)), 1e-6) * 1.001
        corners = np.round((points / halves[mesh] + 1) * (STEPS / 2)).astype(np.int32)
        order, bounds = _hierarchy(corners, halves[mesh])
        normals = model.mesh_normal[model.mesh_normaladr[mesh] + model.mesh_facenormal[faces]]
        flat = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])[:, None]
        flat /= np.linalg.norm(flat, axis=-1, keepdims=True) + 1e-30
        normals = np.where(np.sum(normals * flat, -1, keepdims=True) > _CREASE, normals, flat)
        uvs = np.zeros((len(points), 3, 2))
        if model.mesh_texcoordadr[mesh] >= 0:
            uvs = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + model.mesh_facetexcoord[faces]]
            uvs = np.clip(uvs - np.floor(uvs.min(axis=1, keepdims=True)), 0, STEPS / UV_STEPS)
        rows = (
            _paired(np.pad(corners.reshape(-1, 9), [(0, 0), (0, 1)]).reshape(-1, 5, 2)),
            np.asarray(packed(list(np.moveaxis(normals, -1, 0)), np)),
            _paired(np.round(UV_STEPS * uvs).astype(np.int32)),
        )
        parts.append((_paired(bounds), *(x[order] for x in rows)))
        leaves = len(bounds) // 2
        places[mesh] = nodes, triangles, leaves, len(order) - leaves
        nodes, triangles = nodes + len(bounds), triangles + len(order)
    if max(nodes, triangles) >= 1 << 24:
        raise ValueError("The ray caster takes up to 8M triangles. Decimate the meshes.")
    columns = (
        [np.ascontiguousarray(x) for x in np.vstack(kind).T] for kind in zip(*parts, strict=True)
    )
    return Meshes(halves, places, *columns)


def at(column: Any, index: jax.Array) -> jax.Array:
    return jnp.take(column, index, mode="clip")


def packed(normal: Vec, xp: Any = jnp) -> Any:
    """A unit vector as an integer, with 10 bits an axis."""
    x, y, z = (xp.asarray((value + 1) * 511 + 0.5).astype(xp.int32) for value in normal)
    return x | y << 10 | z << 20


def unpacked(normal: jax.Array) -> Vec:
    return [jnp.float32(normal >> shift & 1023) * (1 / 511) - 1 for shift in (0, 10, 20)]


def _hierarchy(corners: np.ndarray, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The triangles' order, and the nodes' bounds (nodes, 3, 2). Node 1 is the root."""
    count, depth = len(corners), max(0, (len(corners) - 1).bit_length() - 1)
    leaves = np.arange(1 << depth)
    starts = leaves + np.minimum(leaves, count - len(leaves))  # the first ones hold two triangles
    order, boxes = np.arange(count), np.stack([corners.min(axis=1), corners.max(axis=1)], axis=-1)
    centres = boxes.sum(axis=-1, dtype=np.int64)
    for level in range(depth):
        firsts, placed = starts[:: len(leaves) >> level], centres[order]
        spans = np.maximum.reduceat(placed, firsts) - np.minimum.reduceat(placed, firsts)
        owners = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=count))
        keys = placed[np.arange(count), (spans * halves).argmax(axis=1)[owners]]
        order = order[np.argsort(owners << 20 | keys)]
    levels = [_joined(boxes[order], starts)]
    while len(levels[0]) > 1:
        levels.insert(0, _joined(levels[0], np.arange(0, len(levels[0]), 2)))
    return order, np.vstack([levels[0], *levels])


def _joined(boxes: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    low, high = np.moveaxis(boxes, -1, 0)
    return np.stack([np.minimum.reduceat(low, firsts), np.maximum.reduceat(high, firsts)], axis=-1)


def _next(node: jax.Array, trail: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The deepest sibling that is still to be searched, or node 0 when there is none."""
    lowest = jnp.float32(jnp.maximum(trail & -trail, 1))
    levels = (jax.lax.bitcast_convert_type(lowest, jnp.int32) >> 23) - 127
    return jnp.where(trail > 0, node >> levels ^ 1, 0), jnp.maximum((trail >> levels) - 1, 0)


def _either(condition: jax.Array, first: Any, second: Any) -> Any:
    return tuple(jnp.where(condition, x, y) for x, y in zip(first, second, strict=True))


def _paired(values: np.ndarray) -> np.ndarray:
    return (values[..., 0] | values[..., 1] << 16).astype(np.int32)


def _halves(word: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.float32(word & STEPS), jnp.float32(word >> 16 & STEPS)


def _cross(a: Vec, b: Vec) -> Vec:
    return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
