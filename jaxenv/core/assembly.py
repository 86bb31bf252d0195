"""Readies a task to run: applies options, builds its scene and weighs each reward term."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import mujoco

from jaxenv._util.checks import check_names
from jaxenv._util.config import Config, pin, watched
from jaxenv._util.tree import strongly_typed
from jaxenv.core import hooks
from jaxenv.core.task import Task
from jaxenv.physics import Reading, Scene


def assemble(original: Task, options: Mapping[str, Any]) -> tuple[Task, Scene]:
    if "name" in options:
        raise ValueError(
            "name is not an option: it says which task this is, and picks its presets."
        )
    task = original.replace(**options)
    if task._attachment is None:
        task = _with_scene(task)
    terms = jax.eval_shape(_raw_terms, task, jax.random.key(0))

    inherited = _inherited_weights(task)
    if type(task).__module__.startswith("jaxenv."):
        inherited |= type(task).weights
    # An option or a subclass may do away with a term, and its old weight is then no typing error.
    outdated = set(inherited if original._attachment is None else original.weights)
    check_names(
        "reward term", set(task.weights) - (outdated - set(options.get("weights", ()))), terms
    )
    weights = declared_weights(task)
    return Config.replace(
        task, weights={name: weights.get(name, 1.0) for name in terms}
    ), task._attachment


def declared_weights(task: Task) -> dict[str, Any]:
    """The task's own, over those of its classes."""
    return {**_inherited_weights(task), **type(task).weights, **task.weights}


def _inherited_weights(task: Task) -> dict[str, Any]:
    bases = reversed(type(task).__mro__[1:])
    return {name: x for base in bases for name, x in vars(base).get("weights", {}).items()}


def _with_scene(task: Task) -> Task:
    """Builds the scene, and pins the fields that went into it, lest they change without it."""
    scene_fields: set[str] = set()
    builder = watched(task, scene_fields)
    spec = builder.scene()
    if not isinstance(spec, mujoco.MjSpec):
        raise TypeError(f"{type(task).__name__}.scene must return a mujoco.MjSpec.")
    if builder.warp_contacts is not None:
        spec = spec.copy()
        spec.add_numeric(name="warp_contacts", data=[builder.warp_contacts], size=1)
    scene = Scene(spec, readings_of(builder))
    return pin(task, scene_fields, _first_equal(scene))


def readings_of(task: Task) -> dict[str, Reading]:
    """The task's own, and those of its extra terms and observations."""
    readings: dict[str, Reading] = {}
    extras: list[Any] = [*task.extra_terms.values(), *task.extra_observations.values()]
    for requests in (task.readings(), *(extra.readings for extra in extras)):
        if not isinstance(requests, Mapping):
            raise TypeError(f"{type(task).__name__}.readings must return a dict of Readings.")
        for name, reading in requests.items():
            if not isinstance(reading, Reading):
                raise TypeError(f"The reading {name!r} must be a jaxenv.Reading.")
            if readings.setdefault(name, reading) != reading:
                raise ValueError(f"Two different readings are named {name!r}: rename one.")
    return dict(sorted(readings.items()))


@functools.lru_cache(maxsize=32)
def _first_equal(scene: Scene) -> Scene:
    """Equal scenes share one model, and with it all that is cached per model."""
    return scene


def _raw_terms(task: Task, key: jax.Array) -> dict[str, jax.Array]:
    now = hooks.begin(task, task._attachment, key, key, strongly_typed(task.first_persistent(key)))
    return hooks.raw_terms(task, now, now)
