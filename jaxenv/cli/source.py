"""The RUN_OR_TASK of a command, with the flags that say how to open it."""

import sys
import time
from pathlib import Path
from typing import Any

import jax

from jaxenv._util.checks import check_name
from jaxenv.cli import assignments as sets
from jaxenv.cli.task_files import is_task_file, load_algorithm, load_task, task_if_in_file
from jaxenv.core.env import Env, seed_key, task_name
from jaxenv.core.registry import list_tasks, registered
from jaxenv.training import env_config, pretrained, run_config
from jaxenv.training.checkpoints import agent_path
from jaxenv.training.run import Run, open_run


class Source:
    """`flags` are those that have a key in the config file, which `--set` may give instead."""

    def __init__(
        self,
        command: str,
        source: str,
        own_task: str | None,
        own_algorithm: str | None,
        checkpoint: str | None,
        other_model: bool,
        playback: bool = False,
        assignments: list[str] | None = None,
        **flags: Any,
    ) -> None:
        self.name, self.is_task = source, _is_task(source)
        self.checkpoint = checkpoint or (
            "latest" if command == "view" and self._trains() else "best"
        )
        self._own_task, self._own_algorithm = own_task, own_algorithm
        self._other_model, self._playback = other_model, playback
        self._changes = sets.parse(assignments)
        sets.check_keys(self._changes, command, ["options", *flags])
        self.settings = sets.with_flags(sets.applied({}, self._changes), self._changes, flags)
        for_runs = {"--checkpoint": checkpoint, "--task": own_task, "--algorithm": own_algorithm}
        for flag in filter(for_runs.get, for_runs if self.is_task else ()):
            raise ValueError(f"{source} is a task, not a run: leave out {flag}.")

    @property
    def key(self) -> jax.Array:
        return seed_key(self.settings.get("seed", 0))

    def lacks_policy(self, flag: str) -> bool:
        """Whether it is a task for which none ships, or `flag` was given to do without."""
        if flag and not self.is_task:
            raise ValueError(f"{flag} is for a task, and {self.name} is a run. Name its task.")
        lacks = bool(flag) or (self.is_task and self.name not in pretrained.list_pretrained())
        if lacks and self._other_model:
            raise ValueError("--other-model is for a trained policy: leave it out.")
        return lacks

    def wait_for_a_checkpoint(self) -> None:
        """Of a run that has only just begun."""
        if self.is_task:
            return
        run_config.read(folder := Path(self.name).expanduser())
        if not (path := agent_path(folder, self.checkpoint)).exists():
            print(f"Waiting for the run to write {path.name}. Ctrl-C ends it.", file=sys.stderr)
        while not path.exists():
            time.sleep(0.5)

    def open_run(self, otherwise: str = "") -> Run:
        """`otherwise` is another remedy for a task without a policy."""
        if self.is_task and self.name not in pretrained.list_pretrained():
            raise ValueError(
                f"No policy ships for {self.name}. Make a run with 'jaxenv train {self.name}'"
                f"{otherwise}."
            )
        folder = pretrained.folder_of(self.name) if self.is_task else Path(self.name).expanduser()
        return open_run(
            folder,
            sets.applied(run_config.read(folder), self._options()),
            checkpoint=self.checkpoint,
            task=load_task(self._own_task) if self._own_task else None,
            algorithm=load_algorithm(self._own_algorithm) if self._own_algorithm else None,
            engine=self.settings.get("engine"),
            other_model=self._other_model,
        )

    def make_env(self) -> Env:
        task = task_if_in_file(self.name) or registered(self.name)
        config = sets.applied({}, self._options(), task)
        return env_config.make_env(config, self.settings.get("engine"), task)

    def playing(self, env: Env) -> Env:
        """`env`, in playback if that was asked for."""
        if not self._playback:
            return env
        if not hasattr(env.task, "playback"):
            raise ValueError(f"{task_name(env)} has no noise to turn off: leave out --playback.")
        return env.replace(playback=True)

    def name_a_shipped_policy(self, run: Run) -> None:
        """Only once the input has been checked, so that an error stays one line."""
        if self.is_task:
            trained = f"{run.config['algorithm']['name'].upper()}, {run.step:,} steps"
            print(f"Using the policy that ships for {self.name} ({trained}).", file=sys.stderr)

    def _trains(self) -> bool:
        """Whether it is a run that has a latest agent, or may yet get one."""
        best, latest = (agent_path(Path(self.name).expanduser(), x) for x in ("best", "latest"))
        return not self.is_task and (latest.exists() or not best.exists())

    def _options(self) -> sets.Assignments:
        return [(path, value) for path, value in self._changes if path[0] == "options"]


def _is_task(source: str) -> bool:
    if is_task_file(source):
        return True
    path = Path(source).expanduser()
    is_task = source in list_tasks() and not (path / run_config.FILE_NAME).exists()
    if not is_task and (path.exists() or len(path.parts) > 1):
        return False
    check_name("run folder or task", source, list_tasks())
    return True
