"""Writes tasks.md and its pictures from the registry: python docs/make_tasks.py"""

import dataclasses
import inspect
from pathlib import Path

import jax
import numpy as np
import PIL.Image

import jaxenv
from jaxenv.core.registry import registered

DOCS = Path(__file__).parent
SIZE = {"width": 200, "height": 150}

_HEAD = """# Tasks

<!-- Written by make_tasks.py: edit that, and run it. -->

[The control suite](control-suite.md), [Legged robots](legged.md) and
[Manipulation](manipulation.md) describe the tasks in detail, and `help(env.task)` lists a task's
options. Each picture shows an initial state. The observation size is that of `obs["policy"]`, and
the episode length is the time limit (truncation) in control steps. A reward term's weight is 1
unless it is given in brackets.

| | Task | Observation size | Actions | Control rate | Episode length | Reward terms | Terminates |
| --- | --- | --- | --- | --- | --- | --- | --- |
"""


def page() -> str:
    return _HEAD + "".join(map(_row, jaxenv.list_tasks()))


def picture(name: str) -> np.ndarray:
    env = jaxenv.make(name)
    return np.asarray(jaxenv.draw(env, env.reset(jax.random.key(0)), **SIZE))


def picture_path(name: str) -> Path:
    return DOCS / "pictures" / f"{name}.jpg"


def _row(name: str) -> str:
    env = jaxenv.make(name)
    task = type(env.task)
    terms = (f"`{term}`" + ("" if x == 1 else f" ({x:g})") for term, x in env.task.weights.items())
    cells = (
        f"![]({picture_path(name).relative_to(DOCS).as_posix()})",
        f"`{name}`<br>{_first_line(task)}{_options(env.task)}",
        env.observation_spec["policy"].size,
        env.action_size,
        f"{1 / env.dt:.3g} Hz",
        env.episode_length,
        ", ".join(terms),
        "Never." if task.terminated is jaxenv.Task.terminated else _first_line(task.terminated),
    )
    return f"| {' | '.join(map(str, cells))} |\n"


def _options(task: jaxenv.Task) -> str:
    """The fields in which the task differs from its registered siblings."""
    siblings = [x for x in map(registered, jaxenv.list_tasks()) if type(x) is type(task)]
    if hasattr(task, "robot"):  # its name says it all
        return ""
    names = (x.name for x in dataclasses.fields(task) if x.name != "name")
    varied = [x for x in names if len({getattr(sibling, x) for sibling in siblings}) > 1]
    with np.printoptions(legacy="1.25"):  # which prints a NumPy scalar as a plain number
        return "".join(f"<br>`{name}={getattr(task, name)}`" for name in varied)


def _first_line(documented: object) -> str:
    return inspect.getdoc(documented).splitlines()[0]


if __name__ == "__main__":
    (DOCS / "tasks.md").write_text(page(), encoding="utf-8")
    for name in jaxenv.list_tasks():
        picture_path(name).parent.mkdir(exist_ok=True)
        PIL.Image.fromarray(picture(name)).save(picture_path(name), quality=85)
