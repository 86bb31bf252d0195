"""Moving a task's goal by its markers, whatever its numbers mean."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxenv._util.quaternions import rotate
from jaxenv.core.task import Task
from jaxenv.physics.poses import Poses
from jaxenv.render.browser.frames import solid_markers

_NAMES = ("goal", "target")
_ITERATIONS = 8


def goal_field(buffers: Any) -> str | None:
    """The name of the buffer that holds a goal, if there is one."""
    fields = ((name, getattr(buffers, name, None)) for name in _NAMES)
    return next(
        (name for name, x in fields if jnp.issubdtype(getattr(x, "dtype", int), jnp.floating)), None
    )


@functools.partial(jax.jit, static_argnames=("model", "field"))
def moved_goal(
    task: Task,
    poses: Poses,
    buffers: Any,
    position: jax.Array,
    quat: jax.Array,
    model: mujoco.MjModel,
    field: str,
) -> jax.Array:
    """The goal whose markers are nearest to where a rigid motion takes those of `buffers`.

    The motion turns them by `quat` about the first, and carries that one to `position`.
    """
    start = getattr(buffers, field)

    def points(values: jax.Array) -> jax.Array:
        edited = buffers.replace(**{field: values.reshape(start.shape)})
        return solid_markers(task, model, poses, edited).pos

    before = points(start)
    wanted = position + rotate(before - before[0], quat)

    def gauss_newton(_: Any, values: jax.Array) -> jax.Array:
        slopes = jax.jacfwd(points)(values).reshape(-1, values.size)
        return values + jnp.linalg.lstsq(slopes, (wanted - points(values)).ravel(), 1e-4)[0]

    return jax.lax.fori_loop(0, _ITERATIONS, gauss_newton, start.ravel()).reshape(start.shape)
