"""The runs that a run draws on: the one that it starts from, and any that its algorithm names."""

import dataclasses
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.files import SCRATCH_PREFIX, PathLike
from jaxenv.algorithms.agents import Agent
from jaxenv.algorithms.base import Algorithm
from jaxenv.core.env import Env, layers_of, task_name
from jaxenv.core.registry import list_tasks
from jaxenv.storage import archive
from jaxenv.training import algorithm_config, checkpoints, origin, pretrained, run_config
from jaxenv.training.run import Run, load_run

OWN_FOLDER = "{run}/"
"""How a config's path begins that leads into its own folder, wherever that now is."""


@dataclasses.dataclass(frozen=True)
class StartingAgent:
    """An agent to begin as, and the `settings` that shaped it.

    `name` finds it again. It is `unsaved` if it is a `Run` whose folder has changed or gone since,
    and then names the copy that is to be made.
    """

    name: str
    settings: Mapping[str, Any]
    arrays: Mapping[str, Any]
    unsaved: Run | None = None

    def fitted(self, algorithm: Algorithm, env: Env) -> Algorithm:
        """With the agent's networks and action repeat, unless it or `env` has its own."""
        handed_on = (
            *algorithm.network_settings,
            *["action_repeat"] * (layers_of(env).repeats == 1),
        )
        names = [name for name in handed_on if getattr(algorithm, name) is None]
        changes: dict[str, Any] = {name: self.settings.get(name) for name in names}
        for name, value in changes.items():
            if algorithm_config.is_code(value):
                raise ValueError(
                    f"The agent from start_from has the {name} {value['code']}. Give this run's "
                    "algorithm that one too."
                )
        if getattr(algorithm, "reward_power", 1) is None:  # the agent is past its tiny rewards
            changes["reward_power"] = 1.0
        fitted = algorithm.replace(**changes)
        # With another of these, weights of the same shapes would compute something else.
        has_critic = hasattr(fitted, "critic") and "critic" in self.settings
        for name in ("actor", "symmetry", "recurrent", *["critic"] * has_critic):
            values = self.settings.get(name) or None, getattr(fitted, name, None) or None
            theirs, own = map(algorithm_config.setting_in_words, values)
            if theirs != own:
                raise ValueError(
                    f"The agent from start_from has {name}={theirs}, but this run has {own}. Make "
                    "the two agree, or distil the agent into new networks with Distill."
                )
        return fitted if fitted.uses_hidden else fitted.replace(hidden=algorithm.hidden)

    def parts(self, like: Agent) -> dict[str, Any]:
        """Its policy, and its critic if both it and `like` have one."""
        label = "The agent from start_from does not fit this run's algorithm, networks and env"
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
        name = _name_of(source)
        unsaved = None if name else source
        return StartingAgent(name or OWN_FOLDER + "start_from", settings, _arrays(source), unsaved)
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


def expanded(value: Any, folder: Path) -> Any:
    """A config's value, with a path to one of its run's own copies made whole."""
    is_copy = isinstance(value, str) and value.startswith(OWN_FOLDER)
    return str(folder / value.removeprefix(OWN_FOLDER)) if is_copy else value


def reopened(algorithm: Algorithm, given: Algorithm | None, env: Env, folder: Path) -> Algorithm:
    """As `opened`, for a stored run. A `Run` that is `given` for its code must be the run's own."""
    for setting in algorithm.run_settings:
        run, copy = getattr(given, setting, None), folder / setting
        source = expanded(getattr(algorithm, setting), folder)
        is_own = isinstance(run, Run) and _holds(copy, "best", run)
        if hasattr(run, "policy") and isinstance(source, str) and not is_own:
            raise ValueError(f"The run has another {setting}, which is in {copy}. Give that.")
        algorithm = algorithm.replace(**{setting: run if isinstance(run, Run) else source})
    return opened(algorithm, env)


def with_paths(algorithm: Algorithm) -> Algorithm:
    """With the path of each run's copy in place of the run."""
    return algorithm.replace(**{name: OWN_FOLDER + name for name in _runs_in(algorithm)})


def keep_copies(algorithm: Algorithm, folder: Path) -> None:
    for setting, run in _runs_in(algorithm).items():
        keep_copy(run, folder / setting)


def keep_copy(run: Run, copy: Path) -> None:
    """As a run folder with only that agent."""
    if _holds(copy, "best", run):
        return
    (scratch := copy.with_name(SCRATCH_PREFIX + copy.name)).mkdir()
    run_config.write(scratch, run.config)
    origin.copy(run.folder, scratch)
    checkpoints.save_agent(scratch, "best", Agent(run.policy, run.critic), run.step)
    shutil.rmtree(copy, ignore_errors=True)
    scratch.rename(copy)


def _runs_in(algorithm: Algorithm) -> dict[str, Run]:
    return {k: x for k in algorithm.run_settings if isinstance(x := getattr(algorithm, k), Run)}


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


def _name_of(run: Run) -> str | None:
    """None unless one of its folder's checkpoints still holds its agent."""
    folder = run.folder.resolve()
    if _holds(folder, "best", run):
        return folder.name if folder.parent == pretrained.FOLDER.resolve() else str(folder)
    return str(checkpoints.agent_path(folder, "latest")) if _holds(folder, "latest", run) else None


def _holds(folder: Path, kind: str, run: Run) -> bool:
    try:
        kept = checkpoints.read_agent(folder, kind)
    except (FileNotFoundError, ValueError):
        return False
    return all(np.array_equal(kept.get(name, ()), x) for name, x in _arrays(run).items())
