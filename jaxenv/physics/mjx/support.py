"""Whether `mjx` and `simd` can run a model, and whether `simd` is the CPU's best engine for it."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco
import numpy as np

from jaxenv.physics.mjx import features, pairs
from jaxenv.physics.mjx.colliders import EXACT, HFIELD, MESH, ON_HEIGHTFIELDS, SPHERE
from jaxenv.physics.mjx.compat import MJX_COLLIDERS
from jaxenv.physics.mjx.model import solver_model
from jaxenv.physics.mjx.tree import FREE, are_in_line, subtrees
from jaxenv.physics.names import listed, part_names

Remarks = Iterator[tuple[str, str]]
"""Each is a cause and its remedy."""

_SENSOR = mujoco.mjtSensor
_REMOVE = "Remove that from the model"
_APPROXIMATE = "mjx_approximate_contacts"
_LISTS = {"body": "bodies", "equality": "equalities"}
_MOST_ON_SIMD = {"degrees of freedom": ("nv", 80), "bodies": ("nbody", 100)}
_MOST_COUPLED_ON_SIMD = 56
# Up to these `simd` has been found faster than `mujoco`, whose cost grows more slowly with them.
_MOST_COUPLED_DOFS, _MOST_PAIRS = 36, 1000
_LEAST_ITERATIONS = 10  # with fewer, each engine's solver stops at a place of its own


def obstacles(spec: mujoco.MjSpec, model: mujoco.MjModel, engine: str) -> list[tuple[str, str]]:
    """What keeps "mjx" or "simd" from simulating the compiled `spec` as MuJoCo would."""
    if not model.nv:
        return [("It needs a model that can move", "Add a joint")]
    model = solver_model(model)
    found = [*_fields(spec), *_options(model), *_types(model), *_forces(model), *_sensors(model)]
    found += [*_limits(model), *_collisions(model)]
    return [*found, *_beyond_simd(model)] if engine == "simd" else found


def against_simd(model: mujoco.MjModel) -> Remarks:
    """Why `mujoco` suits a model better, though `simd` can run it."""
    model = solver_model(model)
    if _APPROXIMATE in part_names(model, "numeric"):
        yield "The scene's contacts may differ from MuJoCo's", "Ask for simd if that will do"
    if (count := model.opt.iterations) < _LEAST_ITERATIONS:
        yield f"The solver is capped at {count} iterations", "Let it converge, or ask for simd"
    if (count := len(pairs.geom_pairs(model))) > _MOST_PAIRS:
        yield f"Every step tests all {count:,} pairs of geoms", "Let fewer collide"
    if (count := _coupled_dofs(model)) > _MOST_COUPLED_DOFS:
        yield f"A chain or contacts couple {count} degrees of freedom", "Use fewer, or ask for simd"


def _coupled_dofs(model: mujoco.MjModel) -> int:
    """The size of the largest block of the solver's matrix that has no zeros."""
    depths = np.tril(are_in_line(model)).sum(axis=1)
    return max([0, *depths, *(len(group.dofs) for group in pairs.groups(model, by_branch=True))])


def word(constant: Any) -> str:
    return str(constant.name).split("_", 1)[-1].lower()


def _unknown(values: Iterable[Any], kind: Any, known: str) -> list[Any]:
    return [kind(x) for x in sorted(set(map(int, values))) if word(kind(x)) not in known.split()]


@functools.cache
def _defaults() -> dict[str, dict[str, np.ndarray]]:
    """Of the fields that are not listed."""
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
    for kind, defaults in _defaults().items():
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
    for what, count in (("flexes", model.nflex), ("plugins", model.nplugin)):
        if count:
            yield f"It has no {what}", _REMOVE
    for (part, field), (kind, known) in features.TYPES.items():
        for value in _unknown(getattr(model, field), kind, known):
            names = names_of(model, part, getattr(model, field) == value.value)
            what = f"{field.split('_')[1]} {word(value)}"
            yield f"It has no {part} of {what} ({names})", "Remove or replace it"
    if model.nu != len(model.actuator_trntype):
        yield "It has no actuators with several inputs", "Give each actuator one control"


