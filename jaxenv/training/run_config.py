"""A run's config: the file that a user writes, and the resolved `config.json` that a run saves."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxenv._util.checks import check_names, shown
from jaxenv._util.config import annotations
from jaxenv._util.files import replace_text
from jaxenv._util.version import __version__
from jaxenv.algorithms.base import Algorithm
from jaxenv.physics.engine import default_platform
from jaxenv.storage.archive import check_version
from jaxenv.training import algorithm_config, env_config
from jaxenv.training.config_file import read_stored_table, read_table
from jaxenv.training.plan import Plan, Settings
from jaxenv.training.seeds import seed_folders
from jaxenv.training.upgrades import upgraded_config
from jaxenv.training.videos import videos_from_table, videos_table

FORMAT_VERSION = 3
FILE_NAME = "config.json"

# The keys beyond those of `Settings`. A saved config has them all.
_KINDS: dict[str, Any] = {
    "format_version": int,
    "jaxenv_version": str,
    "task": str,
    "options": dict,
    "transforms": list,
    "needs_code": list,
    "observations": dict,
    "action_size": int,
    "engine": str,
    "device": str,
    "x64": bool,
    "algorithm": dict,
    "schedules": dict,
    "eval_video": dict | bool,
    "train_video": dict | bool,
}
_KIND_NAMES = {
    int: "a whole number",
    str: "text",
    bool: "true or false",
    int | str: "a whole number or 'all'",
    list: "a list",
    dict: "a table",
    dict | bool: "a table, true or false",
}
_VIDEOS = ("eval_video", "train_video")


def describe(plan: Plan, algorithm: Algorithm) -> dict[str, Any]:
    """`algorithm` is the plan's, with paths in place of other runs."""
    videos, env = {name: getattr(plan, name) for name in _VIDEOS}, env_config.describe(plan.env)
    table = algorithm_config.describe(algorithm)
    for name in algorithm.initial_settings if plan.settings.start_from else ():
        table.pop(name, None)
    env["needs_code"] += algorithm_config.code_needed(algorithm, table)
    return env_config.plain(
        {
            "format_version": FORMAT_VERSION,
            "jaxenv_version": __version__,
            **env,
            "device": default_platform(),
            **({} if plan.devices == 1 else {"devices": plan.devices}),
            "x64": jax.enable_x64.value,
            "algorithm": table,
            **{name: getattr(plan.settings, name) for name in annotations(Settings)},
            "schedules": plan.schedules.table,
            **{name: videos_table(x) if x else False for name, x in videos.items()},
        }
    )


def write(folder: Path, config: Mapping[str, Any]) -> None:
    replace_text(folder / FILE_NAME, json.dumps(config, indent=2, ensure_ascii=False) + "\n")


def read(folder: Path) -> dict[str, Any]:
    """The config that a run saved."""
    path = folder / FILE_NAME
    if seeds := seed_folders(folder):
        raise FileNotFoundError(
            f"{str(folder)!r} holds several seeds. Name one, such as {seeds[0]}"
        )
    if not path.is_file():
        raise FileNotFoundError(f"{str(folder)!r} is not a run folder: it has no {FILE_NAME}.")
    config = checked(path, table := read_stored_table(path))
    for key in _KINDS:
        if key not in config:
            raise ValueError(f"{path} is damaged: {key!r} is missing.")
    return table | config  # with its nulls


def read_file(path: Path) -> dict[str, Any]:
    """A config file's settings, without those that are null and so take their defaults."""
    return checked(path, read_table(path))


def checked(path: Path | str, table: dict[str, Any]) -> dict[str, Any]:
    check_version(path, table.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    kinds = _KINDS | {"out": str, "devices": int | str, "seeds": list}
    check_names(f"key in {Path(path).name}:", table, (*kinds, *annotations(Settings)))
    config = {key: value for key, value in table.items() if value is not None}
    if isinstance(config.get("algorithm"), str):
        config["algorithm"] = {"name": config["algorithm"]}
    for key in config.keys() & kinds:
        if not isinstance(config[key], kinds[key]):
            raise ValueError(
                f"In {path}, {key} must be {_KIND_NAMES[kinds[key]]}, not {shown(config[key])}."
            )
    return upgraded_config(config)


def train_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a config says of `train`'s arguments, other than the env, algorithm and folder."""
    names = (*annotations(Settings), "seeds", "schedules", "devices", *_VIDEOS)
    arguments = {name: config[name] for name in names if name in config}
    for name in _VIDEOS:
        if isinstance(arguments.get(name), dict):
            arguments[name] = videos_from_table(arguments[name])
    return arguments
