"""From placements and buffers to where everything is drawn, on the host."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.files import PathLike
from jaxenv._util.quaternions import conjugate, multiply, rotate
from jaxenv.core.task import Task
from jaxenv.physics.engine import on_host
from jaxenv.physics.poses import Placement, Poses, place
from jaxenv.render.dressing import dressed
from jaxenv.render.geoms import Geoms, has_surfaces, marker_geoms, tendon_geoms


class Frames(NamedTuple):
    """n moments, along the first axis of every array.

    `places` has a position and a wxyz quaternion for each of: the bodies, in their parents'
    frames; the bodies again for each ghost; and the shapes, in the world.
    """

    poses: Poses
    places: np.ndarray  # (n, (1 + ghosts) * nbody + shapes, 7)
    shapes: Geoms  # the markers and the tendons
    ghosts: list[Any]  # their markers


def drawn_model(task: Task, meshes: PathLike | None) -> mujoco.MjModel:
    model = task.model if meshes is None else dressed(task, meshes)
    if has_surfaces(model):
        raise ValueError(
            "A flex, a skin or a distance field cannot be drawn in a browser. Record a video."
        )
    return model


def frames_of(task: Task, data: mujoco.MjData, placements: Placement, buffers: Any) -> Frames:
    """`data` is of the drawn model, and is overwritten."""
    rows, quats = [], []
    for index, qpos in enumerate(placements.qpos):
        mocap = None if placements.mocap is None else placements.mocap[index]
        rows.append(place(data.model, data, Placement(qpos, mocap)))
        quats.append(data.xquat.astype(np.float32))
    poses = jax.tree.map(lambda *x: np.stack(x), *rows)
    with on_host():
        inputs = jax.device_get((task, poses, np.stack(quats), buffers))
        figures, shapes, ghosts = jax.device_get(_shapes(*inputs, data.model))
    turns = shapes.mat.reshape(-1, 9).astype(float)
    shape_quats = np.zeros((len(turns), 4))
    for quat, turn in zip(shape_quats, turns, strict=True):
        mujoco.mju_mat2Quat(quat, turn)
    loose = np.dstack([shapes.pos, shape_quats.reshape(*shapes.pos.shape[:2], 4)])
    # Rounded, so that what stands still is not sent again.
    return Frames(poses, np.hstack([*figures, loose]).round(4), shapes, ghosts)


def solid_markers(task: Task, model: mujoco.MjModel, poses: Poses, buffers: Any) -> Geoms:
    markers = [x for x in task.markers(buffers) if x.shape != "ghost"]
    return marker_geoms(model, poses, markers)


@functools.partial(jax.jit, static_argnames="model")
def _shapes(task: Task, poses: Poses, xquat: Any, buffers: Any, model: mujoco.MjModel) -> Any:
    def in_parents(pos: jax.Array, quat: jax.Array) -> jax.Array:
        back = conjugate(quat[model.body_parentid])
        shift = rotate(pos - pos[model.body_parentid], back)
        return jnp.hstack([shift, multiply(back, quat)])

    def one(poses: Poses, xquat: jax.Array, buffers: Any) -> Any:
        ghosts = [x for x in task.markers(buffers) if x.shape == "ghost"]
        figures = [in_parents(poses.xpos, xquat), *(in_parents(x.pos, x.quat) for x in ghosts)]
        shapes = solid_markers(task, model, poses, buffers) + tendon_geoms(model, poses)
        return figures, shapes, ghosts

    return jax.vmap(one)(poses, xquat, buffers)
