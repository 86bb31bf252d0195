"""Changes to a user's model that trade truth for speed. Each is asked for by name."""

from collections.abc import Collection, Sequence
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import check_names
from jaxenv.physics import build
from jaxenv.robots.source import GROUND_BIT, ROBOT_BIT, add_shape, meets_floor, posed, solid_geoms

FOR_ANY = ("no_self_collisions", "primitives", "converged_solver")
MESH = mujoco.mjtGeom.mjGEOM_MESH.value

_CORNERS = np.array(np.meshgrid(*[(-1, 1)] * 3)).reshape(3, -1).T
_SLENDER = 1.5  # length over width, from which a capsule fits better than a box


def chosen(simplify: str | Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    names = (simplify,) if isinstance(simplify, str) else tuple(simplify)
    check_names("simplification", names, known)
    return tuple(name for name in known if name in names)


def apply(
    spec: mujoco.MjSpec,
    names: Collection[str],
    home: np.ndarray,
    only: Collection[int] | None = None,
    flat: Collection[int] = (),
) -> None:
    """`only` has the ids of the geoms that still collide, and `flat` of those that are soles."""
    model = spec.compile()
    geoms, own = list(spec.geoms), solid_geoms(model) & (model.geom_bodyid > 0)
    kept = own if only is None else np.isin(np.arange(model.ngeom), list(only))
    if "converged_solver" in names:
        build.copy_fields(mujoco.MjSpec().option, spec.option, ("iterations", "ls_iterations"))
    if "no_self_collisions" in names or only is not None:
        grounded = {geoms[i].name for i in np.flatnonzero(kept)} | {"floor"}
        for pair in spec.pairs:
            if "floor" not in (ends := {pair.geomname1, pair.geomname2}) or ends - grounded:
                spec.delete(pair)
        for index, is_grounded in enumerate(meets_floor(model)):
            if own[index]:
                bits = geoms[index].contype & ROBOT_BIT
                bits |= GROUND_BIT if is_grounded and bits else 0
                geoms[index].contype, geoms[index].conaffinity = bits * kept[index], 0
    if "primitives" in names:
        dear = np.isin(model.geom_type, (MESH, build.CYLINDER.value, build.ELLIPSOID.value))
        for index in np.flatnonzero(kept & dear).tolist():
            shape = box_around(points(model, index)) if index in flat else _fitted(model, index)
            replace_geom(geoms[index], shape)
        _exclude_overlaps(spec, home)


def points(model: mujoco.MjModel, geom: Any) -> np.ndarray:
    """(n, 3) a mesh's vertices, or the corners of another shape's box, in its body's frame."""
    if model.geom_type[geom] == MESH:
        mesh = model.geom_dataid[geom]
        local = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    else:
        local = _CORNERS * model.geom_aabb[geom, 3:]
    return model.geom_pos[geom] + local @ matrix_of(model.geom_quat[geom]).T


def box_around(cloud: np.ndarray) -> dict[str, Any]:
    low, high = cloud.min(axis=0), cloud.max(axis=0)
    return {"type": build.BOX, "pos": (low + high) / 2, "size": np.maximum(high - low, 2e-3) / 2}


def replace_geom(geom: mujoco.MjsGeom, shape: dict[str, Any]) -> None:
    """A hidden shape takes over its name and its contacts, and it is only drawn."""
    name, geom.name = geom.name, ""
    stand_in = add_shape(geom.parent, name=name, group=3, **shape)
    build.copy_fields(geom, stand_in, build.CONTACT_FIELDS)
    geom.contype = geom.conaffinity = 0


def matrix_of(quat: np.ndarray) -> np.ndarray:
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


def _fitted(model: mujoco.MjModel, geom: Any) -> dict[str, Any]:
    """A capsule or a box as large as the geom's bounds along its own axes."""
    turn, (centre, halves) = matrix_of(model.geom_quat[geom]), np.split(model.geom_aabb[geom], 2)
    centre, (least, middle, most) = model.geom_pos[geom] + turn @ centre, np.sort(halves)
    if most < _SLENDER * middle or middle > 2 * least:
        size = np.maximum(halves, 1e-3)
        return {"type": build.BOX, "pos": centre, "quat": model.geom_quat[geom], "size": size}
    radius = (least + middle) / 2
    end = turn[:, halves.argmax()] * (most - radius)
    return {"type": build.CAPSULE, "fromto": [*centre - end, *centre + end], "size": (radius, 0, 0)}


def _exclude_overlaps(spec: mujoco.MjSpec, home: np.ndarray) -> None:
    """Fitted shapes are larger, and must not push the robot apart where it stands."""
    model = spec.compile()
    mujoco.mj_collision(model, data := posed(model, home))
    for bodies in np.unique(np.sort(model.geom_bodyid[data.contact.geom]), axis=0):
        if bodies.all():
            first, second = (model.body(body).name for body in bodies)
            spec.add_exclude(bodyname1=first, bodyname2=second)
