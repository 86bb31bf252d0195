"""Whether `mjx` and `simd` can run a model, and whether `simd` is the CPU's best engine for it."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import listed
from jaxenv.physics.mjx import features, pairs
from jaxenv.physics.mjx.colliders import (
    CAPSULE,
    CYLINDER,
    HFIELD,
    KNOWN,
    MESH,
    PLANE,
    PRIMITIVE,
    most_contacts,
)
from jaxenv.physics.mjx.contact_sensors import FOUND, UNSORTED
from jaxenv.physics.mjx.heightfield import cells_under
from jaxenv.physics.mjx.model import solver_model
from jaxenv.physics.mjx.rangefinders import seen_geoms
from jaxenv.physics.mjx.tendon_loads import are_felt
from jaxenv.physics.mjx.tree import are_in_line, subtrees

Remarks = Iterator[tuple[str, str]]
"""Each is a cause and its remedy."""

_SENSOR = mujoco.mjtSensor
_REMOVE = "Remove that from the model"
_CCD = mujoco.mjtDisableBit.mjDSBL_NATIVECCD | mujoco.mjtDisableBit.mjDSBL_MULTICCD
_LISTS = {"body": "bodies", "equality": "equalities"}
_MOST_TRIANGLES = 512  # of a heightfield under one geom
# Up to these `simd` has been found faster than `mujoco`, whose cost grows more slowly with them.
_MOST_COUPLED_DOFS, _MOST_PAIRS, _MOST_FACES = 36, 1000, 2000
_LEAST_ITERATIONS = 10  # with fewer, each engine's solver stops at a place of its own


def obstacles(spec: mujoco.MjSpec, model: mujoco.MjModel, engine: str) -> list[tuple[str, str]]:
    """What keeps "mjx" or "simd" from simulating the compiled `spec` as MuJoCo would."""
    if not model.nv:
        return [("It needs a model that can move", "Add a joint")]
    model = solver_model(model)
    found = [*_fields(spec), *_options(model), *_types(model), *_forces(model), *_sensors(model)]
    found += [
        *_limits(model),
        *_wraps(model),
        *_collisions(model, pairs.geom_pairs(model)),
        *_capstans(model),
    ]
    return [*found, *_beyond_simd(model)] if engine == "simd" else found


def differences(model: mujoco.MjModel) -> Remarks:
    """What the scene asks for that parts both engines from `mujoco`."""
    if (count := solver_model(model).opt.iterations) < _LEAST_ITERATIONS:
        cause = f"The solver is capped at {count} iterations, and stops elsewhere than MuJoCo's"
        yield cause, "Raise the iterations, so that it converges"


def against_simd(model: mujoco.MjModel) -> Remarks:
    """Why `mujoco` is likely to be faster, though `simd` can run the model."""
    model = solver_model(model)
    geoms = pairs.geom_pairs(model)[:, :2]
    is_with_world = (model.geom_bodyid[geoms] == 0).any(axis=1)
    if np.where(is_with_world, 0.25, 1).sum() > _MOST_PAIRS:  # terrain is slow on `mujoco` too
        yield f"Every step tests all {len(geoms):,} pairs of geoms", "Let fewer collide"
    if (count := _coupled_dofs(model)) > _MOST_COUPLED_DOFS:
        yield f"A chain or contacts couple {count} degrees of freedom", "Use fewer, or ask for simd"
    if (count := _searched_faces(model)) > _MOST_FACES:
        yield f"Rays or contacts search {count:,} faces of meshes", "Use coarser meshes"


def against_readings(model: mujoco.MjModel) -> Remarks:
    """What keeps the readings of positions and velocities from being MuJoCo's, on `warp`."""
    found = pairs.geom_pairs(model := solver_model(model))
    is_of_state = model.sensor_needstage != mujoco.mjtStage.mjSTAGE_ACC
    is_read = pairs.watched(model, found[:, :2])[:, is_of_state].any(axis=1)
    for cause, _ in _collisions(model, found[is_read]):
        yield f"A reading needs contacts that JAX cannot find. {cause}", "Read a contact_force"


def _searched_faces(model: mujoco.MjModel) -> int:
    geoms = pairs.geom_pairs(model)[:, 1]
    if _SENSOR.mjSENS_RANGEFINDER.value in model.sensor_type:
        geoms = np.append(geoms, seen_geoms(model))
    return int(model.mesh_facenum[model.geom_dataid[geoms[model.geom_type[geoms] == MESH]]].sum())


def _coupled_dofs(model: mujoco.MjModel) -> int:
    """The size of the largest block of the solver's matrix that has no zeros."""
    depths = np.tril(are_in_line(model)).sum(axis=1)
    return max([0, *depths, *(len(group.dofs) for group in pairs.groups(model, by_branch=True))])


def word(constant: Any) -> str:
    return str(constant.name).split("_", 1)[-1].lower()


def _unknown(values: Iterable[Any], kind: Any, known: str) -> list[Any]:
    return [kind(x) for x in sorted(set(map(int, values))) if word(kind(x)) not in known.split()]


