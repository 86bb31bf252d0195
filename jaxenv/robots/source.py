"""A user's model file, kept as it is, and made ready to have a task's scene added to it."""

import dataclasses
import fnmatch
import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import mujoco
import numpy as np

from jaxenv._util.checks import check_name, shown
from jaxenv._util.files import PathLike
from jaxenv.physics import build
from jaxenv.physics.names import part_names

ByJoint = float | Mapping[str, float]
"""One value for all joints, or values by names and patterns, of which a later one wins."""
FRAME = "jaxenv/frame"
"""The site that the tasks read: a legged robot's base, or an arm's tool."""
ROBOT_BIT, GROUND_BIT, _OBJECT_BIT = 1 << 27, 1 << 28, 1 << 29
FREE = mujoco.mjtJoint.mjJNT_FREE.value

_GROUNDS = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
_QUAT = mujoco.mjtOrientation.mjORIENTATION_QUAT


@dataclasses.dataclass(frozen=True)
class Source:
    """The model that a description was read from, and that the tasks simulate.

    Attributes:
        resting: the home positions of the joints that have no servo, by name.
        longest_timestep: beyond it the servos are unstable, in s.
        simplify: the simplifications that were asked for.
        remake: reads the robot again, given `simplify=`.
    """

    digest: str
    resting: tuple[tuple[str, Any], ...]
    longest_timestep: float
    simplify: tuple[str, ...]
    spec: mujoco.MjSpec = dataclasses.field(compare=False)
    remake: Callable[..., Any] = dataclasses.field(compare=False)

    @classmethod
    def of(
        cls, spec: mujoco.MjSpec, home: np.ndarray, driven: Collection[str], **rest: Any
    ) -> Self:
        """`home` is a whole `qpos`."""
        model = spec.compile()
        binary = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, binary)
        positions = np.split(home, model.jnt_qposadr[1:])
        resting = tuple(
            (joint.name, floats(x) if len(x) > 1 else float(x[0]))
            for joint, x in zip(spec.joints, positions, strict=True)
            if joint.name not in driven and joint.type != FREE
        )
        return cls(hashlib.sha256(binary.tobytes()).hexdigest(), resting, spec=spec, **rest)

    def timing(self, period: float) -> dict[str, Any]:
        """The task's options for the file's own timestep, and a control period near `period` s."""
        timestep = self.spec.option.timestep
        return {"timestep": timestep, "substeps": substeps_in(period, timestep)}

    def scene(self, timestep: float, readings: Collection[str] = ()) -> mujoco.MjSpec:
        """A copy to add to. A sensor that is named as one of the `readings` becomes "file/NAME"."""
        if timestep > self.longest_timestep:
            raise ValueError(
                f"The robot's servos are unstable at a timestep of {timestep:g} s. Leave timestep "
                f"out, keep it under {self.longest_timestep:.2g} s, or give softer gains."
            )
        spec = self.spec.copy()
        spec.option.timestep = timestep
        for sensor in spec.sensors:
            sensor.name = f"file/{sensor.name}" if sensor.name in readings else sensor.name
        return spec


