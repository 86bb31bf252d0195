"""What the commands do. Their docstrings are their help."""

import dataclasses
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxenv
from jaxenv._util.checks import check_name
from jaxenv._util.files import writable_folder
from jaxenv.cli.process import join_job
from jaxenv.cli.task_files import is_task_file, load_task, task_if_in_file
from jaxenv.core.env import seed_key, task_name
from jaxenv.physics.engine import on_device
from jaxenv.render.video_writer import VideoWriter, names_a_video


def list_tasks() -> None:
    """Print the tasks' names."""
    print("\n".join(jaxenv.list_tasks()))


def train(
    config: str | None, resume: str | None, own_task: str | None, distributed: bool, **flags: Any
) -> None:
    """Train on a task, and leave a run folder with curves, checkpoints and videos."""
    from jaxenv.training.videos import video_prefix

    given = {name: value for name, value in flags.items() if value is not None}
    if own_task and resume is None:
        raise ValueError(f"--task is for --resume. To begin a run: jaxenv train {own_task}")
    if distributed:
        join_job()
        given = {"devices": "all"} | given
    run = _start(config, given) if resume is None else _resume(resume, config, own_task, given)
    if jax.process_index():
        return
    if (score := [{}, *run.metrics][-1].get("eval/return")) is not None:
        print(f"Final return: {score:.1f}")
    print(f"Run folder:   {run.folder}")
    if videos := run.config["eval_video"]:
        folder = run.folder / Path(videos["folder"]).expanduser()
        paths = folder.glob(f"{video_prefix('eval', run.step)}*")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime)[-1:]:
            print(f"Last video:   {path}")


def _start(path: str | None, flags: dict[str, Any]) -> "jaxenv.Run":
    from jaxenv.training import env_config, run_config

    config = {} if path is None else run_config.read_file(Path(path).expanduser())
    if "algorithm" in flags:
        flags["algorithm"] = config.get("algorithm", {}) | {"name": flags["algorithm"]}
    config |= flags
    if "task" not in config:
        raise ValueError("Name a task from 'jaxenv list', here or in the --config file.")
    if "task" not in flags and is_task_file(config["task"]):
        raise ValueError(
            f"A config file runs no code. To run {config['task']}, name it on the command line."
        )
    with on_device(config.get("device")), jax.enable_x64(config.get("x64", jax.enable_x64.value)):
        task = task_if_in_file(config["task"])
        env = env_config.make_env(config, config.get("engine"), task)
        return jaxenv.train(env, out=config.get("out"), **run_config.train_arguments(config))


def _resume(
    folder: str, config: str | None, own_task: str | None, flags: dict[str, Any]
) -> "jaxenv.Run":
    if config is not None or flags.keys() - {"total_steps", "engine", "device", "devices"}:
        raise ValueError(
            "--resume keeps the run's settings: give only --steps, --engine, --task, --device, "
            "--devices or --distributed."
        )
    return jaxenv.resume(folder, task=load_task(own_task) if own_task else None, **flags)


def evaluate(
    source: str,
    own_task: str | None,
    episodes: int,
    checkpoint: Any,
    other_model: bool,
    playback: bool,
    as_json: bool,
    seed: int,
    engine: str,
    device: str | None,
) -> None:
    """Score a run's policy on whole episodes."""
    with on_device(device):
        run = _open_run(source, own_task, checkpoint, engine, other_model)
        env = _for_playback(run.env) if playback else run.env
        scores = jaxenv.evaluate(env, run.policy, seed_key(seed), episodes=episodes)
    _name_a_shipped_policy(source, run)
    scores = jax.tree.map(lambda array: np.asarray(array).tolist(), scores)
    fields = {field.name: getattr(scores, field.name) for field in dataclasses.fields(scores)}
    if as_json:
        print(json.dumps(fields, default=dict))
        return
    lines = dict(_numbers(fields))
    width = max(map(len, lines))
    print("\n".join(f"{name:<{width}}  {value:10.3f}" for name, value in lines.items()))