def _forces(model: mujoco.MjModel) -> Remarks:
    for part, what, terms in (
        ("joint", "stiffness", model.jnt_stiffnesspoly),
        ("joint", "damping", np.add.reduceat(np.abs(model.dof_dampingpoly), model.jnt_dofadr)),
        ("tendon", "stiffness", model.tendon_stiffnesspoly),
        ("tendon", "damping", model.tendon_dampingpoly),
    ):
        if terms.any():
            names = names_of(model, part, terms.any(axis=1))
            yield (
                f"It has no polynomial {what} on any {part} ({names})",
                "Keep the first term alone",
            )
    is_idle = not model.nu or model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_ACTUATION
    if is_idle and model.jnt_actgravcomp.any():
        yield "It has no actuatorgravcomp without actuation", _REMOVE
    has_fluid = model.opt.density > 0 or model.opt.viscosity > 0 or model.opt.wind.any()
    if has_fluid and model.geom_fluid[:, 0].any():
        yield (
            f"It has no fluidshape ({names_of(model, 'geom', model.geom_fluid[:, 0] > 0)})",
            _REMOVE,
        )
    if (is_wrong := _spans_branches(model) & (model.tendon_armature > 0)).any():
        names = names_of(model, "tendon", is_wrong)
        yield (
            f"It has no armature on a tendon between branches ({names})",
            _REMOVE,
        )
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        yield from _under_implicitfast(model, has_fluid)


def _limits(model: mujoco.MjModel) -> Remarks:
    for part, prefix in (("joint", "jnt"), ("tendon", "tendon")):
        is_limited, margin, ends = (
            getattr(model, f"{prefix}_{x}") for x in ("limited", "margin", "range")
        )
        is_wrong = is_limited.astype(bool) & (2 * margin > ends[:, 1] - ends[:, 0])
        if is_wrong.any():
            names = names_of(model, part, is_wrong)
            yield f"It has no {part} at both its limits at once ({names})", "Use a smaller margin"


def _spans_branches(model: mujoco.MjModel) -> np.ndarray:
    """(ntendon,) whether it joins dofs between which the mass matrix has a zero."""
    in_line, spans = are_in_line(model), zip(model.ten_J_rowadr, model.ten_J_rownnz, strict=True)
    dofs = (model.ten_J_colind[start : start + count] for start, count in spans)
    return np.array([not in_line[np.ix_(x, x)].all() for x in dofs], bool)


def _under_implicitfast(model: mujoco.MjModel, has_fluid: bool) -> Remarks:
    euler = "Choose the integrator Euler"
    is_damper = (model.actuator_biasprm[:, 2] != 0) | (model.actuator_gainprm[:, 2] != 0)
    is_on_tendon = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON.value
    is_damped = np.isin(range(model.ntendon), model.actuator_trnid[is_damper & is_on_tendon, 0])
    if (is_wrong := _spans_branches(model) & (is_damped | (model.tendon_damping > 0))).any():
        names = names_of(model, "tendon", is_wrong)
        yield f"It has no damped tendon between branches under implicitfast ({names})", euler
    below = subtrees(model)
    for i in np.flatnonzero(is_damper & (model.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE.value)):
        first, second = model.body_weldid[model.site_bodyid[model.actuator_trnid[i]]]
        if model.actuator_trnid[i, 1] >= 0 and not below[first, second] + below[second, first]:
            name = names_of(model, "actuator", np.arange(len(is_damper)) == i)
            yield f"It has no damped refsite on another branch under implicitfast ({name})", euler
    if has_fluid:
        yield "It has no fluid forces under implicitfast", euler
    if (is_muscle := model.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE.value).any():
        yield (
            f"It has no muscles under implicitfast ({names_of(model, 'actuator', is_muscle)})",
            euler,
        )
    is_lone = np.isin(range(model.nbody), model.jnt_bodyid[model.jnt_type == FREE])
    is_lone &= below @ model.body_dofnum == 6
    is_round = np.ptp(model.body_inertia, axis=1) <= 1e-9 * model.body_inertia[:, 0]
    is_round &= ~model.body_ipos.any(axis=1) & (below @ model.body_mass == model.body_mass)
    if (is_lone & ~is_round).any():
        names = names_of(model, "body", is_lone & ~is_round)
        yield f"It has no gyroscopic term for free bodies under implicitfast ({names})", euler


