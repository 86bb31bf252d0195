"""Pictures of a state: as an observation, or on demand."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxenv.core.env import Env, layers_of, refuse_batch, with_layers
from jaxenv.core.layers import Filter
from jaxenv.core.state import Arrays, State
from jaxenv.core.task import Task
from jaxenv.physics import Engine
from jaxenv.physics.poses import Placement
from jaxenv.render.camera import CameraChoice
from jaxenv.render.picture import RenderOptions, picture
from jaxenv.render.renderer import Renderer, check_castable


@dataclasses.dataclass(frozen=True)
class Pixels(Filter):
    options: RenderOptions
    creates = "pixels"
    obstacle = "the ray caster of with_pixels"

    def apply(
        self, task: Task, engine: Engine, state: State, last: Arrays | None, is_step: bool
    ) -> Arrays:
        return state.obs.copy(
            {
                "pixels": _traced_picture(
                    task, state.physics.placement, state.buffers, engine, self.options
                )
            }
        )

    def undo(self, obs: Arrays) -> Arrays:
        return obs.pop("pixels")[0]


def with_pixels(
    env: Env,
    *,
    width: int = 64,
    height: int = 64,
    camera: CameraChoice = None,
    shadows: bool = True,
    antialias: bool = False,
) -> Env:
    """An env whose `obs["pixels"]`, uint8 (height, width, 3), is ray cast inside its step.

    The arguments are those of `draw`. Textured shapes show their plain colour.
    """
    options = RenderOptions(
        width=width, height=height, camera=camera, shadows=shadows, antialias=antialias
    )
    filters = (*layers_of(env).filters, Pixels(options))
    _check_traceable(env.task, options)
    if "pixels" in env.observation_spec:
        raise ValueError("This env has obs['pixels'] already: apply with_pixels once.")
    return with_layers(env, filters=filters)


def draw(env: Env, state: State, *, renderer: str = "auto", **options: Any) -> Any:
    """A picture of one env's state. Under `jit` and `vmap` it uses the ray caster.

    Args:
        env: the env that `state` belongs to.
        state: one env's state.
        renderer: "raycast", "opengl" (MuJoCo's own), or "auto": OpenGL only for a scene with
            meshes or textures.
        **options: `width=480` and `height=360`, in pixels and at most 4,096; `camera`, one of
            the model's by name or a `Camera`, by default the model's first; `shadows=True`;
            `antialias=True`; and `mode="rgb"`.

    Returns:
        For "rgb", uint8 (height, width, 3). For "depth", float32 (height, width): metres along
        the camera's axis, and inf for the sky. For "segmentation", int32 (height, width): geom
        ids, -1 for the sky, and `ngeom + i` for the task's marker i.
    """
    chosen, engine = RenderOptions().replace(**options), layers_of(env).engine
    refuse_batch("jaxenv.draw", state)
    inputs = env.task, state.physics.placement, state.buffers
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(inputs)):
        return np.array(
            Renderer(env.task, chosen, renderer)(state.physics.placement, state.buffers)
        )
    if renderer not in ("auto", "raycast"):
        raise ValueError(f"Only the ray caster works under jit and vmap, not {renderer!r}.")
    _check_traceable(env.task, chosen)
    return _traced_picture(*inputs, engine, chosen)


def _check_traceable(task: Task, options: RenderOptions) -> None:
    remedy = "Use a perspective camera, and hide meshes by moving them to geom group 3 or above."
    check_castable(task.model, options.camera, remedy)


@functools.partial(jax.jit, static_argnames=("engine", "options"))
def _traced_picture(
    task: Task, placement: Placement, buffers: Any, engine: Engine, options: RenderOptions
) -> jax.Array:
    placement, markers = jax.lax.stop_gradient((placement, task.markers(buffers)))
    return picture(task.model, engine.locate(placement), markers, options, by_tiles=False)
