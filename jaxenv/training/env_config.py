"""An env as plain data: its task's name, options and transforms."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxenv._util.checks import check_name, check_names, shown
from jaxenv._util.config import annotations
from jaxenv.core.env import Env, layers_of, task_name
from jaxenv.core.registry import list_tasks, make, package_of, registered
from jaxenv.core.task import Task
from jaxenv.render.camera import Camera, camera_from_plain
from jaxenv.robots import ARMS, ROBOTS
from jaxenv.robots.description import Mechanism
from jaxenv.tasks.locomotion.track import Track
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.pixels import Pixels, with_pixels
from jaxenv.transforms.repeat import repeat_action
from jaxenv.transforms.stack import Stack, stack_observations

ALGORITHM_CODE = "the algorithm"
"""How those entries of `needs_code` begin which the env does not need."""

_MOST_TRANSFORMS = 16
_AUTORESET = {"name": "autoreset"}
_TRANSFORMS: dict[str, Callable[..., Env]] = {
    transform.__name__: transform
    for transform in (repeat_action, stack_observations, with_pixels, autoreset)
}


def describe(env: Env) -> dict[str, Any]:
    options = plain_options(env.task)
    return {
        "task": task_name(env),
        "options": options,
        "needs_code": _code_needed(env, set(annotations(type(env.task))) - {"name", *options}),
        "transforms": transforms_of(env),
        "engine": env.engine,
        "observations": {name: list(spec.shape) for name, spec in env.observation_spec.items()},
        "action_size": env.action_size,
    }


def plain_options(task: Task) -> dict[str, Any]:
    """The fields that a file can hold."""
    values = {name: getattr(task, name) for name in annotations(type(task)) if name != "name"}
    return {name: plain(value) for name, value in values.items() if is_plain(value)}


def make_env(config: Mapping[str, Any], engine: str | None, task: Task | None = None) -> Env:
    """`task` stands for the one that the config names, which is then never looked up."""
    if task is None:
        installed = _package_needed(config["task"])
        listed = map(str, config.get("needs_code", ()))
        if needed := [x for x in listed if x not in installed and not x.startswith(ALGORITHM_CODE)]:
            raise ValueError(
                f"This run needs code that a file cannot hold: {'; '.join(needed)}. Give its task "
                "as --task FILE.py:NAME, or as task= or env= to jaxenv.load_run or jaxenv.resume."
            )
        task = registered(config["task"])
    elif not isinstance(task, Task):
        raise TypeError(f"task must be a jaxenv.Task, not {shown(task)}.")
    options = config.get("options", {})
    check_names("option", options, annotations(type(task)))
    env = make(task, engine=engine or "auto", **options)
    if len(calls := config.get("transforms", ())) > _MOST_TRANSFORMS:
        raise ValueError(f"A config takes up to {_MOST_TRANSFORMS} transforms, not {len(calls):,}.")
    for call in calls:
        env = _transformed(env, call)
    return env


def holding(env: Env, action_repeat: int | None) -> Env:
    """With an algorithm's `action_repeat`, unless it holds its actions already."""
    return env if layers_of(env).repeats > 1 else repeat_action(env, action_repeat or 1)


def env_of_run(
    config: Mapping[str, Any], env: Env | None, task: Task | None, engine: str | None
) -> Env:
    """The run's env: made from its task and options, or else given, and checked to fit."""
    if env is not None and task is not None:
        raise ValueError("Give env= or task=, not both.")
    if isinstance(task, Task) and (name := task.name or type(task).__name__) != config["task"]:
        raise ValueError(f"The run's task is {config['task']}, not {name}. Give that one.")
    if env is None:
        env = make_env(config, engine, task)
        if task is not None and task.warp_contacts is not None:
            env = env.replace(warp_contacts=task.warp_contacts)
    elif engine is not None:
        env = env.replace(engine=engine)
    env = holding(env, config["algorithm"].get("action_repeat"))
    mine = describe(env)
    found, trained = ((x["observations"], x["action_size"]) for x in (mine, config))
    if found != trained:
        raise ValueError(
            f"The run was trained with observations {trained[0]} and {trained[1]} actions, but "
            f"this env has {found[0]} and {found[1]}. Pass the env that it was trained on."
        )
    applied, needed = ([t for t in x["transforms"] if t != _AUTORESET] for x in (mine, config))
    if applied != needed:
        raise ValueError(f"The run was trained with the transforms {needed}: apply those.")
    return env


