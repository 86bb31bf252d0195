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
from jaxenv._util.files import writable_folder
from jaxenv.cli.process import join_job
from jaxenv.physics.engine import on_device
from jaxenv.recording.record import from_the_start
from jaxenv.recording.writers import names_a_video, writer_for

_VIDEO_FLAGS = ("width", "height", "camera", "format", "overlay", "meshes")


def list_tasks() -> None:
    """Print the tasks' names."""
    print("\n".join(jaxenv.list_tasks()))


def train(
    config: str | None,
    resume: str | None,
    own_task: str | None,
    distributed: bool,
    assignments: list[str] | None,
    **flags: Any,
) -> None:
    """Train on a task, and leave a run folder with curves, checkpoints and videos."""
    from jaxenv.cli import training
    from jaxenv.cli.assignments import parse

    changes = parse(assignments)
    if own_task and resume is None:
        raise ValueError(f"--task is for --resume. To begin a run: jaxenv train {own_task}")
    if distributed:
        join_job()
        flags["devices"] = flags["devices"] or "all"
    if resume is None:
        result = training.start(config, changes, flags)
    else:
        result = training.go_on(resume, config, own_task, changes, flags)
    if not jax.process_index():
        (training.report_seeds if isinstance(result, list) else training.report)(result)


def evaluate(episodes: int | None, as_json: bool, **flags: Any) -> None:
    """Score a run's policy on whole episodes."""
    from jaxenv.cli.source import Source

    source = Source("eval", eval_episodes=episodes, **flags)
    with on_device(source.settings.get("device")):
        run, count = source.open_run(), source.settings.get("eval_episodes", 32)
        scores = jaxenv.evaluate(source.playing(run.env), run.policy, source.key, episodes=count)
    source.name_a_shipped_policy(run)
    scores = jax.tree.map(lambda array: np.asarray(array).tolist(), scores)
    fields = {field.name: getattr(scores, field.name) for field in dataclasses.fields(scores)}
    if as_json:
        print(json.dumps(fields, default=dict))
        return
    lines = dict(_numbers(fields))
    width = max(map(len, lines))
    print("\n".join(f"{name:<{width}}  {value:10.3f}" for name, value in lines.items()))


def record(episodes: int, random: bool, out: str | None, grid: bool, **flags: Any) -> None:
    """Record whole episodes of a run's policy, of a task's shipped one, or of random actions."""
    from jaxenv.cli.source import Source

    options = {name: x for name in _VIDEO_FLAGS if (x := flags.pop(name)) is not None}
    if "meshes" in options:
        options["meshes"] = _mesh_file(options["meshes"])
    source = Source("record", **flags)
    is_random = source.lacks_policy("--random" * random)
    if out and names_a_video(out):
        raise ValueError(f"--out takes a folder, not {out!r}. Choose the kind with --format.")
    with on_device(source.settings.get("device")):
        run = None if is_random else source.open_run()
        env = from_the_start(source.playing(run.env if run else source.make_env()))
        writer_for(env, **options).check_video()
        home = Path("" if source.is_task else source.name).expanduser()
        folder = writable_folder(out or home / "videos")
        policy = run.policy if run else jaxenv.random_policy(env)
        recording = jaxenv.record(env, policy, source.key, num_envs=episodes)
        if run:
            source.name_a_shipped_policy(run)
        elif not random:
            print(f"No policy ships for {source.name}, so the actions are random.", file=sys.stderr)
        print("\n".join(map(str, recording.save(folder, grid=grid, **options))))


def view(
    by_hand: bool, num_envs: int, host: str, port: int, meshes: str | None, **flags: Any
) -> None:
    """Watch and steer a policy in a browser, or move a task's actions by hand."""
    from jaxenv.cli.source import Source
    from jaxenv.viewer.checkpoints import Checkpoints
    from jaxenv.viewer.view import check_serving, serve

    source = Source("view", **flags)
    by_hand = source.lacks_policy("--by-hand" * by_hand)
    check_serving(num_envs, host, port)
    with on_device(source.settings.get("device")):
        source.wait_for_a_checkpoint()
        run = None if by_hand else source.open_run()
        env = from_the_start(source.playing(run.env if run else source.make_env()))
        news = Checkpoints(run, source.checkpoint) if run and not source.is_task else None
        file = None if meshes is None else _mesh_file(meshes)
        serve(env, run.policy if run else None, source.key, num_envs, host, port, file, news)


def collect(out: str, policy: str | None, camera: list[str] | None, **flags: Any) -> None:
    """Write whole episodes of a policy or a script as a LeRobot or Minari dataset."""
    from jaxenv.cli.source import Source

    options = {name: flags.pop(name) for name in ("episodes", "format", "only", "text")}
    width, height = flags.pop("width"), flags.pop("height")
    if (width or height) and not camera:
        raise ValueError("--width and --height are of pictures: add --camera.")
    source = Source("collect", **flags)
    with on_device(source.settings.get("device")):
        is_own = policy and source.lacks_policy("--policy")
        run = None if is_own else source.open_run(", or give --policy scripted or random")
        env = source.playing(run.env if run else source.make_env())
        make = jaxenv.random_policy if policy == "random" else jaxenv.tasks.scripted_policy
        acting = run.policy if run else make(env)
        if camera:
            env = jaxenv.with_pixels(env, camera=camera, width=width or 128, height=height or 128)
        folder = jaxenv.save_dataset(out, env, acting, source.key, **options)
    if run:
        source.name_a_shipped_policy(run)
    print(f"Wrote {options['episodes']} episodes in {folder}")


def export(out: str, **flags: Any) -> None:
    """Write a run's policy as ONNX, with a manifest for the robot's own program."""
    from jaxenv.cli.source import Source

    source = Source("export", other_model=True, **flags)  # the manifest has the trained one
    folder = jaxenv.export(run := source.open_run(), out)
    source.name_a_shipped_policy(run)
    print(f"Wrote policy.onnx and manifest.json in {folder}")


def check(source: str, engine: str | None) -> None:
    """Say what an engine cannot run in a model, or runs slowly, and test a task's contract."""
    from jaxenv.cli.check import report

    report(source, engine)


def _mesh_file(name: str) -> Path:
    return Path(name) if Path(name).suffix else jaxenv.robots.menagerie(name)


def _numbers(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{name}/")
        elif isinstance(value, float):
            yield prefix + name, value