def read_model(path: PathLike, is_floating: bool = False) -> mujoco.MjSpec:
    """An MJCF or a URDF, with all its bodies. A URDF's root gets a free joint if `is_floating`."""
    if not (file := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    try:
        spec = mujoco.MjSpec.from_file(str(file.absolute()))
        spec.compiler.fusestatic = False  # or a foot would lose its name
        is_fixed = all(joint.type != FREE for joint in spec.joints)
        if is_floating and is_fixed and file.suffix.lower() == ".urdf":
            spec.worldbody.first_body().add_freejoint()
        spec.compile()
    except ValueError as error:
        raise build.unreadable(path, error) from error
    return spec


def isolate(spec: mujoco.MjSpec, base: mujoco.MjsBody) -> None:
    """Leaves the tree of `base` on a plane, "floor", that has the contacts of the file's ground."""
    model = spec.compile()
    _fix_inertias(spec, model)
    own = model.body_rootid[model.geom_bodyid] == base.id
    others = [geom for geom, is_own in zip(spec.geoms, own, strict=True) if not is_own]
    solid = solid_geoms(model)
    ground = next((x for x in others if x.type in _GROUNDS and solid[x.id]), None)
    _reset_defaults(spec)
    for geom in spec.geoms:
        geom.contype |= ROBOT_BIT if own[geom.id] and (geom.contype or geom.conaffinity) else 0
    floor = build.add_floor(spec, name="")
    if ground:
        build.copy_fields(ground, floor, build.CONTACT_FIELDS)
        floor.conaffinity |= _OBJECT_BIT
    floor.conaffinity |= GROUND_BIT

    gone = {geom.name for geom in others} - {"", ground.name if ground else ""}
    for part in (*spec.keys, *(x for x in spec.pairs if {x.geomname1, x.geomname2} & gone)):
        spec.delete(part)
    if ground and ground.name:
        _rename_geom(spec, ground.name, "floor")
        ground.name = ""
    world = spec.worldbody
    scenery = [body for body in world.bodies if body.id != base.id]
    for scenic in (*scenery, *(x for x in others if x.parent.id == 0), *world.cameras):
        spec.delete(scenic)
    for hfield in spec.hfields:
        spec.delete(hfield)
    floor.name = "floor"
    for kind, parts in (("body", spec.bodies), ("joint", spec.joints)):
        for index, named in enumerate(parts):
            named.name = named.name or f"{kind}{index}"


def home_pose(model: mujoco.MjModel, home: str | Mapping[str, float]) -> np.ndarray:
    """A whole `qpos`, of a keyframe or from angles by joint."""
    if isinstance(home, str):
        check_name("keyframe", home, part_names(model, "key"))
        return np.array(model.key(home).qpos)
    qpos, scalar = model.qpos0.copy(), model.jnt_type >= build.SLIDE.value
    qpos[model.jnt_qposadr[scalar]] = 0
    joints = {name: i for name, i in part_names(model, "joint").items() if scalar[i]}
    for name, angle in by_joint("home", home, joints).items():
        qpos[model.jnt_qposadr[joints[name]]] = angle
    return qpos


def by_joint(what: str, values: ByJoint, joints: Collection[str]) -> dict[str, float]:
    patterns = values if isinstance(values, Mapping) else {"*": values}
    winners: dict[str, str] = {}
    for pattern, value in patterns.items():
        if isinstance(value, bool | str) or not np.isscalar(value) or not np.isfinite(value):
            raise ValueError(f"The {what} of {pattern!r} must be a number, not {shown(value)}.")
        matches = [x for x in joints if x == pattern or fnmatch.fnmatchcase(x, str(pattern))]
        if not matches:
            check_name("joint", pattern, joints)
        winners |= dict.fromkeys(matches, pattern)
    for pattern in patterns.keys() - winners.values():
        raise ValueError(f"Later patterns override the {what} of {pattern!r}. Put it after them.")
    return {joint: float(patterns[pattern]) for joint, pattern in winners.items()}


def add_frame(spec: mujoco.MjSpec, body: mujoco.MjsBody, alias: str, **pose: Any) -> None:
    """The site `FRAME`, and one named `alias` as on the built-in robots, unless that is taken."""
    for name in (FRAME, alias):
        if not spec.site(name):
            _unshaped(body.add_site(), name=name, group=5, **pose)


def add_shape(body: mujoco.MjsBody, **settings: Any) -> mujoco.MjsGeom:
    """A geom that takes its contact settings from the body's class, but no shape or pose."""
    return _unshaped(body.add_geom(), meshname="", **settings)


def _unshaped(part: Any, **settings: Any) -> Any:
    place(part, (0, 0, 0))
    part.type, part.fromto[0] = build.SPHERE, np.nan
    if "size" in settings:
        settings["size"] = np.pad(settings["size"], (0, 3 - len(settings["size"])))
    for name, value in settings.items():
        setattr(part, name, value)
    return part


def place(body: mujoco.MjsBody, pos: Any, quat: Any = (1, 0, 0, 0)) -> None:
    body.pos, body.quat, body.alt.type = pos, quat, _QUAT


def solid_geoms(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom,) which can touch something."""
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[[*model.pair_geom1, *model.pair_geom2]] = True
    return is_solid


def meets_floor(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom,) which can touch the floor."""
    floor = model.geom("floor")
    meets = (model.geom_contype & floor.conaffinity | model.geom_conaffinity & floor.contype) != 0
    pairs = np.c_[model.pair_geom1, model.pair_geom2]
    meets[pairs[(pairs == floor.id).any(axis=1)]] = True
    return meets & (model.geom_bodyid > 0)


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def joints_above(model: mujoco.MjModel, body: int) -> list[int]:
    """The ids of the joints that move a body, from the root down."""
    own = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
    return [*joints_above(model, model.body_parentid[body]), *own] if body else []


def floats(values: Iterable[Any]) -> tuple[float, ...]:
    return tuple(map(float, values))


def _fix_inertias(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """So that no later change of geoms, and no object of the task's, alters them."""
    for body in spec.bodies[1:]:
        found = model.body(body.id)
        body.mass, body.ipos, body.iquat = found.mass[0], found.ipos, found.iquat
        body.inertia, body.explicitinertial, body.ialt.type = found.inertia, True, _QUAT
        body.fullinertia[0] = np.nan
    inertial = "inertiafromgeom inertiagrouprange settotalmass boundmass boundinertia discardvisual"
    build.copy_fields(mujoco.MjSpec().compiler, spec.compiler, inertial.split())


def _reset_defaults(spec: mujoco.MjSpec) -> None:
    """The file's parts have taken theirs. What a task adds gets MuJoCo's, and meets the robot."""
    plain = mujoco.MjSpec()
    for kind in ("geom", "joint", "site", "camera", "actuator", "pair"):
        build.copy_fields(getattr(plain.default, kind), getattr(spec.default, kind))
    spec.default.geom.contype |= _OBJECT_BIT
    spec.default.geom.conaffinity |= ROBOT_BIT


def _rename_geom(spec: mujoco.MjSpec, old: str, new: str) -> None:
    """In all that refers to it."""
    geom = mujoco.mjtObj.mjOBJ_GEOM
    uses = [(pair, f"geomname{side}") for pair in spec.pairs for side in (1, 2)]
    for side in ("obj", "ref"):
        uses += [(x, f"{side}name") for x in spec.sensors if getattr(x, f"{side}type") == geom]
    for part, field in uses:
        if getattr(part, field) == old:
            setattr(part, field, new)


def substeps_in(period: float, timestep: float) -> int:
    return max(1, round(period / timestep))
