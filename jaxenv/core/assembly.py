"""Readies a task to run: builds its scene and gives each reward term a weight."""

import functools

import jax
import mujoco

from jaxenv.core import hooks
from jaxenv.core.config import pin, watched
from jaxenv.core.task import Task
from jaxenv.core.tree import strongly_typed
from jaxenv.physics import Reading, Scene
from jaxenv.physics.names import check_names


def assemble(task: Task) -> tuple[Task, Scene]:
    if task._attachment is None:
        task = _with_scene(task)
    terms = jax.eval_shape(_raw_terms, task, jax.random.key(0))
    check_names("reward term", task.weights, terms)
    unweighted = {name: 1.0 for name in terms if name not in task.weights}
    return task.replace(weights=unweighted), task._attachment


def _with_scene(task: Task) -> Task:
    """Builds the scene, and pins the fields that went into it, lest they change without it."""
    scene_fields: set[str] = set()
    builder = watched(task, scene_fields)
    spec = builder.scene()
    if not isinstance(spec, mujoco.MjSpec):
        raise TypeError(f"{type(task).__name__}.scene must return a mujoco.MjSpec.")
    readings: dict[str, Reading] = {}
    for requests in (builder.readings(), *(term.readings for term in task.extra_terms.values())):
        for name, reading in requests.items():
            if not isinstance(reading, Reading):
                raise TypeError(f"The reading {name!r} must be a jaxenv.Reading.")
            if readings.setdefault(name, reading) != reading:
                raise ValueError(f"Two different readings are named {name!r}: rename one.")
    return pin(task, scene_fields, _first_equal(Scene(spec, dict(sorted(readings.items())))))


@functools.lru_cache(maxsize=32)
def _first_equal(scene: Scene) -> Scene:
    """Equal scenes share one model, and with it all that is cached per model."""
    return scene


def _raw_terms(task: Task, key: jax.Array) -> dict[str, jax.Array]:
    now = hooks.begin(task, task._attachment, key, key, strongly_typed(task.first_persistent(key)))
    return hooks.raw_terms(task, now, now)
