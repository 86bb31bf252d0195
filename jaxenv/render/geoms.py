"""The shapes to draw: a model's visible geoms, and a task's markers."""

from collections.abc import Sequence
from itertools import compress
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
MESH = _Type.mjGEOM_MESH.value
_UNSET_RGBA = (0.5, 0.5, 0.5, 1)  # MuJoCo's default, which leaves the colour to the material
_FIRST_HIDDEN_GROUP = 3
_ARROW_RADIUS = 0.007
_ARROW_HEAD = 0.07


class Geoms(struct.PyTreeNode):
    """n shapes in the world: `pos` (n, 3), `mat` (n, 3, 3), `size` (n, 3) and `rgb` (n, 3).

    `types` are MuJoCo's geom types, and `ids` the model's geom ids; markers' ids follow those.
    `assets` are the ids of meshes and heightfields.
    """

    pos: jax.Array
    mat: jax.Array
    size: jax.Array
    rgb: jax.Array
    types: tuple[int, ...] = struct.field(pytree_node=False)
    ids: tuple[int, ...] = struct.field(pytree_node=False)
    assets: tuple[int, ...] = struct.field(pytree_node=False)
    opacities: tuple[float, ...] = struct.field(pytree_node=False)

    def __add__(self, other: "Geoms") -> "Geoms":
        pairs = ((getattr(self, x), getattr(other, x)) for x in Geoms.__dataclass_fields__)
        joined: Any = (x + y if isinstance(x, tuple) else jnp.concatenate([x, y]) for x, y in pairs)
        return Geoms(*joined)

    def __getitem__(self, mask: np.ndarray) -> "Geoms":
        columns = (getattr(self, name) for name in Geoms.__dataclass_fields__)
        kept: Any = (tuple(compress(x, mask)) if isinstance(x, tuple) else x[mask] for x in columns)
        return Geoms(*kept)


def colours(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom, 4) each geom's RGBA: its own if it has one, or else its material's."""
    rgba = model.geom_rgba.copy()
    inherits = (model.geom_matid >= 0) & (rgba == _UNSET_RGBA).all(axis=1)
    rgba[inherits] = model.mat_rgba[model.geom_matid[inherits]]
    return rgba


def visible_ids(model: mujoco.MjModel) -> np.ndarray:
    """The geoms that MuJoCo's viewer shows by default."""
    return np.flatnonzero((model.geom_group < _FIRST_HIDDEN_GROUP) & (colours(model)[:, 3] > 0))


def drawn_ids(model: mujoco.MjModel) -> np.ndarray:
    """Those, with each mesh once: many files give it twice, to be seen and to collide."""
    shape = np.where(model.geom_type == MESH, model.geom_dataid, -1 - np.arange(model.ngeom))
    traits = np.c_[shape, model.geom_bodyid, model.geom_pos, model.geom_quat, colours(model)[:, 3]]
    ids = visible_ids(model)
    return np.sort(ids[np.unique(traits[ids], axis=0, return_index=True)[1]])


def is_pale(model: mujoco.MjModel) -> bool:
    """Whether what moves is white or light grey, for the most part."""
    ids = visible_ids(model)
    ids = ids[model.body_weldid[model.geom_bodyid[ids]] > 0]
    areas = np.sort(model.geom_aabb[ids, 3:])[:, 1:].prod(axis=1)
    return bool(areas @ (colours(model)[ids, :3].min(axis=1) - 0.45) > 0)


def has_surfaces(model: mujoco.MjModel) -> bool:
    """Whether it shows what the ray caster cannot draw: flexes, skins or distance fields."""
    types = set(model.geom_type[visible_ids(model)].tolist())
    return bool(model.nflex or model.nskin) or not types <= {*SHAPES, HEIGHTFIELD, MESH}


def model_geoms(model: mujoco.MjModel, poses: Poses) -> Geoms:
    ids, rgba = drawn_ids(model), colours(model)
    places = poses.geom_xpos[ids], poses.geom_xmat[ids].reshape(-1, 3, 3)
    static = model.geom_type[ids], ids, model.geom_dataid[ids], rgba[ids, 3]
    arrays: Any = map(jnp.asarray, (*places, model.geom_size[ids], rgba[ids, :3]))
    return Geoms(*arrays, *(tuple(x.tolist()) for x in static))


