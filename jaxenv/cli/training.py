"""What `jaxenv train` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxenv.cli import assignments
from jaxenv.cli.assignments import Assignments
from jaxenv.cli.task_files import is_task_file, load_algorithm, load_task, task_if_in_file
from jaxenv.core.registry import registered
from jaxenv.physics.engine import on_device
from jaxenv.training import algorithm_config, env_config, other_runs, run_config
from jaxenv.training.resume import resume
from jaxenv.training.run import Run
from jaxenv.training.train import train
from jaxenv.training.videos import video_prefix

_FOR_A_RESUME = ("total_steps", "engine", "device", "devices")


def start(path: str | None, changes: Assignments, flags: dict[str, Any]) -> Any:
    stored = {} if path is None else _read(Path(path).expanduser())
    name, own = flags.pop("algorithm"), None
    if name and is_task_file(name):
        name = algorithm_config.name_of(own := load_algorithm(name))
    changes = [*changes, (["algorithm"], name)] if name else changes
    if flags["seeds"] is not None:
        flags["seeds"] = [seed for group in flags["seeds"] for seed in group]
    # Either kind of seed on the command line stands for the file's other kind.
    chosen = {path[0] for path, _ in changes} | {k for k, x in flags.items() if x is not None}
    if chosen & {"seed", "seeds"}:
        stored = {key: x for key, x in stored.items() if key not in ("seed", "seeds")}

    def configured(task: Any) -> dict[str, Any]:
        return assignments.with_flags(assignments.applied(stored, changes, task), changes, flags)

    config = configured(None)
    if "task" not in config:
        raise ValueError("Name a task from 'jaxenv list', here or in the --config file.")
    if flags["task"] is None and is_task_file(config["task"]):
        raise ValueError(
            f"A config file runs no code. To run {config['task']}, name it on the command line."
        )
    with on_device(config.get("device")), jax.enable_x64(config.get("x64", jax.enable_x64.value)):
        task = task_if_in_file(config["task"])
        if any(path[0] == "options" and len(path) > 2 for path, _ in changes):
            config = configured(task or registered(config["task"]))
        algorithm = algorithm_config.from_config(config, own)
        env = env_config.make_env(config, config.get("engine"), task)
        return train(env, algorithm, out=config.get("out"), **run_config.train_arguments(config))


def _read(path: Path) -> dict[str, Any]:
    config = run_config.read_file(path)
    for table in (config, config.get("algorithm", {})):
        table.update({key: other_runs.expanded(x, path.parent) for key, x in table.items()})
    return config


def go_on(
    folder: str, config: str | None, own_task: str | None, changes: Assignments, flags: Any
) -> Any:
    name = flags.pop("algorithm")
    given = assignments.with_flags(assignments.applied({}, changes), changes, flags)
    if config is not None or given.keys() - _FOR_A_RESUME or (name and not is_task_file(name)):
        raise ValueError(
            "--resume keeps the run's settings: give only --steps, --engine, --task, --algorithm "
            "FILE.py:NAME, --device, --devices or --distributed."
        )
    task = load_task(own_task) if own_task else None
    return resume(folder, task=task, algorithm=load_algorithm(name) if name else None, **given)


def report(run: Run) -> None:
    if (score := _final_return(run)) is not None:
        print(f"Final return: {score:.1f}")
    print(f"Run folder:   {run.folder}")
    if videos := run.config["eval_video"]:
        folder = run.folder / Path(videos["folder"]).expanduser()
        paths = folder.glob(f"{video_prefix('eval', run.step)}*")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime)[-1:]:
            print(f"Last video:   {path}")


def report_seeds(runs: Sequence[Run]) -> None:
    if scores := [x for x in map(_final_return, runs) if x is not None]:
        each = ", ".join(f"{x:.1f}" for x in scores)
        print(f"Final return: {np.mean(scores):.1f} +- {np.std(scores):.1f} ({each})")
    print(f"Run folders:  {runs[0].folder.parent}")


def _final_return(run: Run) -> float | None:
    return [{}, *run.metrics][-1].get("eval/return")
