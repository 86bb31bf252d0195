"""Tasks by name, those of other packages too, and `make`."""

from importlib import metadata
from typing import Any

from jaxenv._util.checks import check_name, shown
from jaxenv.core.assembly import assemble
from jaxenv.core.env import Env, check_extra_observations
from jaxenv.core.layers import Layers
from jaxenv.core.task import Task
from jaxenv.physics import make_engine

ENTRY_POINTS = "jaxenv.tasks"

_TASKS: dict[str, Task] = {}


def register(name: str, task: Task) -> None:
    if name in _TASKS:
        raise ValueError(f"A task named {name!r} is already registered.")
    _TASKS[name] = task.replace(name=name)


def list_tasks() -> list[str]:
    """The names that `make` accepts, sorted: the built-in tasks and those of installed packages."""
    return sorted({*_TASKS, *metadata.entry_points(group=ENTRY_POINTS).names})


def registered(name: str) -> Task:
    if isinstance(name, str) and name in _TASKS:
        return _TASKS[name]
    check_name("task", name, list_tasks())
    point = _entry_point(name)
    try:
        found = point.load()
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"The package {package_of(name)} offers {name!r} as {point.value}, which does not "
            f"load: {error}. Fix or reinstall that package."
        ) from error
    return as_task(found, point.value).replace(name=name)


def package_of(name: str) -> str | None:
    """The package that registers a task; None for a built-in or an unknown one."""
    if name in _TASKS or name not in list_tasks():
        return None
    return getattr(_entry_point(name).dist, "name", None)


def _entry_point(name: str) -> metadata.EntryPoint:
    point, *rivals = metadata.entry_points(group=ENTRY_POINTS, name=name)
    if rivals:
        raise ValueError(
            f"Both {point.value} and {rivals[0].value} are registered as {name!r}. Uninstall one, "
            "or import the task and pass it to make."
        )
    return point


def as_task(found: object, label: str) -> Task:
    """A task, or its class with every field at its default."""
    if isinstance(found, type) and issubclass(found, Task):
        return found()
    if not isinstance(found, Task):
        hint = " Give the env's .task." if isinstance(found, Env) else ""
        raise TypeError(f"{label} must be a jaxenv.Task or its class, not {shown(found)}.{hint}")
    return found


def make(task: str | Task, *, engine: str = "auto", **options: Any) -> Env:
    """Makes an env.

    Args:
        task: a name from `list_tasks()`, or a `Task`.
        engine: "simd" (vector code for CPUs), "mjx" (the same physics, by XLA), "mujoco" (C
            MuJoCo), "warp" (an extra, for NVIDIA GPUs), or "auto". That is "mjx" on a GPU or TPU,
            and on a CPU "simd" where it is right and faster, and else "mujoco".
        **options: fields of the task. `weights`, `extra_terms` and `extra_observations` merge
            into the task's own.
    """
    if isinstance(task, str):
        task = registered(task)
    if not isinstance(task, Task):
        raise TypeError(f"make takes a task's name or a Task instance, not {shown(task)}.")
    made, scene = assemble(task, options)
    env = Env(made, Layers(make_engine(engine, scene, made.substeps), given=task))
    if made.extra_observations:
        check_extra_observations(env)
    return env