def marker_geoms(model: mujoco.MjModel, poses: Poses, markers: Sequence[Marker | None]) -> Geoms:
    bodies, geoms = part_names(model, "body"), _of_rows([], -1, 1.0)
    for index, marker in enumerate(markers, start=model.ngeom):
        if marker is None or marker.shape == "ghost":
            geoms = geoms + _ghost(model, marker, index) if marker else geoms
            continue
        check_name("body", marker.body, bodies)
        origin, turn = (
            poses.xpos[bodies[marker.body]],
            poses.xmat[bodies[marker.body]].reshape(3, 3),
        )
        rows = [
            (kind, origin + turn @ pos, turn @ mat, size, marker.rgb)
            for kind, pos, mat, size in _pieces(marker)
        ]
        geoms += _of_rows(rows, index, marker.opacity)
    return geoms


def tendon_geoms(model: mujoco.MjModel, poses: Poses) -> Geoms:
    """Capsules from site to site, straight past any shape that a tendon wraps."""
    rows = []
    for tendon in np.flatnonzero(model.tendon_group < _FIRST_HIDDEN_GROUP):
        last, rgba, material = None, model.tendon_rgba[tendon], model.tendon_matid[tendon]
        rgba = model.mat_rgba[material] if material >= 0 and (rgba == _UNSET_RGBA).all() else rgba
        for wrap in range(model.tendon_num[tendon] * (rgba[3] > 0)):
            kind, site = (
                x[model.tendon_adr[tendon] + wrap] for x in (model.wrap_type, model.wrap_objid)
            )
            if kind == mujoco.mjtWrap.mjWRAP_PULLEY.value:
                last = None
            elif kind == mujoco.mjtWrap.mjWRAP_SITE.value:
                body = model.site_bodyid[site]
                place = poses.xpos[body] + poses.xmat[body].reshape(3, 3) @ model.site_pos[site]
                if last is not None:
                    size = model.tendon_width[tendon], jnp.linalg.norm(place - last) / 2, 0
                    frame = frame_along(place - last + 1e-9)
                    rows.append((_Type.mjGEOM_CAPSULE, (place + last) / 2, frame, size, rgba[:3]))
                last = place
    return _of_rows(rows, -1, 1.0)


def _of_rows(rows: Sequence[tuple[Any, ...]], index: int, opacity: float) -> Geoms:
    """Primitives, each as its type, position, rotation, size and colour."""

    def column(place: int, *shape: int) -> jax.Array:
        return jnp.array([row[place] for row in rows], float).reshape(len(rows), *shape)

    types, (ids, assets) = (
        tuple(row[0].value for row in rows),
        ((x,) * len(rows) for x in (index, -1)),
    )
    arrays = column(1, 3), column(2, 3, 3), column(3, 3), column(4, 3)
    return Geoms(*arrays, types, ids, assets, (opacity,) * len(rows))


def _ghost(model: mujoco.MjModel, marker: Marker, index: int) -> Geoms:
    if len(marker.pos) != model.nbody:
        raise ValueError(f"A ghost needs the poses of {model.nbody} bodies, not {len(marker.pos)}.")
    ids = drawn_ids(model)
    ids = ids[model.body_weldid[model.geom_bodyid[ids]] > 0]
    pos, turn = marker.pos[model.geom_bodyid[ids]], to_matrix(marker.quat[model.geom_bodyid[ids]])
    return Geoms(
        pos + (turn @ model.geom_pos[ids, :, None])[..., 0],
        turn @ to_matrix(model.geom_quat[ids]),
        jnp.asarray(model.geom_size[ids]),
        jnp.tile(marker.rgb, (len(ids), 1)),
        tuple(model.geom_type[ids].tolist()),
        (index,) * len(ids),
        tuple(model.geom_dataid[ids].tolist()),
        (marker.opacity,) * len(ids),
    )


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
