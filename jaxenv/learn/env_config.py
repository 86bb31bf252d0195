"""An env as plain data: its task's name, options and transforms."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxenv.core.config import annotations
from jaxenv.core.env import Env, layers_of, task_name
from jaxenv.core.registry import list_tasks, make, registered
from jaxenv.core.task import Task
from jaxenv.physics.names import check_name, check_names
from jaxenv.render.camera import Camera, camera_from_plain
from jaxenv.robots import ARMS, ROBOTS
from jaxenv.robots.description import Mechanism
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.pixels import Pixels, with_pixels
from jaxenv.transforms.repeat import repeat_action
from jaxenv.transforms.stack import Stack, stack_observations

_AUTORESET = {"name": "autoreset"}
_TRANSFORMS: dict[str, Callable[..., Env]] = {
    transform.__name__: transform
    for transform in (repeat_action, stack_observations, with_pixels, autoreset)
}


def describe(env: Env) -> dict[str, Any]:
    task = env.task
    values = {name: getattr(task, name) for name in annotations(type(task)) if name != "name"}
    options = {name: plain(value) for name, value in values.items() if _is_plain(value)}
    return {
        "task": task_name(env),
        "options": options,
        "needs_code": _code_needed(env, set(values) - set(options)),
        "transforms": _transforms(env),
        "engine": env.engine,
        "observations": {name: list(spec.shape) for name, spec in env.observation_spec.items()},
        "action_size": env.action_size,
    }


def make_env(config: Mapping[str, Any], engine: str | None) -> Env:
    if config.get("needs_code"):
        raise ValueError(
            f"This run needs code that a file cannot hold: "
            f"{'; '.join(map(str, config['needs_code']))}. Make its env in Python, and pass "
            "env=env to jaxenv.load_run or jaxenv.resume."
        )
    options = config.get("options", {})
    check_names("option", options, annotations(type(registered(config["task"]))))
    env = make(config["task"], engine=engine or "auto", **options)
    for call in config.get("transforms", ()):
        env = _transformed(env, call)
    return env


def env_of_run(config: Mapping[str, Any], env: Env | None, engine: str | None) -> Env:
    """The run's env: made from its name and options, or else given, and checked to fit."""
    if env is None:
        env = make_env(config, engine)
    elif engine is not None:
        env = env.replace(engine=engine)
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
    for name in trained:
        if found.get(name) != trained[name]:
            raise ValueError(
                f"The run's {name} is {trained[name]!r}, but this env's is {found.get(name)!r}. "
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


def _transforms(env: Env) -> list[dict[str, Any]]:
    layers = layers_of(env)
    calls: list[dict[str, Any]] = []
    if layers.repeats > 1:
        calls.append({"name": "repeat_action", "times": layers.repeats})
    for layer in layers.filters:
        if isinstance(layer, Stack):
            calls.append({"name": "stack_observations", "count": layer.count})
        elif isinstance(layer, Pixels):
            look = {name: plain(getattr(layer.look, name)) for name in _parameters(with_pixels)}
            calls.append({"name": "with_pixels"} | look)
    return [*calls, _AUTORESET] if layers.autoreset else calls


def _transformed(env: Env, call: Any) -> Env:
    if not isinstance(call, Mapping):
        raise ValueError(f"A transform must be a table with its name and arguments, not {call!r}.")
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
    if type(original) is not type(task):
        return [f"the task {type(task).__module__}.{type(task).__qualname__}"]
    changed = (name for name in sorted(unsaved) if getattr(task, name) != getattr(original, name))
    return [f"its {name}" for name in changed]


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mechanism):
        return value == (ROBOTS | ARMS).get(value.name)
    if isinstance(value, Mapping | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, bool | int | float | str | None) or getattr(value, "shape", None) == ()
