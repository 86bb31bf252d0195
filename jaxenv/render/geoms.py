"""The shapes to draw: a model's visible geoms, and a task's markers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxenv._util.checks import check_name
from jaxenv._util.quaternions import to_matrix
from jaxenv.core.marker import Marker
from jaxenv.physics.names import part_names
from jaxenv.physics.poses import Poses
from jaxenv.physics.rays.shapes import SHAPES

_Type = mujoco.mjtGeom
PLANE, HEIGHTFIELD = _Type.mjGEOM_PLANE.value, _Type.mjGEOM_HFIELD.value
_UNSET_RGBA = (0.5, 0.5, 0.5, 1)  # MuJoCo's default, which leaves the colour to the material
_FIRST_HIDDEN_GROUP = 3
_ARROW_RADIUS = 0.007
_ARROW_HEAD = 0.07


class Geoms(struct.PyTreeNode):
    """n shapes in the world: `pos` (n, 3), `mat` (n, 3, 3), `size` (n, 3) and `rgb` (n, 3).

    `types` are MuJoCo's geom types, and `ids` the model's geom ids; markers' ids follow those.
    """

    pos: jax.Array
    mat: jax.Array
    size: jax.Array
    rgb: jax.Array
    types: tuple[int, ...] = struct.field(pytree_node=False)
    ids: tuple[int, ...] = struct.field(pytree_node=False)


def colours(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom, 4) each geom's RGBA: its own if it has one, or else its material's."""
    rgba = model.geom_rgba.copy()
    inherits = (model.geom_matid >= 0) & (rgba == _UNSET_RGBA).all(axis=1)
    rgba[inherits] = model.mat_rgba[model.geom_matid[inherits]]
    return rgba


def visible_ids(model: mujoco.MjModel) -> np.ndarray:
    """The geoms that MuJoCo's viewer shows by default."""
    return np.flatnonzero((model.geom_group < _FIRST_HIDDEN_GROUP) & (colours(model)[:, 3] > 0))


def has_meshes(model: mujoco.MjModel) -> bool:
    types = set(model.geom_type[visible_ids(model)].tolist())
    return bool(model.nflex or model.nskin) or not types <= {*SHAPES, HEIGHTFIELD}


def has_textures(model: mujoco.MjModel) -> bool:
    materials = model.geom_matid[visible_ids(model)]
    return bool((model.mat_texid[materials[materials >= 0]] >= 0).any())


def scene_geoms(model: mujoco.MjModel, poses: Poses, markers: Sequence[Marker]) -> Geoms:
    ids, extra = visible_ids(model), marker_geoms(model, poses, markers)
    return Geoms(
        pos=jnp.concatenate([poses.geom_xpos[ids], extra.pos]),
        mat=jnp.concatenate([poses.geom_xmat[ids].reshape(-1, 3, 3), extra.mat]),
        size=jnp.concatenate([model.geom_size[ids], extra.size]),
        rgb=jnp.concatenate([colours(model)[ids, :3], extra.rgb]),
        types=(*model.geom_type[ids].tolist(), *extra.types),
        ids=(*ids.tolist(), *extra.ids),
    )


def marker_geoms(model: mujoco.MjModel, poses: Poses, markers: Sequence[Marker]) -> Geoms:
    bodies, rows, ids = part_names(model, "body"), [], []
    for index, marker in enumerate(markers):
        check_name("body", marker.body, bodies)
        body = bodies[marker.body]
        origin, turn = poses.xpos[body], poses.xmat[body].reshape(3, 3)
        for kind, pos, mat, size in _pieces(marker):
            rows.append((kind.value, origin + turn @ pos, turn @ mat, size, marker.rgb))
            ids.append(model.ngeom + index)

    def column(index: int, *shape: int) -> jax.Array:
        return jnp.array([row[index] for row in rows], float).reshape(len(rows), *shape)

    types = tuple(row[0] for row in rows)
    return Geoms(column(1, 3), column(2, 3, 3), column(3, 3), column(4, 3), types, tuple(ids))


def _pieces(marker: Marker) -> list[tuple[Any, ...]]:
    """The type, position, rotation and size of each primitive that a marker is made of."""
    if marker.shape != "arrow":
        kind = _Type.mjGEOM_SPHERE if marker.shape == "sphere" else _Type.mjGEOM_BOX
        mat = to_matrix(marker.quat / jnp.linalg.norm(marker.quat))
        return [(kind, marker.pos, mat, marker.size)]

    length = jnp.linalg.norm(marker.size)
    # Columns: across, above and along the arrow.
    frame = frame_along(jnp.where(length > 0, marker.size, 1.0))
    head = jnp.minimum(_ARROW_HEAD, length / 2.5)
    radius = jnp.minimum(_ARROW_RADIUS, length / 10)
    pieces = []
    for angle, reach in ((0.0, length), (0.55, head), (-0.55, head)):
        cos, sin = np.cos(angle), np.sin(angle)
        mat = frame @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
        centre = marker.pos + marker.size - mat[:, 2] * reach / 2
        pieces.append((_Type.mjGEOM_CAPSULE, centre, mat, jnp.array([radius, reach / 2, 0])))
    return pieces


def frame_along(z: jax.Array) -> jax.Array:
    """(3, 3) a rotation whose z axis follows `z` and whose x axis is level."""
    z = z / jnp.linalg.norm(z)
    x = jnp.where(jnp.abs(z[:2]).max() > 1e-6, jnp.array([-z[1], z[0], 0]), jnp.array([0, -1, 0]))
    x = x / jnp.linalg.norm(x)
    return jnp.stack([x, jnp.cross(z, x), z], axis=1)