def record(
    source: str,
    own_task: str | None,
    episodes: int,
    checkpoint: Any,
    other_model: bool,
    playback: bool,
    random: bool,
    out: str | None,
    grid: bool,
    seed: int,
    engine: str,
    device: str | None,
    **flags: Any,
) -> None:
    """Film whole episodes of a run's policy, of a task's shipped one, or of random actions."""
    options = {name: value for name, value in flags.items() if value is not None}
    is_task = _is_task(source, checkpoint, own_task)
    if random and not is_task:
        raise ValueError(f"--random is for a task, and {source} is a run. Name its task instead.")
    if out and names_a_video(out):
        raise ValueError(f"--out takes a folder, not {out!r}. For a GIF add --format gif.")
    is_random = random or (is_task and source not in jaxenv.list_pretrained())
    with on_device(device):
        run = None if is_random else _open_run(source, own_task, checkpoint, engine, other_model)
        env = run.env if run else jaxenv.make(task_if_in_file(source) or source, engine=engine)
        env = _for_playback(env) if playback else env
        VideoWriter(env, **options).check_video()
        folder = writable_folder(out or Path("" if is_task else source).expanduser() / "videos")
        policy = run.policy if run else jaxenv.random_policy(env)
        recording = jaxenv.record(env, policy, seed_key(seed), num_envs=episodes)
        if run:
            _name_a_shipped_policy(source, run)
        elif not random:
            print(f"No policy ships for {source}, so the actions are random.", file=sys.stderr)
        print("\n".join(map(str, recording.save(folder, grid=grid, **options))))


def export(source: str, own_task: str | None, out: str, checkpoint: Any) -> None:
    """Write a run's policy as ONNX, with a manifest for the robot's own program."""
    run = _open_run(
        source, own_task, checkpoint, "auto", other_model=True
    )  # it writes the trained one
    folder = jaxenv.export(run, out)
    _name_a_shipped_policy(source, run)
    print(f"Wrote policy.onnx and manifest.json in {folder}")


def check(source: str, engine: str | None) -> None:
    """Say what an engine cannot run in a model, or runs slowly, and test a task's contract."""
    from jaxenv.cli.check import report

    report(source, engine)


def _is_task(source: str, checkpoint: Any = None, own_task: str | None = None) -> bool:
    path = Path(source).expanduser()
    if not is_task_file(source):
        is_task = source in jaxenv.list_tasks() and not (path / "config.json").exists()
        if not is_task and (path.exists() or len(path.parts) > 1):
            return False
        check_name("run folder or task", source, jaxenv.list_tasks())
    if checkpoint or own_task:
        flag = "--checkpoint" if checkpoint else "--task"
        raise ValueError(f"{source} is a task, not a run: leave out {flag}.")
    return True


def _open_run(
    source: str, own_task: str | None, checkpoint: Any, engine: str, other_model: bool
) -> "jaxenv.Run":
    if not _is_task(source, checkpoint, own_task):
        task = load_task(own_task) if own_task else None
        return jaxenv.load_run(
            source,
            checkpoint=checkpoint or "best",
            task=task,
            engine=engine,
            other_model=other_model,
        )
    if source not in jaxenv.list_pretrained():
        raise ValueError(f"No policy ships for {source}. Make a run with 'jaxenv train {source}'.")
    return jaxenv.load_pretrained(source, engine=engine)


def _name_a_shipped_policy(source: str, run: "jaxenv.Run") -> None:
    """Only once the input has been checked, so that an error stays one line."""
    if _is_task(source):
        trained = f"{run.config['algorithm']['name'].upper()}, {run.step:,} steps"
        print(f"Using the policy that ships for {source} ({trained}).", file=sys.stderr)


def _for_playback(env: jaxenv.Env) -> jaxenv.Env:
    if not hasattr(env.task, "playback"):
        raise ValueError(f"{task_name(env)} has no noise to turn off: leave out --playback.")
    return env.replace(playback=True)


def _numbers(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{name}/")
        elif isinstance(value, float):
            yield prefix + name, value
