"""A run's `config.json`: everything that decided the run, and how to make its env again."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxenv
from jaxenv.core.config import annotations
from jaxenv.core.env import Env, layers_of
from jaxenv.core.registry import list_tasks, make, registered
from jaxenv.core.task import Task
from jaxenv.files import replace_text
from jaxenv.learn.ppo import PPO
from jaxenv.physics.names import check_name
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.repeat import repeat_action
from jaxenv.transforms.stack import Stack, stack_observations

FORMAT_VERSION = 1
FILE_NAME = "config.json"

_AUTORESET = {"name": "autoreset"}
_TRANSFORMS: dict[str, Callable[..., Env]] = {
    transform.__name__: transform for transform in (repeat_action, stack_observations, autoreset)
}


def describe(env: Env, ppo: PPO, **settings: Any) -> dict[str, Any]:
    task = env.task
    values = {name: getattr(task, name) for name in annotations(type(task)) if name != "name"}
    options = {name: _plain(value) for name, value in values.items() if _is_plain(value)}
    return {
        "format_version": FORMAT_VERSION,
        "jaxenv_version": jaxenv.__version__,
        "task": task.name or type(task).__name__,
        "options": options,
        "needs_code": _code_needed(env, set(values) - set(options)),
        "transforms": _transforms(env),
        "engine": env.engine,
        "observations": {name: list(spec.shape) for name, spec in env.observation_spec.items()},
        "action_size": env.action_size,
        "algorithm": {"name": "ppo"}
        | {name: _plain(getattr(ppo, name)) for name in annotations(PPO)},
        **settings,
    }


def write(folder: Path, config: Mapping[str, Any]) -> None:
    replace_text(folder / FILE_NAME, json.dumps(config, indent=2) + "\n")


def read(folder: Path) -> dict[str, Any]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"{str(folder)!r} is not a run folder: it has no {FILE_NAME}.")
    config = _read_json(path)
    version = config.get("format_version")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version!r}, and this jaxenv reads version "
            f"{FORMAT_VERSION}. If a newer jaxenv wrote it, upgrade."
        )
    kinds = {
        "task": str,
        "options": dict,
        "transforms": list,
        "needs_code": list,
        "observations": dict,
        "action_size": int,
        "algorithm": dict,
    }
    for key, kind in kinds.items():
        if not isinstance(config.get(key), kind):
            raise ValueError(f"{path} is damaged: {key!r} is missing or is not a {kind.__name__}.")
    return config


def _read_json(path: Path) -> dict[str, Any]:
    try:
        # Given bytes, json copes with the byte-order marks and UTF-16 that editors save.
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} is damaged: it does not hold a JSON object.")
    return content


def env_of(config: Mapping[str, Any], env: Env | None, engine: str | None) -> Env:
    """The run's env: made from its name and options, or else given, and checked to fit."""
    if env is None:
        if config["needs_code"]:
            needs = "; ".join(map(str, config["needs_code"]))
            raise ValueError(
                f"This run needs code that a file cannot hold: {needs}. "
                "Make its env in Python and call jaxenv.load_run(folder, env=env)."
            )
        env = make(config["task"], engine=engine or "auto", **config["options"])
        for transform in config["transforms"]:
            env = _transformed(env, **transform)
    elif engine is not None:
        env = env.replace(engine=engine)
    found = {name: list(spec.shape) for name, spec in env.observation_spec.items()}, env.action_size
    trained = config["observations"], config["action_size"]
    if found != trained:
        raise ValueError(
            f"The run was trained with observations {trained[0]} and {trained[1]} actions, but "
            f"this env has {found[0]} and {found[1]}. Pass the env that it was trained on."
        )
    if _transforms(autoreset(env))[:-1] != [t for t in config["transforms"] if t != _AUTORESET]:
        raise ValueError(
            f"The run was trained with the transforms {config['transforms']}: apply those."
        )
    return env


def ppo_of(config: Mapping[str, Any]) -> PPO:
    return PPO().replace(**{k: v for k, v in config["algorithm"].items() if k != "name"})


def _transforms(env: Env) -> list[dict[str, Any]]:
    layers = layers_of(env)
    calls = [{"name": "repeat_action", "times": layers.repeats}] if layers.repeats > 1 else []
    stacks = (layer for layer in layers.filters if isinstance(layer, Stack))
    calls += [{"name": "stack_observations", "count": stack.count} for stack in stacks]
    return [*calls, _AUTORESET] if layers.autoreset else calls


def _transformed(env: Env, name: str = "", **arguments: Any) -> Env:
    check_name("transform", name, _TRANSFORMS)
    return _TRANSFORMS[name](env, **arguments)


def _code_needed(env: Env, unsaved: set[str]) -> list[str]:
    task = env.task
    original: Task | None = registered(task.name) if task.name in list_tasks() else None
    if type(original) is not type(task):
        return [f"the task {type(task).__module__}.{type(task).__qualname__}"]
    changed = (name for name in sorted(unsaved) if getattr(task, name) != getattr(original, name))
    return [f"its {name}" for name in changed]


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, bool | int | float | str | None) or getattr(value, "shape", None) == ()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(value[name]) for name in sorted(value)}
    if isinstance(value, tuple):
        return [_plain(entry) for entry in value]
    return value.item() if isinstance(value, np.generic | jax.Array | np.ndarray) else value
