"""What an engine cannot run in a model, or will run slowly. Nothing here compiles with JAX."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco
import numpy as np

from jaxenv.physics.mjx_import import collision_driver, mjx
from jaxenv.physics.mjx_model import SOLVER_CAPS, solver_model
from jaxenv.physics.scene import hidden_state
from jaxenv.physics.warp_engine import WarpEngine

_MESH, _HFIELD = mujoco.mjtGeom.mjGEOM_MESH.value, mujoco.mjtGeom.mjGEOM_HFIELD.value
# The limits on hulls are those that MJX's manual advises.
_MOST_VERTICES, _MOST_VERTICES_ON_CONVEX = 200, 32
_MOST_CONTACTS, _MOST_PAIRS, _MOST_NAMES = 100, 500, 4
_OPTIONS = {
    "integrator": (mjx.IntegratorType, mujoco.mjtIntegrator),
    "solver": (mjx.SolverType, mujoco.mjtSolver),
    "cone": (mjx.ConeType, mujoco.mjtCone),
}
_PARTS = {
    ("actuator", "actuator_biastype"): (mjx.BiasType, mujoco.mjtBias),
    ("actuator", "actuator_dyntype"): (mjx.DynType, mujoco.mjtDyn),
    ("actuator", "actuator_gaintype"): (mjx.GainType, mujoco.mjtGain),
    ("actuator", "actuator_trntype"): (mjx.TrnType, mujoco.mjtTrn),
    ("equality", "eq_type"): (mjx.EqType, mujoco.mjtEq),
    ("sensor", "sensor_type"): (mjx.SensorType, mujoco.mjtSensor),
}

_Pair = tuple[int, int, int]
_Remarks = Iterator[tuple[str, str]]


@dataclasses.dataclass(frozen=True)
class Finding:
    engine: str
    is_fatal: bool
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


def diagnose(model: mujoco.MjModel, engines: Iterable[str]) -> list[Finding]:
    remedy = "Remove that from the model, and keep such data in the task's Buffers"
    lost = [(f"jaxenv does not carry the state of {x}", remedy) for x in hidden_state(model)]
    found = []
    for engine in engines:
        fatal, slow = {"mujoco": _mujoco, "mjx": _mjx, "warp": _warp}[engine](model)
        found += [Finding(engine, True, *remark) for remark in (*lost, *fatal)]
        found += [Finding(engine, False, *remark) for remark in slow]
    return found


def _mujoco(model: mujoco.MjModel) -> tuple[Iterable[tuple[str, str]], _Remarks]:
    return (), _slow_anywhere(model)


def _warp(model: mujoco.MjModel) -> tuple[Iterable[tuple[str, str]], _Remarks]:
    return WarpEngine.obstacles(model), _slow_anywhere(model)


def _mjx(model: mujoco.MjModel) -> tuple[Iterable[tuple[str, str]], _Remarks]:
    model = solver_model(model)
    off = mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    pairs = list(collision_driver.geom_pairs(model))
    fatal = [*_options(model), *_parts(model), *_collisions(model, pairs)]
    if not fatal:
        try:
            mjx.make_data(mjx.put_model(model, impl="jax"), impl="jax")
        except NotImplementedError as error:
            fatal.append((f"MJX says: {str(error).rstrip('.')}", "Remove that from the model"))
    return fatal, _slow_on_mjx(model, [] if model.opt.disableflags & off else pairs)


def _options(model: mujoco.MjModel) -> _Remarks:
    option = model.opt
    for name, (known, every) in _OPTIONS.items():
        if (value := getattr(option, name)) not in set(known):
            choices = " or ".join(choice.name.lower() for choice in known)
            yield f"MJX has no {name} {_word(every(value))}", f"Choose {choices}"
    for bit in mujoco.mjtEnableBit.__members__.values():
        is_flag = bit.name.startswith("mjENBL")
        if is_flag and option.enableflags & bit.value and bit.value not in set(mjx.EnableBit):
            yield f"MJX has no flag {_word(bit)}", "Turn it off"
    has_fluid = option.density > 0 or option.viscosity > 0 or option.wind.any()
    if has_fluid and option.integrator == mjx.IntegratorType.IMPLICITFAST:
        yield "MJX has no fluid forces under implicitfast", "Choose the integrator Euler"


def _parts(model: mujoco.MjModel) -> _Remarks:
    if model.nflex:
        yield "MJX has no flexes", "Use rigid bodies and joints"
    for (kind, field), (known, every) in _PARTS.items():
        values = getattr(model, field)
        for value in sorted(set(values) - set(known)):
            names = _names(model, kind, np.flatnonzero(values == value))
            what = f"{field.split('_')[1]} {_word(every(value))}"
            yield f"MJX has no {kind} of {what} ({names})", "Remove or replace it"


def _collisions(model: mujoco.MjModel, pairs: list[_Pair]) -> _Remarks:
    missing: dict[tuple[int, ...], set[int]] = collections.defaultdict(set)
    padded = set()
    for first, second, pair in pairs:
        kinds = tuple(model.geom_type[[first, second]])
        margin = model.pair_margin[pair] if pair >= 0 else model.geom_margin[[first, second]]
        if not collision_driver.has_collision_fn(*kinds):
            missing[kinds] |= {first, second}
        elif {_MESH, _HFIELD} & set(kinds) and margin.any():
            padded |= {first, second}
    for kinds, geoms in missing.items():
        shapes = " with a ".join(_word(mujoco.mjtGeom(kind)) for kind in kinds)
        yield (
            f"MJX cannot collide a {shapes} ({_names(model, 'geom', geoms)})",
            "Use capsules or boxes, or part the geoms with contype and conaffinity",
        )
    if padded:
        names = _names(model, "geom", padded)
        yield f"MJX has no margin on meshes and heightfields ({names})", "Set margin to 0"


def _slow_anywhere(model: mujoco.MjModel) -> _Remarks:
    if model.opt.integrator == mjx.IntegratorType.RK4:
        yield "RK4 does four steps' work in each", "Choose Euler or implicitfast, if stable"


def _slow_on_mjx(model: mujoco.MjModel, pairs: list[_Pair]) -> _Remarks:
    yield from _slow_anywhere(model)
    for option, cap in SOLVER_CAPS.items():
        if (count := getattr(model.opt, option)) > 3 * cap:
            yield f"mjx_{option} is {count}, which every env may wait for", f"Try {cap}"
    limits: dict[int, int] = {}
    for *geoms, _ in pairs:
        is_convex = model.geom_type[geoms[0]] >= mujoco.mjtGeom.mjGEOM_BOX.value
        for mesh in (model.geom_dataid[g] for g in geoms if model.geom_type[g] == _MESH):
            most = _MOST_VERTICES_ON_CONVEX if is_convex else _MOST_VERTICES
            limits[mesh] = min(most, limits.get(mesh, most))
    for most in sorted(set(limits.values())):
        large = [x for x, limit in limits.items() if limit == most < _hull_size(model, x)]
        if large:
            yield (
                f"Colliding meshes have over {most} vertices ({_names(model, 'mesh', large)})",
                f'Collide with primitives, or give the meshes maxhullvert="{most}"',
            )
    if len(pairs) > _MOST_PAIRS:
        yield (
            f"Every step tests all {len(pairs):,} pairs of geoms, near or far",
            "Let fewer collide, with contype and conaffinity or with explicit pairs",
        )
    if (contacts := _contact_slots(model, pairs)) > _MOST_CONTACTS:
        yield (
            f"Every step solves for {contacts:,} contacts, touching or not",
            'Let fewer geoms collide, or add <numeric name="max_contact_points" data="16"/>',
        )


def _contact_slots(model: mujoco.MjModel, pairs: list[_Pair]) -> int:
    if all(collision_driver.has_collision_fn(*model.geom_type[geoms]) for *geoms, _ in pairs):
        return len(collision_driver.make_condim(model))
    return len(pairs)


def _hull_size(model: mujoco.MjModel, mesh: int) -> int:
    start = model.mesh_graphadr[mesh]
    return int(model.mesh_vertnum[mesh] if start < 0 else model.mesh_graph[start])


def _names(model: mujoco.MjModel, kind: str, ids: Iterable[Any]) -> str:
    names = [getattr(model, kind)(int(i)).name or f"{kind} {i}" for i in sorted(ids)]
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _word(constant: Any) -> str:
    return str(constant.name).split("_", 1)[1].lower()