def check_same_options(config: Mapping[str, Any], env: Env) -> None:
    mine = describe(env)
    trained = {"task": config["task"], **config["options"]}
    found = {"task": mine["task"], **mine["options"]}
    trained.pop("warp_contacts", None)  # it may be raised for a run that overflowed
    if isinstance(env.task, Track):  # its content is compared, wherever the file is
        trained.pop("motion", None)
    for name in trained:
        old, new = trained[name], found.get(name)
        if isinstance(old, dict) and isinstance(new, dict):  # the entries that differ
            old, new = (
                {k: x for k, x in a.items() if b.get(k) != x} for a, b in [(old, new), (new, old)]
            )
        if new != old:
            raise ValueError(
                f"The run's {name} is {shown(old)}, but this env's is {shown(new)}. "
                "Pass the env that it was trained on, or begin a new run with start_from=."
            )


def plain(value: Any) -> Any:
    """`value` in the types that JSON has."""
    if isinstance(value, Mechanism):
        return value.name
    if isinstance(value, Camera):
        value = dataclasses.asdict(value)
    if isinstance(value, Mapping):
        return {name: plain(entry) for name, entry in value.items()}
    if isinstance(value, tuple | list):
        return [plain(entry) for entry in value]
    return value.item() if isinstance(value, np.generic | jax.Array | np.ndarray) else value


def transforms_of(env: Env, entry: str | None = None) -> list[dict[str, Any]]:
    """All of them, or those that bear on one entry of the observation."""
    layers = layers_of(env)
    calls: list[dict[str, Any]] = []
    if layers.repeats > 1:
        calls.append({"name": "repeat_action", "times": layers.repeats})
    for layer in layers.filters if entry is None else layers.filters_of(entry):
        if isinstance(layer, Stack):
            entries = {"entries": list(layer.entries)} if layer.entries else {}
            calls.append({"name": "stack_observations", "count": layer.count, **entries})
        elif isinstance(layer, Pixels):
            calls.append({"name": "with_pixels"} | plain(layer.arguments))
    return [*calls, _AUTORESET] if layers.autoreset and entry is None else calls


def _transformed(env: Env, call: Any) -> Env:
    if not isinstance(call, Mapping):
        raise ValueError(
            f"A transform must be a table with its name and arguments, not {shown(call)}."
        )
    arguments = dict(call)
    name = arguments.pop("name", None)
    check_name("transform", name, _TRANSFORMS)
    check_names(f"argument of {name}", arguments, _parameters(_TRANSFORMS[name]))
    if "camera" in arguments:
        arguments["camera"] = camera_from_plain(arguments["camera"])
    try:
        inspect.signature(_TRANSFORMS[name]).bind(env, **arguments)
    except TypeError as error:
        raise ValueError(f"The table of the transform {name} is {error}.") from None
    return _TRANSFORMS[name](env, **arguments)


def _parameters(transform: Callable[..., Env]) -> list[str]:
    return list(inspect.signature(transform).parameters)[1:]


def _code_needed(env: Env, unsaved: set[str]) -> list[str]:
    task = env.task
    original: Task | None = registered(task.name) if task.name in list_tasks() else None
    is_registered = type(original) is type(task)
    needed = _package_needed(task.name) if is_registered else [_task_needed(task)]
    for name in sorted(unsaved):
        value = getattr(task, name)
        if name == "extra_terms" and value != getattr(original, name, None):
            needed += [f"the term {source_of(term.function)}" for term in value.values()]
        elif name == "extra_observations" and value != getattr(original, name, None):
            needed += [f"the observation {source_of(extra.function)}" for extra in value.values()]
        elif not _is_same(value, getattr(original if is_registered else type(task), name, None)):
            needed.append(f"its {name}")
    return needed


def _is_same(value: Any, other: Any) -> bool:
    is_array = isinstance(value, np.ndarray | jax.Array)
    return bool(np.array_equal(value, other) if is_array else value == other)


def _task_needed(task: Task) -> str:
    if type(task).__module__.startswith("jaxenv."):
        return f"the {type(task).__name__} that your code makes" + (
            f", named {task.name!r}" if task.name else ""
        )
    return f"the task {source_of(type(task))}"


def _package_needed(task: str) -> list[str]:
    return [f"the package {package}, installed"] if (package := package_of(task)) else []


def source_of(code: Any) -> str:
    """A class or function as "file.py:Name", without the folders, which differ among machines."""
    name = getattr(code, "__qualname__", type(code).__qualname__)
    file = getattr(inspect.getmodule(code), "__file__", None)
    return f"{Path(file).name}:{name}" if file else name


def is_plain(value: Any) -> bool:
    if isinstance(value, Mechanism):
        return value == (ROBOTS | ARMS).get(value.name)
    if isinstance(value, Mapping):  # JSON would turn other keys into text
        return all(isinstance(key, str) and is_plain(entry) for key, entry in value.items())
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return isinstance(value, bool | int | float | str | None) or getattr(value, "shape", None) == ()
