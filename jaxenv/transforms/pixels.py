"""Pictures of a state: as an observation, or on demand."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.files import PathLike
from jaxenv.core.env import Env, layers_of, refuse_batch, with_layers
from jaxenv.core.layers import Filter
from jaxenv.core.state import Arrays, State
from jaxenv.core.task import Task
from jaxenv.physics import Engine
from jaxenv.physics.poses import Placement
from jaxenv.render.camera import CameraChoice
from jaxenv.render.looks import Look, checked_widths
from jaxenv.render.picture import Mode, RenderOptions, picture
from jaxenv.render.renderer import Renderer, check_castable

_ENTRIES = {"rgb": "pixels", "depth": "depth", "segmentation": "segmentation"}
_FARTHEST = 20.0  # m; an observation must be finite
_MOST_CAMERAS = 8


@dataclasses.dataclass(frozen=True)
class LookSeed(Filter):
    """Two numbers for each episode, which decide its randomised look."""

    creates = "look"

    def apply(
        self, task: Task, engine: Engine, state: State, last: Arrays | None, is_step: bool
    ) -> Arrays:
        drawn = jax.random.uniform(state.key, (2,), jnp.float32) if last is None else last["look"]
        return state.obs.copy({"look": drawn})

    def undo(self, obs: Arrays) -> Arrays:
        return obs.pop("look")[0]


class _Observed(RenderOptions):
    markers: bool = True

    def camera_in(self, model: mujoco.MjModel) -> CameraChoice:
        """Never a video's by default, so that all modes see through the same one."""
        return self.camera


@dataclasses.dataclass(frozen=True)
class Pixels(Filter):
    views: tuple[_Observed, ...]  # which differ in their cameras alone
    randomize: FrozenDict[str, float]
    obstacle = "the ray caster of with_pixels"

    @property
    def creates(self) -> str:  # type: ignore[override]
        return _ENTRIES[self.views[0].mode]

    @property
    def arguments(self) -> dict[str, Any]:
        """Of `with_pixels`. Those that not every stored run has are left out at their defaults."""
        view, cameras = self.views[0], [view.camera for view in self.views]
        always = {
            x: getattr(view, x) for x in ("width", "height", "camera", "shadows", "antialias")
        }
        others = {
            "camera": cameras[1:] and cameras,
            "mode": view.mode != "rgb" and view.mode,
            "details": view.details,
            "randomize": dict(self.randomize),
        }
        hidden = {} if view.markers else {"markers": False}
        return always | {name: x for name, x in others.items() if x} | hidden

    def apply(
        self, task: Task, engine: Engine, state: State, last: Arrays | None, is_step: bool
    ) -> Arrays:
        images = []
        for view in self.views:
            look = None
            if self.randomize:
                words = jnp.int32(state.obs["look"][-2:] * 2**24)
                key = functools.reduce(jax.random.fold_in, words, jax.random.key(0))
                look = Look.draw(key, task.model, view.camera, self.randomize)
            image = _traced_picture(
                task, state.physics.placement, state.buffers, engine, view, look
            )
            image = jnp.minimum(image, _FARTHEST) if view.mode == "depth" else image
            images.append(jnp.atleast_3d(image))
        return state.obs.copy({self.creates: jnp.concatenate(images, axis=-1)})

    def undo(self, obs: Arrays) -> Arrays:
        return obs.pop(self.creates)[0]


def with_pixels(
    env: Env,
    *,
    width: int = 64,
    height: int = 64,
    camera: CameraChoice | Sequence[CameraChoice] = None,
    shadows: bool = True,
    antialias: bool = False,
    mode: Mode = "rgb",
    details: bool = False,
    markers: bool = True,
    randomize: bool | Mapping[str, float] = False,
) -> Env:
    """An env that ray casts pictures inside its step. Apply it once for each `mode` that you want.

    Args:
        env: the env to extend.
        width, height, shadows, antialias, details: as for `draw`.
        camera: one as for `draw`, but by default always the model's first; or a list of n, whose
            pictures are joined along the last axis.
        markers: whether the task's markers, such as goals and commands, show as solid shapes.
        mode: "rgb" adds `obs["pixels"]`, uint8 (height, width, 3 n). "depth" adds `obs["depth"]`,
            float32 (height, width, n) in m and at most 20, and "segmentation" an int32 entry of
            that name and shape.
        randomize: whether each episode draws its own look, or half-widths for any of "colour" (of
            RGB from 0 to 1), "light" (a share), "camera_position" (m) and "camera_angle" (rad).
            It adds `obs["look"]`, the episode's seed for them.
    """
    cameras = camera if isinstance(camera, list | tuple) else [camera]
    if not 0 < len(cameras) <= _MOST_CAMERAS:
        raise ValueError(f"with_pixels takes 1 to {_MOST_CAMERAS} cameras, not {len(cameras)}.")
    looks = {"shadows": shadows, "antialias": antialias, "details": details, "markers": markers}
    options = _Observed(width=width, height=height, mode=mode).replace(**looks)
    views = tuple(options.replace(camera=x) for x in cameras)
    layer = Pixels(views, FrozenDict(checked_widths(randomize, mode)))
    filters = layers_of(env).filters
    for view in views:
        _check_traceable(env.task, view)
    seed = (LookSeed(),) if layer.randomize and LookSeed() not in filters else ()
    for added in (x.creates for x in (*seed, layer) if x.creates in env.observation_spec):
        raise ValueError(f"This env has obs[{added!r}] already: apply with_pixels once for a mode.")
    return with_layers(env, filters=(*filters, *seed, layer))


def draw(
    env: Env,
    state: State,
    *,
    renderer: str = "auto",
    meshes: PathLike | None = None,
    **options: Any,
) -> Any:
    """A picture of one env's state. Under `jit` and `vmap` it uses the ray caster.

    Args:
        env: the env that `state` belongs to.
        state: one env's state.
        renderer: "raycast", "opengl" (MuJoCo's own), or "auto": OpenGL only for what the ray
            caster refuses.
        meshes: an MJCF or URDF of the same robot, whose looks replace the model's. Not under `jit`.
        **options: `width=480` and `height=360`, in pixels and at most 4,096; `camera`, one of
            the model's by name or a `Camera`, by default "video" or else its first;
            `shadows=True`; `antialias=True`; `mode="rgb"`; and `details=True`, for textures,
            tendons, translucency, darker creases and a ground that contrasts with the robot.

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
            Renderer(env.task, chosen, renderer, meshes)(state.physics.placement, state.buffers)
        )
    if meshes is not None:
        raise ValueError("meshes does not work under jit and vmap: leave it out.")
    if renderer not in ("auto", "raycast"):
        raise ValueError(f"Only the ray caster works under jit and vmap, not {renderer!r}.")
    _check_traceable(env.task, chosen)
    return _traced_picture(*inputs, engine, chosen)


def _check_traceable(task: Task, options: RenderOptions) -> None:
    remedy = "Use a perspective camera, and a scene of geoms alone."
    check_castable(task.model, options.camera_in(task.model), remedy)


@functools.partial(jax.jit, static_argnames=("engine", "options"))
def _traced_picture(
    task: Task,
    placement: Placement,
    buffers: Any,
    engine: Engine,
    options: RenderOptions,
    look: Look | None = None,
) -> jax.Array:
    markers = task.markers(buffers) if getattr(options, "markers", True) else []
    placement, markers = jax.lax.stop_gradient((placement, markers))
    return picture(task.model, engine.locate(placement), markers, options, look)