def _sensors(model: mujoco.MjModel) -> Remarks:
    def each(kind: Any, is_wrong: Any, what: str, remedy: str) -> Remarks:
        if (flags := (model.sensor_type == kind.value) & is_wrong).any():
            yield (
                f"It has no {word(kind)} sensor {what} ({names_of(model, 'sensor', flags)})",
                remedy,
            )

    parts, shape = mujoco.mjtObj, mujoco.mjtGeom
    is_on_site = model.sensor_objtype == parts.mjOBJ_SITE.value
    shapes = np.append(model.site_type, SPHERE)[np.where(is_on_site, model.sensor_objid, -1)]
    for value in _unknown(shapes, shape, features.TOUCH_SITES):
        yield from each(
            _SENSOR.mjSENS_TOUCH, shapes == value.value, f"on a {word(value)}", "Use a box"
        )
    for value in _unknown(model.geom_type, shape, features.RAY_TARGETS):
        yield from each(_SENSOR.mjSENS_RANGEFINDER, True, f"that sees a {word(value)}", _REMOVE)
    is_detailed = ~is_on_site | (model.sensor_intprm[:, 0] != 1)
    yield from each(_SENSOR.mjSENS_RANGEFINDER, is_detailed, "but for a site's distance", _REMOVE)
    yield from each(_SENSOR.mjSENS_RANGEFINDER, not model.nmat, "without a material", "Add any one")
    is_distorted = model.cam_distortion.any()
    yield from each(_SENSOR.mjSENS_CAMPROJECTION, is_distorted, "with distortion", _REMOVE)

    contact, matched = _SENSOR.mjSENS_CONTACT, [parts.mjOBJ_UNKNOWN.value, parts.mjOBJ_GEOM.value]
    is_of_geoms = np.isin(model.sensor_objtype, matched) & np.isin(model.sensor_reftype, matched)
    yield from each(contact, ~is_of_geoms, "for bodies or sites", "Name geoms")
    (data, reduce), has_gap = (
        model.sensor_intprm[:, :2].T,
        model.geom_gap.any() or model.pair_gap.any(),
    )
    is_unsorted = (reduce == 3) | ((reduce == 0) & (data != 1))
    yield from each(contact, is_unsorted, "with that reduce", "Choose mindist or maxforce")
    geoms = pairs.geom_pairs(model)[:, :2]
    welds = model.body_weldid[model.geom_bodyid[geoms]]
    is_moved = subtrees(model)[model.dof_bodyid].any(axis=0)[welds].any(axis=1)
    still = geoms[~is_moved | (welds[:, 0] == welds[:, 1])]
    is_watching = pairs.watched(model, still).any(axis=0)
    yield from each(contact, is_watching, "for geoms that no joint parts", "Name other geoms")
    yield from each(contact, has_gap, "among geoms with a gap", "Set gap to 0")


def _shapes(model: mujoco.MjModel) -> dict[tuple[int, int], np.ndarray]:
    """The pairs (n, 3) of each two shapes."""
    found = collections.defaultdict(list)
    for pair in pairs.geom_pairs(model):
        found[*model.geom_type[pair[:2]].tolist()].append(pair)
    return {shapes: np.array(rows) for shapes, rows in found.items()}


def _pair_words(model: mujoco.MjModel, shapes: tuple[int, int], rows: np.ndarray) -> str:
    names = names_of(model, "geom", np.isin(range(model.ngeom), rows[:, :2]))
    return f"a {' with a '.join(word(mujoco.mjtGeom(x)) for x in shapes)} ({names})"


def _collisions(model: mujoco.MjModel) -> Remarks:
    primitives = "Use capsules or boxes, or part the geoms with contype and conaffinity"
    for shapes, rows in _shapes(model).items():
        words = _pair_words(model, shapes, rows)
        if shapes not in MJX_COLLIDERS:
            yield f"It cannot collide {words}", primitives
        elif {MESH, HFIELD} & set(shapes) and pairs.margins(model, rows[:, :2], rows[:, 2]).any():
            yield f"It has no margin where it collides {words}", "Set margin to 0"
        elif shapes not in {*EXACT, (SPHERE, MESH)} and _APPROXIMATE not in part_names(
            model, "numeric"
        ):
            allow = f'or accept them with <numeric name="{_APPROXIMATE}" data="1"/>'
            yield f"Its contacts differ from MuJoCo's for {words}", f"{primitives}, {allow}"
    is_elliptic = model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    if model.ncap and is_elliptic and any(x.condim == 1 for x in pairs.groups(model, False)):
        yield (
            "It has no capstans beside frictionless contacts in elliptic cones",
            "Choose pyramidal",
        )


def _beyond_simd(model: mujoco.MjModel) -> Remarks:
    other = "Use the engine mjx"
    for what, (field, most) in _MOST_ON_SIMD.items():
        if (count := getattr(model, field)) > most:
            yield f"It takes up to {most} {what}, not {count}", other
    if (count := _coupled_dofs(model)) > _MOST_COUPLED_ON_SIMD:
        most = _MOST_COUPLED_ON_SIMD
        yield (
            f"It takes up to {most} degrees of freedom in a chain or in contact, not {count}",
            other,
        )
    if model.ncap:
        yield "It has no capstan friction", other
    if (model.sensor_type == _SENSOR.mjSENS_RANGEFINDER.value).any() and MESH in model.geom_type:
        yield "It has no rangefinder that sees a mesh", other
    for shapes, rows in _shapes(model).items():
        if shapes in MJX_COLLIDERS and shapes not in {*EXACT, *ON_HEIGHTFIELDS}:
            yield f"It cannot collide {_pair_words(model, shapes, rows)}", other


def names_of(model: mujoco.MjModel, kind: str, flags: Any) -> str:
    return listed(getattr(model, kind)(int(i)).name or f"{kind} {i}" for i in np.flatnonzero(flags))
