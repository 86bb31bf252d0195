"""Small helpers for writing scenes as `MjSpec`s."""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

BOX = mujoco.mjtGeom.mjGEOM_BOX
CAPSULE = mujoco.mjtGeom.mjGEOM_CAPSULE
CYLINDER = mujoco.mjtGeom.mjGEOM_CYLINDER
SPHERE = mujoco.mjtGeom.mjGEOM_SPHERE
SLIDE = mujoco.mjtJoint.mjJNT_SLIDE
X, Y, Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)

ORANGE = (0.93, 0.52, 0.18, 1)
TEAL = (0.13, 0.55, 0.62, 1)
SILVER = (0.76, 0.78, 0.82, 1)
CHARCOAL = (0.16, 0.17, 0.19, 1)
_FLOOR = (0.72, 0.75, 0.79, 1)


def new_scene(name: str, timestep: float, **floor: Any) -> mujoco.MjSpec:
    """A scene with an endless plane, "floor". Angles in it are written in degrees."""
    spec = mujoco.MjSpec()
    spec.modelname = name
    spec.option.timestep = timestep
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    spec.worldbody.add_geom(name="floor", type=plane, size=(0, 0, 1), rgba=_FLOOR, **floor)
    return spec


def add_camera(
    body: mujoco.MjsBody, name: str, eye: ArrayLike, target: ArrayLike = (0, 0, 0)
) -> None:
    """Adds a level camera. On a moving body it follows the centre of mass without turning."""
    back = np.subtract(eye, target)
    right = np.cross(Z, back)
    camera = body.add_camera(name=name, pos=eye, xyaxes=[*right, *np.cross(back, right)])
    if body.name != "world":
        camera.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM


def add_motor(spec: mujoco.MjSpec, joint: str, gear: float) -> None:
    """Drives a joint with a force or torque of `gear` times a control in [-1, 1]."""
    motor = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    motor.ctrlrange = (-1, 1)
    motor.gear[0] = gear
