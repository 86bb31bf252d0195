"""Cameras: the model's own by name, or one placed by eye and target."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.checks import check_name, check_names
from jaxenv._util.config import coerce_float
from jaxenv.physics.build import DEFAULT_CAMERA
from jaxenv.physics.names import part_names
from jaxenv.physics.poses import Poses
from jaxenv.render.geoms import frame_along

_DEFAULT_DIRECTION = np.array([0.6, -1.3, 0.6])  # from target to eye, in model extents


@dataclasses.dataclass(frozen=True)
class Camera:
    """A level camera. Lengths are in metres.

    Attributes:
        eye: (3,) where it stands; by default far enough from `target` to see the model.
        target: (3,) where it looks.
        track: a body to follow without turning. `eye` and `target` are then offsets from the
            centre of mass of that body and all that it carries.
        fovy: the vertical field of view, in degrees.
    """

    eye: tuple[float, ...] | None = None
    target: tuple[float, ...] = (0.0, 0.0, 0.0)
    track: str | None = None
    fovy: float = 45.0

    def __post_init__(self) -> None:
        for name in ("target",) if self.eye is None else ("target", "eye"):
            point = np.asarray(getattr(self, name))
            if point.shape != (3,) or point.dtype.kind not in "iuf" or not np.isfinite(point).all():
                raise ValueError(f"A camera's {name} must be 3 finite numbers, not {point}.")
            vars(self)[name] = tuple(point.astype(float).tolist())
        if self.eye == self.target:
            raise ValueError("A camera's eye and target are the same point: move one of them.")
        if not 0 < coerce_float("fovy", self.fovy) < 180:
            raise ValueError(f"fovy must be between 0 and 180 degrees, not {self.fovy}.")


CameraChoice = str | Camera | None
"""A camera of the model by name, a `Camera`, or None for the model's first."""


class Lens(NamedTuple):
    """A camera's pose. The columns of `mat` (3, 3) point right, up and backward."""

    pos: jax.Array
    mat: jax.Array
    fovy: float
    intrinsics: np.ndarray | None = None  # (2, 2) focal lengths and principal point, in pictures

    def in_pixels(self, width: int, height: int) -> tuple[list[float], list[float]]:
        """The focal lengths along x and y, and the principal point from the top left."""
        if self.intrinsics is None:
            return [height / 2 / math.tan(math.radians(self.fovy) / 2)] * 2, [width / 2, height / 2]
        focal, shift = self.intrinsics * (width, height)
        return focal.tolist(), (np.array([width, height]) / 2 - shift).tolist()


def camera_from_plain(value: Any) -> Any:
    """A config's camera, or its list of them: a name, or a table of a `Camera`'s fields."""
    if isinstance(value, list):
        return [camera_from_plain(entry) for entry in value]
    if not isinstance(value, Mapping):
        return value
    check_names("camera setting", value, [field.name for field in dataclasses.fields(Camera)])
    return Camera(**value)


def check_camera(model: mujoco.MjModel, camera: CameraChoice) -> None:
    if isinstance(camera, Camera):
        if camera.track is not None:
            check_name("body", camera.track, part_names(model, "body"))
    elif camera is not None:
        check_name("camera", camera, part_names(model, "camera"))


def model_camera(model: mujoco.MjModel, camera: CameraChoice) -> int | None:
    """The id of the model's camera that is meant, if one is."""
    if isinstance(camera, str):
        return int(model.camera(camera).id)
    is_default = camera is None and model.ncam
    return part_names(model, "camera").get(DEFAULT_CAMERA, 0) if is_default else None


def aim(model: mujoco.MjModel, poses: Poses, camera: CameraChoice) -> Lens:
    if (index := model_camera(model, camera)) is not None:
        mat = poses.cam_xmat[index].reshape(3, 3)
        sensor = model.cam_sensorsize[index]
        intrinsics = model.cam_intrinsic[index].reshape(2, 2) / sensor if sensor.all() else None
        return Lens(poses.cam_xpos[index], mat, model.cam_fovy[index], intrinsics)
    if not isinstance(camera, Camera):
        return _placed(model, Camera(), anchor=poses.subtree_com[0])
    if camera.track is None:
        return _placed(model, camera, anchor=jnp.zeros(3))
    return _placed(model, camera, anchor=poses.subtree_com[model.body(camera.track).id])


def _placed(model: mujoco.MjModel, camera: Camera, anchor: jax.Array) -> Lens:
    target = np.array(camera.target)
    eye = target + model.stat.extent * _DEFAULT_DIRECTION if camera.eye is None else camera.eye
    return Lens(anchor + np.array(eye), frame_along(jnp.array(eye - target)), camera.fovy)
