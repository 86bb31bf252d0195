"""The run loop: learn, evaluate, log, save and film."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich import progress as bars
from rich.console import Console

from jaxenv.core.config import annotations, check_count
from jaxenv.core.env import Env, check_env, seed_key
from jaxenv.files import PathLike, claim, writable_folder
from jaxenv.interrupts import deferred_interrupt
from jaxenv.learn import ppo, run_config
from jaxenv.learn.keeper import Keeper
from jaxenv.learn.networks import Agent
from jaxenv.learn.ppo import PPO
from jaxenv.learn.presets import preset
from jaxenv.learn.run import Run
from jaxenv.render.film import Film
from jaxenv.transforms.recording import file_stem

_LOG_ROWS = 100


def train(
    env: Env,
    algorithm: PPO | None = None,
    *,
    total_steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    evaluations: int = 10,
    eval_episodes: int = 16,
    videos: int | None = None,
    progress: bool = True,
) -> Run:
    """Trains an agent, fills a run folder, and returns the run with its latest agent.

    Ctrl-C saves a checkpoint and the curves before it stops the run.

    Args:
        env: the env to learn; with or without `autoreset`.
        algorithm: the settings; by default `PPO()`, which is the task's preset.
        total_steps: env steps summed over all envs, rounded up to whole updates; by default the
            preset's.
        seed: decides every random draw.
        out: a new or empty folder; by default a new one under "runs".
        evaluations: how many evaluations, each with a checkpoint, to spread evenly over the run.
        eval_episodes: episodes per evaluation, with the deterministic policy.
        videos: how many evaluations to film, spread evenly and ending with the last. By
            default 2. Each video shows its evaluation's final episode.
        progress: whether to show a progress bar and each evaluation's result, on stderr.
    """
    check_env(env)
    settings, preset_steps = _resolved(PPO() if algorithm is None else algorithm, env)
    total_steps = check_count("total_steps", preset_steps if total_steps is None else total_steps)
    evaluations = check_count("evaluations", evaluations)
    videos = min(2, evaluations) if videos is None else check_count("videos", videos, least=0)
    if videos > evaluations:
        raise ValueError(f"{videos} videos need as many evaluations, not {evaluations}.")
    config = run_config.describe(
        env,
        settings,
        total_steps=total_steps,
        seed=check_count("seed", seed, least=0),
        evaluations=evaluations,
        eval_episodes=check_count("eval_episodes", eval_episodes),
        videos=videos,
    )
    learn_key, eval_key = jax.random.split(seed_key(seed))
    # What cannot be learned from or drawn is refused now, not after the folder is made.
    jax.eval_shape(ppo.create_agent, settings, env, learn_key)
    if videos:
        Film(env)
    folder = _new_folder(out, env)
    run_config.write(folder, config)

    keeper = Keeper(env, folder, eval_key, config["eval_episodes"])
    with _progress_bar(progress) as bar, deferred_interrupt() as interrupt:
        try:
            agent, step = _learn(env, settings, learn_key, config, keeper, bar, interrupt)
        finally:
            keeper.plot()
    return Run(folder, env, agent.policy, agent.critic, step, config)


def _learn(
    env: Env,
    settings: Any,
    key: jax.Array,
    config: dict[str, Any],
    keeper: Keeper,
    bar: bars.Progress,
    interrupt: threading.Event,
) -> tuple[Agent, int]:
    batch = settings.num_envs * settings.unroll
    updates = range(1, math.ceil(config["total_steps"] / batch) + 1)
    logged, scored = _spread(updates, _LOG_ROWS), _spread(updates, config["evaluations"])
    filmed = _spread(scored, config["videos"])

    job = bar.add_task("compiling", total=len(updates) * batch)
    learner = ppo.start(settings, env, key)
    for update in updates:
        share_done = np.float32((update - 1) / len(updates))
        learner, statistics = ppo.iterate(settings, env, learner, share_done)
        statistics, step = jax.device_get(statistics), update * batch
        if not np.isfinite(list(statistics.values())).all():
            raise FloatingPointError(
                f"The loss stopped being finite at step {step:,}. Lower the learning rate or "
                "scale the reward down. The run folder keeps the earlier checkpoints."
            )
        keeper.note(statistics)
        bar.update(job, completed=step, description=config["task"])
        if interrupt.is_set():
            keeper.save_unscored(learner.agent, step)
            break
        if update in scored:
            row = keeper.evaluate_and_save(learner.agent, step)
            score, length = row["eval/return"], row["eval/length"]
            bar.console.print(f"step {step:>11,}   return {score:8.1f}   length {length:6.0f}")
        elif update in logged:
            keeper.log(step)
        if update in filmed:
            bar.update(job, description="filming")
            keeper.film(learner.agent, step)
            bar.update(job, description=config["task"])
    return learner.agent, step


def _resolved(algorithm: PPO, env: Env) -> tuple[Any, int]:
    """The algorithm with the preset's values where it has none, and the preset's step budget."""
    if not isinstance(algorithm, PPO):
        raise TypeError(f"algorithm must be an instance such as jaxenv.PPO(), not {algorithm!r}.")
    defaults = preset(env.task.name)
    unset = [name for name in annotations(PPO) if getattr(algorithm, name) is None]
    settings: Any = algorithm.replace(**{name: defaults[name] for name in unset})
    if settings.num_envs * settings.unroll % settings.minibatches:
        raise ValueError(
            f"minibatches ({settings.minibatches}) must divide num_envs * unroll "
            f"({settings.num_envs} * {settings.unroll}). Change one of the three."
        )
    return settings, defaults["total_steps"]


def _new_folder(out: PathLike | None, env: Env) -> Path:
    if out is None:
        name = f"{file_stem(env, None)}_{time.strftime('%Y%m%d_%H%M%S')}"
        out = claim(writable_folder("runs") / name, Path.mkdir)
    folder = writable_folder(out)
    with contextlib.suppress(FileExistsError):
        if not any(folder.iterdir()):
            (folder / "checkpoints").mkdir()  # only one of two racing runs succeeds
            return folder
    raise FileExistsError(f"{str(folder)!r} is not empty. Choose a new folder for this run.")


def _spread(choices: Sequence[int], count: int) -> list[int]:
    """Up to `count` of `choices`, evenly spaced and ending with the last."""
    count = min(count, len(choices))
    return [choices[math.ceil(len(choices) * n / count) - 1] for n in range(1, count + 1)]


@contextlib.contextmanager
def _progress_bar(is_shown: bool) -> Iterator[bars.Progress]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.completed:,} steps"),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    console = Console(stderr=True, quiet=not is_shown, highlight=False)
    with bars.Progress(*columns, console=console, disable=not is_shown) as bar:
        yield bar
