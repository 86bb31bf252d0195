"""Tasks by name, and `make`."""

from typing import Any

from jaxenv.core.assembly import assemble
from jaxenv.core.env import Env
from jaxenv.core.layers import Layers
from jaxenv.core.task import Task
from jaxenv.physics import make_engine
from jaxenv.physics.names import check_name

_TASKS: dict[str, Task] = {}


def register(name: str, task: Task) -> None:
    if name in _TASKS:
        raise ValueError(f"A task named {name!r} is already registered.")
    _TASKS[name] = task.replace(name=name)


def list_tasks() -> list[str]:
    """The names that `make` accepts, sorted."""
    return sorted(_TASKS)


def registered(name: str) -> Task:
    check_name("task", name, _TASKS)
    return _TASKS[name]


def make(task: str | Task, *, engine: str = "auto", **options: Any) -> Env:
    """Makes an env.

    Args:
        task: a name from `list_tasks()`, or a `Task`.
        engine: "mujoco" (C MuJoCo on all CPU cores), "mjx" (pure JAX), or "auto", which is
            "mujoco" on a CPU and "mjx" on a GPU or TPU.
        **options: fields of the task. `weights` and `extra_terms` merge into the task's own.
    """
    if isinstance(task, str):
        task = registered(task)
    if not isinstance(task, Task):
        raise TypeError(f"make takes a task's name or a Task instance, not {task!r}.")
    task, scene = assemble(task, options)
    return Env(task, Layers(make_engine(engine, scene, task.substeps)))
