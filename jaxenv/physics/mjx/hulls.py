"""Planes and spheres on convex meshes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.convex import outward
from jaxenv.physics.mjx.geometry import APART, Geom, Points, direction_and_length, dot, table
from jaxenv.physics.mjx.loops import Loops, row
from jaxenv.physics.mjx.primitives import off_surface, on_plane


class Hull:
    """The colliders of one mesh."""

    def __init__(self, model: mujoco.MjModel, mesh: int, loops: Loops) -> None:
        faces = model.mesh_polyadr[mesh] + np.arange(model.mesh_polynum[mesh])
        spans = zip(model.mesh_polyvertadr[faces], model.mesh_polyvertnum[faces], strict=True)
        self._faces = [model.mesh_polyvert[start : start + count] for start, count in spans]
        self._normals, self._loops = model.mesh_polynormal[faces], loops
        self._vertices = model.mesh_vert[model.mesh_vertadr[mesh] :].astype(float)

    def plane(self, plane: Geom, mesh: Geom, margin: jax.Array) -> Points:
        """The lowest corner, and up to three more of the flattest face that has it."""
        up, (corners, normals, others) = mesh.local(plane.axis), table(self._around)
        lowest = self._loops.least(lambda corner: dot(corner, up), corners)
        face = dot(row(normals, lowest), up).argmin()
        ids = row(others.reshape(-1, 3), lowest * others.shape[1] + face)
        places = mesh.world(jnp.vstack([row(corners, lowest), corners.at[ids].get(mode="clip")]))
        found = on_plane(plane, mesh.pos + places)
        is_there = jnp.append(True, (ids >= 0) & (dot(places[1:], plane.axis) <= 0))
        return found._replace(dist=jnp.where(is_there, found.dist, APART))

    def sphere(self, sphere: Geom, mesh: Geom, margin: jax.Array) -> Points:
        def rank(corners: jax.Array) -> jax.Array:
            gap, _ = _nearest(corners, centre)
            return jnp.where(gap > 0, -1 / jnp.maximum(gap, 1e-12), -gap)  # faces in sight first

        centre, triangles = mesh.local(sphere.pos - mesh.pos), table(self._triangles)
        gap, away = _nearest(row(triangles, self._loops.least(rank, triangles)), centre)
        return off_surface(sphere, -mesh.world(away), gap)

    @functools.cached_property
    def _triangles(self) -> np.ndarray:
        fans = [x[[0, i, i + 1]] for x in self._faces for i in range(1, len(x) - 1)]
        corners = self._vertices[np.array(fans)]
        return corners[np.cross(*np.diff(corners, axis=1).swapaxes(0, 1)).any(axis=1)]

    @functools.cached_property
    def _around(self) -> tuple[np.ndarray, ...]:
        """The corners (n, 3); and for the k faces at each, their normals and 3 other corners."""
        used = np.unique(np.concatenate(self._faces))
        around: list[list[Any]] = [[] for _ in used]
        for face, normal in zip(self._faces, self._normals, strict=True):
            ids = np.searchsorted(used, face)
            for i, corner in enumerate(ids):
                others = np.roll(ids, -i)[_wide_quad(np.roll(self._vertices[face], -i, axis=0))]
                around[corner].append((normal, [*others, -1][:3]))
        most = max(map(len, around))
        padded = [x + x[:1] * (most - len(x)) for x in around]
        return self._vertices[used], *(
            np.array([[y[i] for y in x] for x in padded]) for i in (0, 1)
        )


def _wide_quad(corners: np.ndarray) -> list[int]:
    """Three corners to go with the first, each moved on for as long as that gains area."""
    ids = list(range(1, min(len(corners), 4)))

    def area(ids: list[int]) -> float:
        first, second, third = corners[np.array(ids) % len(corners)]
        return float(np.linalg.norm(np.cross(corners[0] - second, first - third)))

    def move(which: int) -> bool:
        moved = [x + (i == which) for i, x in enumerate(ids)]
        if gains := area(moved) > area(ids):
            ids[:] = moved
        return gains

    while len(corners) > 4 and move(2):
        for which in (1, 0):
            while move(which):
                pass
    return [x % len(corners) for x in ids]


def _nearest(corners: jax.Array, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How far a point is from a triangle, or if behind it from its plane; and the direction."""
    edges, corners = jnp.roll(corners, -1, axis=0) - corners, corners - point
    up, _ = direction_and_length(jnp.cross(edges[0], edges[1]))
    height = -dot(corners[0], up)
    is_on_face = (height <= 0) | (dot(corners, outward(corners, up)) > 0).all()
    places = corners + jnp.clip(-dot(corners, edges) / dot(edges, edges), 0, 1)[:, None] * edges
    toward, distance = direction_and_length(places[dot(places, places).argmin()])
    return jnp.where(is_on_face, height, distance), jnp.where(is_on_face, up, -toward)