@functools.cache
def unlisted_fields() -> dict[str, dict[str, np.ndarray]]:
    """With their defaults, by the kind of part."""
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body()
    found = {}
    for kind, known in features.FIELDS.items():
        owner = body if hasattr(body, f"add_{kind}") else spec
        part = spec.option if kind == "option" else getattr(owner, f"add_{kind}")()
        names = (x for x, value in vars(type(part)).items() if isinstance(value, property))
        found[kind] = {name: np.array(getattr(part, name)) for name in names if name not in known}
    return found


def _fields(spec: mujoco.MjSpec) -> Remarks:
    for kind, defaults in unlisted_fields().items():
        parts = [spec.option] if kind == "option" else getattr(spec, _LISTS.get(kind, f"{kind}s"))
        for field, default in defaults.items():
            ids = [i for i, x in enumerate(parts) if not np.array_equal(getattr(x, field), default)]
            if ids and kind == "option":
                yield f"It has no option {field}", _REMOVE
            elif ids:
                names = listed(parts[i].name or f"{kind} {i}" for i in ids)
                yield f"It has no {field} on any {kind} ({names})", _REMOVE


def _options(model: mujoco.MjModel) -> Remarks:
    for name, (kind, known) in features.OPTIONS.items():
        for value in _unknown([getattr(model.opt, name)], kind, known):
            yield f"It has no {name} {word(value)}", f"Choose {' or '.join(known.split())}"
    for name, (kind, known) in features.FLAGS.items():
        bits = (1 << i for i in range(31) if getattr(model.opt, name) >> i & 1)
        for value in _unknown(bits, kind, known):
            yield f"It has no flag {word(value)}", "Leave it at its default"


def _types(model: mujoco.MjModel) -> Remarks:
    for what, field in features.ABSENT.items():
        if getattr(model, field):
            yield f"It has no {what}", _REMOVE
    for (part, field), (kind, known) in features.TYPES.items():
        for value in _unknown(getattr(model, field), kind, known):
            names = names_of(model, part, getattr(model, field) == value.value)
            what = f"{field.split('_')[1]} {word(value)}"
            yield f"It has no {part} of {what} ({names})", "Remove or replace it"
    if model.nu != len(model.actuator_trntype):
        yield "It has no actuators with several inputs", "Give each actuator one control"


def _forces(model: mujoco.MjModel) -> Remarks:
    has_fluid = model.opt.density > 0 or model.opt.viscosity > 0 or model.opt.wind.any()
    if has_fluid and model.geom_fluid[:, 0].any():
        yield (
            f"It has no fluidshape ({names_of(model, 'geom', model.geom_fluid[:, 0] > 0)})",
            _REMOVE,
        )


def _wraps(model: mujoco.MjModel) -> Remarks:
    """Whether a side site lies within its geom is settled once, so their distance may not vary."""
    kinds = [mujoco.mjtWrap.mjWRAP_SPHERE.value, mujoco.mjtWrap.mjWRAP_CYLINDER.value]
    wraps = np.flatnonzero(np.isin(model.wrap_type, kinds) & (model.wrap_prm >= 0))
    if not wraps.size:
        return
    sites, geoms = model.wrap_prm[wraps].astype(int), model.wrap_objid[wraps]
    data, rng, distances = mujoco.MjData(model), np.random.default_rng(0), []
    for _ in range(3):  # a distance that varies at all differs between random poses
        mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), 1)
        data.mocap_pos += rng.normal(size=(model.nmocap, 3))
        data.mocap_quat += rng.normal(size=(model.nmocap, 4))
        mujoco.mj_kinematics(model, data)
        distances.append(np.linalg.norm(data.site_xpos[sites] - data.geom_xpos[geoms], axis=1))
    if (is_loose := np.isin(range(model.nsite), sites[np.ptp(distances, axis=0) > 1e-9])).any():
        names = names_of(model, "site", is_loose)
        yield f"It has no sidesite that moves to or from its geom ({names})", "Put both on one body"


def _limits(model: mujoco.MjModel) -> Remarks:
    for part, prefix in (("joint", "jnt"), ("tendon", "tendon")):
        is_limited, margin, ends = (
            getattr(model, f"{prefix}_{x}") for x in ("limited", "margin", "range")
        )
        is_wrong = is_limited.astype(bool) & (2 * margin > ends[:, 1] - ends[:, 0])
        if is_wrong.any():
            names = names_of(model, part, is_wrong)
            yield f"It has no {part} at both its limits at once ({names})", "Use a smaller margin"


