"""The run loop: learn, evaluate, log, save and film."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich import progress as bars
from rich.console import Console

from jaxenv.core.config import annotations, check_count
from jaxenv.core.env import Env, seed_key, with_layers
from jaxenv.files import PathLike, claim, writable_folder
from jaxenv.interrupts import deferred_interrupt
from jaxenv.learn import ppo, run_config
from jaxenv.learn.checkpoints import Checkpoints
from jaxenv.learn.log import Log, evaluation_row, training_row
from jaxenv.learn.networks import Agent
from jaxenv.learn.ppo import PPO
from jaxenv.learn.presets import preset
from jaxenv.learn.run import Run
from jaxenv.render.film import Film
from jaxenv.transforms.evaluate import evaluate
from jaxenv.transforms.record import record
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
    videos: int = 2,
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
        videos: how many evaluations to film, spread evenly and ending with the last. Each video
            shows its evaluation's final episode.
        progress: whether to show a progress bar and each evaluation's result, on stderr.
    """
    learning_env = with_layers(env, autoreset=True)
    settings, preset_steps = _resolved(PPO() if algorithm is None else algorithm, env)
    total_steps = check_count("total_steps", preset_steps if total_steps is None else total_steps)
    counts = {
        "seed": check_count("seed", seed, least=0),
        "evaluations": check_count("evaluations", evaluations),
        "eval_episodes": check_count("eval_episodes", eval_episodes),
        "videos": check_count("videos", videos, least=0),
    }
    if videos:
        Film(env)  # a scene that cannot be drawn is refused now, not at the end
    config = run_config.describe(env, settings, total_steps=total_steps, **counts)
    learn_key, eval_key = jax.random.split(seed_key(seed))
    jax.eval_shape(ppo.create_agent, settings, env, learn_key)
    folder = _new_folder(out, env)
    run_config.write(folder, config)

    batch = settings.num_envs * settings.unroll
    updates = math.ceil(total_steps / batch)
    filmed = _spread(counts["videos"], counts["evaluations"])
    scored = sorted(_spread(counts["evaluations"], updates))
    filmed = {math.ceil(updates * n / counts["evaluations"]) for n in filmed}
    logged = _spread(_LOG_ROWS, updates)
    keeper = _Keeper(env, folder, eval_key, counts["eval_episodes"])

    with _progress_bar(progress) as bar, deferred_interrupt() as interrupt:
        job = bar.add_task("compiling", total=updates * batch)
        learner, pending = ppo.start(settings, learning_env, learn_key), []
        for update in range(1, updates + 1):
            learner, statistics = ppo.iterate(
                settings, learning_env, learner, np.float32((update - 1) / updates)
            )
            pending.append(jax.device_get(statistics))
            step, is_stopping = update * batch, interrupt.is_set()
            if not all(np.isfinite(value) for value in pending[-1].values()):
                raise FloatingPointError(
                    f"The loss stopped being finite at step {step:,}. Lower the learning rate or "
                    f"scale the reward down. Earlier checkpoints are in {folder}."
                )
            bar.update(job, completed=step, description=config["task"])
            if update in logged or update in scored or is_stopping:
                row = keeper.note(
                    learner.agent, step, pending, is_scored=update in scored, is_last=is_stopping
                )
                pending = []
                if "eval/return" in row:
                    bar.console.print(
                        f"step {step:>11,}   return {row['eval/return']:8.1f}   length {row['eval/length']:6.0f}"
                    )
            if is_stopping:
                break
            if update in filmed:
                bar.update(job, description="filming")
                keeper.film(learner.agent, step)
        keeper.log.plot()
    return Run(folder, env, learner.agent.policy, learner.agent.critic, step, config)


class _Keeper:
    """Keeps a run's records."""

    def __init__(self, env: Env, folder: Path, key: jax.Array, episodes: int) -> None:
        self._env, self._folder, self._key, self._episodes = env, folder, key, episodes
        self._checkpoints, self._best = Checkpoints(folder), -math.inf
        self._began = time.monotonic()
        self.log = Log(folder)

    def note(
        self, agent: Agent, step: int, statistics: list[Any], is_scored: bool, is_last: bool
    ) -> dict[str, float]:
        row = {"step": step, "seconds": time.monotonic() - self._began, **training_row(statistics)}
        if is_scored:
            # Always the same episodes, so that scores differ only as the agents do.
            row |= evaluation_row(
                evaluate(self._env, agent.policy, self._key, episodes=self._episodes)
            )
        if is_scored or is_last:
            score = row.get("eval/return", -math.inf)
            self._checkpoints.save(agent, step, is_best=score >= self._best)
            self._best = max(self._best, score)
        self.log.add(row)
        return row

    def film(self, agent: Agent, step: int) -> None:
        final = self._episodes - 1
        recording = record(
            self._env, agent.policy, self._key, num_envs=self._episodes, envs=[final]
        )
        recording.episode().save(self._folder / "videos" / f"step_{step:012d}.mp4", overlay=True)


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
        return claim(writable_folder("runs") / name, Path.mkdir)
    folder = writable_folder(out)
    with contextlib.suppress(FileExistsError):
        if not any(folder.iterdir()):
            (folder / "checkpoints").mkdir()  # only one of two racing runs succeeds
            return folder
    raise FileExistsError(f"{str(folder)!r} is not empty. Choose a new folder for this run.")


def _spread(count: int, total: int) -> set[int]:
    """Up to `count` numbers from 1 to `total`, evenly spaced and ending with `total`."""
    count = min(count, total)
    return {math.ceil(total * n / count) for n in range(1, count + 1)}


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
