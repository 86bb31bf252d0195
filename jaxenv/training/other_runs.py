"""The runs that a run draws on: the one that it starts from, and any that its algorithm names."""

import dataclasses
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.config import annotations
from jaxenv._util.files import SCRATCH_PREFIX, PathLike
from jaxenv.algorithms.agents import Agent
from jaxenv.algorithms.base import Algorithm
from jaxenv.core.env import Env, layers_of, task_name
from jaxenv.core.registry import list_tasks
from jaxenv.storage import archive
from jaxenv.training import algorithm_config, checkpoints, origin, pretrained, run_config
from jaxenv.training.run import Run, load_run


@dataclasses.dataclass(frozen=True)
class StartingAgent:
    """An agent to begin as. `name` finds it again, and `settings` are those that shaped it."""

    name: str
    settings: Mapping[str, Any]
    arrays: Mapping[str, Any]

    def fitted(self, algorithm: Algorithm) -> Algorithm:
        """With the agent's networks, unless it has its own."""
        names = [name for name in algorithm.network_settings if getattr(algorithm, name) is None]
        changes: dict[str, Any] = {name: self.settings.get(name) for name in names}
        for name, value in changes.items():
            if algorithm_config.is_code(value):
                raise ValueError(
                    f"The agent from start_from has the {name} {value['code']}. Give this run's "
                    "algorithm that one too."
                )
        fitted = algorithm.replace(**changes)
        return fitted if fitted.uses_hidden else fitted.replace(hidden=algorithm.hidden)

    def parts(self, like: Agent) -> dict[str, Any]:
        """Its policy, and its critic if both it and `like` have one."""
        label = f"The agent of {self.name} does not fit this run's algorithm, networks and env"
        has_critic = any(name.startswith("critic/") for name in self.arrays)
        parts = {"policy": like.policy} | ({"critic": like.critic} if has_critic else {})
        parts = archive.rebuild(parts, self.arrays, label)
        known = archive.by_name(parts)
        if unused := [x for x in self.arrays if x.startswith("policy/") and x not in known]:
            raise ValueError(f"{label}: it has the field {unused[0]} too.")
        return parts


def open_start(source: Run | PathLike) -> StartingAgent:
    if isinstance(source, Run):
        settings = vars(source.algorithm) if source.algorithm else source.config["algorithm"]
        return StartingAgent(_name_of(source), settings, _arrays(source))
    name, folder, kind = _located("start_from", source)
    try:
        settings = run_config.read(folder)["algorithm"]
    except FileNotFoundError as error:
        raise FileNotFoundError(f"start_from must name a run. {error}") from None
    return StartingAgent(name, settings, checkpoints.read_agent(folder, kind))


def opened(algorithm: Algorithm, env: Env) -> Algorithm:
    """With a `Run` for each setting that names one."""
    runs = {}
    for setting in algorithm.run_settings:
        if isinstance(source := getattr(algorithm, setting), str | os.PathLike):
            _, folder, kind = _located(setting, source)
            config = run_config.read(folder)
            # The user's task, which the other run cannot load for itself.
            is_own = config["task"] == task_name(env) and config["needs_code"]
            task = layers_of(env).given if is_own else None
            try:
                runs[setting] = load_run(folder, checkpoint=kind, task=task)
            except ValueError as error:
                raise ValueError(
                    f"Cannot open the {setting}, {folder}. In Python, give the Run itself. {error}"
                ) from error
    return algorithm.replace(**runs)


def reopened(algorithm: Algorithm, given: Algorithm | None, env: Env, folder: Path) -> Algorithm:
    """As `opened`, for a stored run, whose own copies are read wherever the folder now is."""
    changes: dict[str, Any] = {}
    for setting in algorithm.run_settings:
        stored, copy = getattr(algorithm, setting), folder / setting
        if isinstance(stored, str) and Path(stored).name == setting and copy.is_dir():
            changes[setting] = stored = copy
        if isinstance(run := getattr(given, setting, None), Run) and stored == copy:
            kept = checkpoints.read_agent(copy, "best")
            if not all(np.array_equal(kept.get(k, ()), x) for k, x in _arrays(run).items()):
                raise ValueError(f"The run has another {setting}, which is in {copy}. Give that.")
            changes[setting] = run
    return opened(algorithm.replace(**changes), env)


def with_paths(algorithm: Algorithm, folder: Path | None) -> Algorithm:
    """With each run's copy in `folder` in place of the run; with None, its original."""
    runs = _runs_in(algorithm).items()
    paths = {k: _name_of(x) if folder is None else str(folder.absolute() / k) for k, x in runs}
    return algorithm.replace(**paths)


def keep_copies(algorithm: Algorithm, folder: Path) -> None:
    """Each as a run folder with only the agent that is used."""
    for setting, run in _runs_in(algorithm).items():
        copy, scratch = folder / setting, folder / f"{SCRATCH_PREFIX}{setting}"
        if copy.resolve() == run.folder.resolve():
            continue
        scratch.mkdir()
        run_config.write(scratch, run.config)
        origin.copy(run.folder, scratch)
        checkpoints.save_agent(scratch, "best", Agent(run.policy, run.critic), run.step)
        shutil.rmtree(copy, ignore_errors=True)
        scratch.rename(copy)


def _runs_in(algorithm: Algorithm) -> dict[str, Run]:
    settings = {name: getattr(algorithm, name) for name in annotations(type(algorithm))}
    return {k: x for k, x in settings.items() if k in algorithm.run_settings and isinstance(x, Run)}


def _arrays(run: Run) -> dict[str, Any]:
    return archive.storable(Agent(run.policy, run.critic))


def _located(setting: str, source: Any) -> tuple[str, Path, Literal["best", "latest"]]:
    """The name to store, the folder and the checkpoint of a path or of a shipped policy's task."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"{setting} must be a Run, a run folder or a task whose policy ships, not "
            f"{shown(source)}."
        )
    path = Path(source).expanduser().resolve()
    if source in list_tasks() and not (path / run_config.FILE_NAME).exists():
        return str(source), pretrained.folder_of(str(source)), "best"
    for kind in ("best", "latest"):
        if len(path.parents) > 1 and path == checkpoints.agent_path(path.parents[1], kind):
            return str(path), path.parents[1], kind
    return str(path), path, "best"


def _name_of(run: Run) -> str:
    folder = run.folder.resolve()
    if folder.parent == pretrained.FOLDER.resolve():
        return folder.name
    try:
        is_best = checkpoints.read_agent(folder, "best")["step"] == run.step
    except (FileNotFoundError, ValueError):
        is_best = False
    return str(folder if is_best else checkpoints.agent_path(folder, "latest"))