def _sensors(model: mujoco.MjModel) -> Remarks:
    def each(kind: Any, is_wrong: Any, what: str, remedy: str) -> Remarks:
        if (flags := (model.sensor_type == kind.value) & is_wrong).any():
            yield (
                f"It has no {word(kind)} sensor {what} ({names_of(model, 'sensor', flags)})",
                remedy,
            )

    parts, contact = mujoco.mjtObj, _SENSOR.mjSENS_CONTACT
    sees_sdf = mujoco.mjtGeom.mjGEOM_SDF.value in model.geom_type[seen_geoms(model)]
    yield from each(_SENSOR.mjSENS_RANGEFINDER, sees_sdf, "that sees an sdf", _REMOVE)
    for kind in (_SENSOR.mjSENS_RANGEFINDER, _SENSOR.mjSENS_CAMPROJECTION):
        yield from each(kind, model.cam_distortion.any(), "beside a camera's distortion", _REMOVE)
    # MuJoCo 4.2 aims such rays from the picture's corner, unlike its own renderer.
    cameras = np.where(model.sensor_objtype == parts.mjOBJ_CAMERA.value, model.sensor_objid, -1)
    has_size = np.r_[model.cam_sensorsize.all(axis=1), False][cameras]
    yield from each(
        _SENSOR.mjSENS_RANGEFINDER, has_size, "with a sensorsize", "Give the camera fovy"
    )

    for kind in (_SENSOR.mjSENS_FORCE, _SENSOR.mjSENS_TORQUE):
        what = "beside a weld or connect of bodies that no joint parts"
        yield from each(kind, _has_idle_equality(model), what, "Remove that equality")

    geoms = pairs.geom_pairs(model)[:, :2]
    is_watched, (data, reduce) = pairs.watched(model, geoms) != 0, model.sensor_intprm[:, :2].T
    most = np.array([most_contacts(tuple(x)) for x in model.geom_type[geoms].tolist()]) @ is_watched
    is_unsorted = (reduce == UNSORTED) & (data != FOUND) & (most > 1)  # MuJoCo promises no order
    yield from each(
        contact, is_unsorted, "of unsorted contacts", "Set reduce to mindist or maxforce"
    )
    first, second = subtrees(model)[model.dof_bodyid][:, model.geom_bodyid[geoms]].transpose(
        2, 1, 0
    )
    is_watching = is_watched[(first == second).all(axis=1)].any(axis=0)
    yield from each(contact, is_watching, "for geoms that no joint parts", "Name other geoms")


def _has_idle_equality(model: mujoco.MjModel) -> bool:
    """MuJoCo leaves one out, and here its force would have no bound."""
    kinds = [mujoco.mjtEq.mjEQ_CONNECT.value, mujoco.mjtEq.mjEQ_WELD.value]
    for i in np.flatnonzero(np.isin(model.eq_type, kinds) & model.eq_active0):
        ends = np.array([model.eq_obj1id[i], model.eq_obj2id[i]])
        is_by_site = model.eq_objtype[i] == mujoco.mjtObj.mjOBJ_SITE
        moves = subtrees(model)[model.dof_bodyid][
            :, model.site_bodyid[ends] if is_by_site else ends
        ]
        if (moves[:, 0] == moves[:, 1]).all():
            return True
    return False


def _collisions(model: mujoco.MjModel, geom_pairs: np.ndarray) -> Remarks:
    primitives = "Use spheres, capsules or boxes, or part the geoms with contype and conaffinity"
    by_shapes = collections.defaultdict(list)
    for pair in geom_pairs:
        by_shapes[*model.geom_type[pair[:2]].tolist()].append(pair)
    for shapes, members in by_shapes.items():
        rows = np.array(members)
        names = names_of(model, "geom", np.isin(range(model.ngeom), rows[:, :2]))
        words = f"a {' with a '.join(word(mujoco.mjtGeom(x)) for x in shapes)} ({names})"
        is_general = shapes not in PRIMITIVE or shapes == (CAPSULE, CYLINDER)
        if shapes not in KNOWN:
            yield f"It cannot collide {words}", primitives
        elif is_general and shapes[0] != PLANE and model.opt.disableflags & _CCD:
            yield f"It needs nativeccd and multiccd to collide {words}", "Leave those flags on"
        elif shapes[0] == HFIELD:
            reaches = model.geom_rbound[rows[:, 1]] + pairs.reaches(model, rows[:, :2], rows[:, 2])
            fields = zip(model.geom_dataid[rows[:, 0]], reaches, strict=True)
            if (most := max(2 * cells_under(model, *x).prod() for x in fields)) > _MOST_TRIANGLES:
                yield (
                    f"It has {most} triangles under a geom where it collides {words}",
                    f"Use a coarser heightfield or smaller geoms, for {_MOST_TRIANGLES} at most",
                )


def _capstans(model: mujoco.MjModel) -> Remarks:
    if model.ncap and are_felt(model):
        yield "It has no capstans beside force or torque sensors", "Remove one of the two"
    is_elliptic = model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    if model.ncap and is_elliptic and any(x.condim == 1 for x in pairs.groups(model, False)):
        yield (
            "It has no capstans beside frictionless contacts in elliptic cones",
            "Choose pyramidal",
        )


def _beyond_simd(model: mujoco.MjModel) -> Remarks:
    for what, (field, most) in features.MOST_ON_SIMD.items():
        if (count := getattr(model, field) if field else _coupled_dofs(model)) > most:
            cause = f"takes up to {most} {what}, not {count}" if most else f"has no {what}"
            yield f"It {cause}", "Use the engine mjx"


def names_of(model: mujoco.MjModel, kind: str, flags: Any) -> str:
    return listed(getattr(model, kind)(int(i)).name or f"{kind} {i}" for i in np.flatnonzero(flags))
