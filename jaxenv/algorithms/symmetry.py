"""An env's left-right symmetry, as a network needs it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

import jax
import mujoco
import numpy as np

from jaxenv.core.env import Env, layers_of, observation_parts, task_name
from jaxenv.core.layout import Part
from jaxenv.core.mirror import Mirror
from jaxenv.core.task import entry_names
from jaxenv.physics.poses import Placement, place
from jaxenv.render.camera import aim
from jaxenv.render.picture import RenderOptions
from jaxenv.transforms.pixels import Pixels

_INVARIANT = Mirror((1,))


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """How a network's inputs and outputs change when left and right swap."""

    entries: tuple[tuple[str, Callable[[jax.Array], jax.Array]], ...]
    action: Mirror
    output: Mirror

    @classmethod
    def of(cls, env: Env, entries: str | tuple[str, ...]) -> Self:
        """For a network on those entries whose one output is a value, which does not change."""
        known = dict(env.task.mirrors())
        if "action" not in known:
            raise ValueError(
                f"{task_name(env)} has no symmetry. Leave symmetry out, or give the task a "
                "mirrors hook."
            )
        parts = observation_parts(env)
        maps = [(x, _entry(env, x, parts.get(x), known)) for x in entry_names("entries", entries)]
        return cls(tuple(maps), _sized(known["action"], "action", env.action_size), _INVARIANT)

    def observation(self, obs: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        return {name: mirror(obs[name]) for name, mirror in self.entries}

    def with_outputs(self, *outputs: Mirror) -> Self:
        return dataclasses.replace(self, output=Mirror.concatenate(outputs))


def is_symmetric(env: Env, entries: str | tuple[str, ...]) -> bool:
    """A user's robot, camera or extra observation may take a task's symmetry away."""
    try:
        Symmetry.of(env, entries)
    except ValueError:
        return False
    return True


def _entry(
    env: Env, entry: str, parts: list[Part] | None, known: Mapping[str, Mirror]
) -> Callable[[jax.Array], jax.Array]:
    for layer in layers_of(env).filters:
        if not (isinstance(layer, Pixels) and layer.creates == entry != "segmentation"):
            continue
        for view in layer.views:
            _check_centred(env.task.model, view)
        return _flipped
    if parts is None:
        raise ValueError(f"symmetry needs obs[{entry!r}] to be a vector of the task's, or pixels.")
    extras, mirrors = env.task.extra_observations, []
    for index, part in enumerate(parts):
        name = part.name or entry
        # An extra part may have the name of one of the critic's own, and then comes after it.
        is_extra = name in extras and all(x.name != name for x in parts[index + 1 :])
        is_extra = is_extra and entry in (extras[name].entries or ("policy", "critic"))
        if (mirror := extras[name].mirror if is_extra else known.get(name)) is None:
            remedy = "its Observation a mirror" if is_extra else "it in the task's mirrors hook"
            raise ValueError(f"symmetry needs the mirror of {name!r}: give {remedy}.")
        mirrors.append(_sized(mirror, name, part.size))
    return Mirror.concatenate(mirrors * layers_of(env).copies(entry))


def _sized(mirror: Mirror, name: str, size: int) -> Mirror:
    if not isinstance(mirror, Mirror) or len(mirror.signs) != size:
        raise ValueError(f"The mirror of {name!r} must be a jaxenv.Mirror of {size} values.")
    return mirror


def _flipped(image: jax.Array) -> jax.Array:
    return image[..., ::-1, :]


def _check_centred(model: mujoco.MjModel, view: RenderOptions) -> None:
    """Only such a camera sees the mirrored scene as the flipped picture."""
    with jax.ensure_compile_time_eval():
        poses = place(model, mujoco.MjData(model), Placement(model.qpos0))
        lens = aim(model, poses, view.camera_in(model))
        offset, across = np.abs([lens.pos[1], lens.mat[1, 0]])
    if offset > 0.01 * model.stat.extent or across < 0.999:
        raise ValueError(
            "symmetry needs a camera in the plane y = 0 that looks along it, as from straight "
            "behind the robot. Give with_pixels such a camera, or leave symmetry out."
        )
