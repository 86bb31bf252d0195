"""Draws poses on the host, with the renderer that suits the scene."""

import functools
from typing import Any

import jax
import mujoco
import numpy as np

from jaxenv._util.checks import check_name
from jaxenv._util.files import PathLike
from jaxenv.core.task import Task
from jaxenv.physics.engine import on_host
from jaxenv.physics.poses import Placement, Poses, place
from jaxenv.render.camera import CameraChoice, check_camera, model_camera
from jaxenv.render.dressing import dressed
from jaxenv.render.geoms import has_surfaces
from jaxenv.render.picture import RenderOptions, picture


class Renderer:
    """`renderer(placement, buffers)` is a picture. What cannot be drawn is refused at once."""

    def __init__(
        self, task: Task, options: RenderOptions, renderer: str, meshes: PathLike | None = None
    ) -> None:
        check_name("renderer", renderer, ("auto", "raycast", "opengl"))
        if meshes is not None and options.mode == "segmentation":
            raise ValueError("Segmentation gives the ids of the task's geoms: leave meshes out.")
        self._model = model = task.model if meshes is None else dressed(task, meshes)
        check_camera(model, options.camera)
        self._task, self._options, self._data = task, options, mujoco.MjData(model)
        if renderer == "raycast":
            check_castable(model, options.camera_in(model), "Use renderer='opengl'.")
        needs_opengl = _uncastable(model, options.camera_in(model))
        self._opengl = None
        if renderer == "opengl" or (renderer == "auto" and needs_opengl):
            from jaxenv.render.opengl import opengl_renderer

            self._opengl = opengl_renderer(model, options)

    def __call__(self, placement: Placement, buffers: Any) -> np.ndarray:
        poses = place(self._model, self._data, placement)
        if self._opengl:
            return self._opengl(self._data, poses, self._task.markers(buffers))
        with on_host():  # on a GPU, each trip of the caster's loops would wait for the host
            inputs = jax.device_get((self._task, poses, buffers))
            return np.asarray(_ray_cast(*inputs, self._model, self._options))


def check_castable(model: mujoco.MjModel, camera: CameraChoice, remedy: str) -> None:
    check_camera(model, camera)
    if obstacle := _uncastable(model, camera):
        raise ValueError(f"The ray caster cannot draw this, since {obstacle}. {remedy}")


def _uncastable(model: mujoco.MjModel, camera: CameraChoice) -> str | None:
    if has_surfaces(model):
        return "the scene shows a flex, a skin or a distance field"
    index = model_camera(model, camera)
    if (
        index is not None
        and model.cam_projection[index] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE.value
    ):
        return "the camera is not a perspective one"
    return None


@functools.partial(jax.jit, static_argnames=("model", "options"))
def _ray_cast(
    task: Task, poses: Poses, buffers: Any, model: mujoco.MjModel, options: RenderOptions
) -> jax.Array:
    return picture(model, poses, task.markers(buffers), options)
