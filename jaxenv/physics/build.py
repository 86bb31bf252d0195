"""Small helpers for writing scenes as `MjSpec`s."""

import re
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

BOX = mujoco.mjtGeom.mjGEOM_BOX
CAPSULE = mujoco.mjtGeom.mjGEOM_CAPSULE
CYLINDER = mujoco.mjtGeom.mjGEOM_CYLINDER
ELLIPSOID = mujoco.mjtGeom.mjGEOM_ELLIPSOID
PLANE = mujoco.mjtGeom.mjGEOM_PLANE
SPHERE = mujoco.mjtGeom.mjGEOM_SPHERE
SLIDE = mujoco.mjtJoint.mjJNT_SLIDE
X, Y, Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)

ORANGE = (0.93, 0.52, 0.18, 1)
TEAL = (0.13, 0.55, 0.62, 1)
WHITE = (0.92, 0.92, 0.9, 1)
SILVER = (0.76, 0.78, 0.82, 1)
CHARCOAL = (0.16, 0.17, 0.19, 1)
UNSEEN = (0, 0, 0, 0)
_FLOOR = (0.72, 0.75, 0.79, 1)
GROUND: dict[str, Any] = {"contype": 0, "condim": 1}
"""For geoms that collide with a robot, and not with each other."""
FIRM = (0.99, 0.995)
"""The start of a `solimp` that yields a fifth as much as MuJoCo's default, or less."""
CONTACT_FIELDS = (
    *("contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp"),
    *("margin", "gap", "adhesion", "surfacevel"),
)
DEFAULT_CAMERA = "jaxenv/default"
"""A camera of this name is the default, though it is not the model's first."""
_NOT_SETTINGS = r"_.*|name|id|signature|info|classname|compiler|plugin|parent|frame|alt"


def new_scene(name: str, timestep: float, disable: str = "", **floor: Any) -> mujoco.MjSpec:
    """A scene with an endless plane, "floor". Angles in it are written in degrees.

    `disable` names MuJoCo's flags to turn off, such as "gravity contact".
    """
    spec = mujoco.MjSpec()
    spec.modelname = name
    spec.option.timestep = timestep
    for flag in disable.split():
        spec.option.disableflags |= getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")
    add_floor(spec, **floor)
    return spec


def add_floor(spec: mujoco.MjSpec, name: str = "floor", **settings: Any) -> mujoco.MjsGeom:
    return spec.worldbody.add_geom(name=name, type=PLANE, size=(0, 0, 1), rgba=_FLOOR, **settings)


def unreadable(path: Any, error: ValueError) -> ValueError:
    remedy = (
        ' If a folder occurs twice in that path, add strippath="true" to the file\'s <compiler>.'
    )
    return ValueError(
        f"MuJoCo cannot read {path}: {error}" + remedy * ("opening file" in str(error))
    )


def add_ground(spec: mujoco.MjSpec, **shape: Any) -> None:
    """Adds a piece of terrain, which meets all that the floor meets, and in the same way."""
    geom = spec.worldbody.add_geom(**shape)
    copy_fields(spec.geom("floor"), geom, CONTACT_FIELDS)
    for pair in [x for x in spec.pairs if "floor" in (x.geomname1, x.geomname2)]:
        geom.name = geom.name or f"ground{len(spec.worldbody.geoms)}"
        copy_fields(pair, twin := spec.add_pair())
        setattr(twin, "geomname1" if pair.geomname1 == "floor" else "geomname2", geom.name)


def copy_fields(original: Any, copy: Any, fields: Sequence[str] | None = None) -> None:
    """From one part of a spec to another of its kind; by default all that it sets but its name."""
    for field in fields or (x for x in dir(original) if not re.fullmatch(_NOT_SETTINGS, x)):
        if not callable(value := getattr(original, field)):
            setattr(copy, field, list(value) if field == "userdata" else value)


def add_camera(
    body: mujoco.MjsBody, name: str, eye: ArrayLike, target: ArrayLike = (0, 0, 0)
) -> None:
    """Adds a level camera. On a moving body it follows the centre of mass without turning."""
    aim(camera := body.add_camera(name=name), eye, target)
    if body.name != "world":
        camera.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM


def aim(camera: mujoco.MjsCamera, eye: ArrayLike, target: ArrayLike = (0, 0, 0)) -> None:
    back = np.subtract(eye, target)
    right = np.cross(Z, back)
    camera.pos, camera.alt.type = eye, mujoco.mjtOrientation.mjORIENTATION_XYAXES
    camera.alt.xyaxes = [*right, *np.cross(back, right)]


def add_motor(spec: mujoco.MjSpec, target: str, gear: float) -> mujoco.MjsActuator:
    """Drives a joint or tendon with a force or torque of `gear` times a control in [-1, 1]."""
    kind = mujoco.mjtTrn.mjTRN_TENDON if spec.tendon(target) else mujoco.mjtTrn.mjTRN_JOINT
    motor = spec.add_actuator(name=target, target=target, trntype=kind, ctrlrange=(-1, 1))
    motor.gear[0] = gear
    return motor


def tune_mjx(
    spec: mujoco.MjSpec,
    *,
    contacts: int | None = None,
    planes_only: Sequence[str] = (),
) -> None:
    """Adds the custom fields that `mjx` and `simd` read; docs/engines.md explains them."""
    if contacts is not None and not spec.numeric("max_contact_points"):
        spec.add_numeric(name="max_contact_points", size=1, data=[contacts])
    if planes_only:
        spec.add_text(name="mjx_planes_only", data=" ".join(planes_only))
