"""What a run leaves behind as it goes: log rows, evaluations, checkpoints, videos and curves."""

import math
import time
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from jaxenv.core.env import Env
from jaxenv.learn import checkpoints
from jaxenv.learn.log import Log, Row, evaluation_row, training_row
from jaxenv.learn.networks import Agent
from jaxenv.transforms.evaluate import evaluate
from jaxenv.transforms.record import record


class Keeper:
    """Every evaluation uses `key`, so that scores differ only as the agents do."""

    def __init__(self, env: Env, folder: Path, key: jax.Array, episodes: int) -> None:
        self._env, self._folder, self._key, self._episodes = env, folder, key, episodes
        self._log = Log(folder)
        self._best_return, self._began = -math.inf, time.monotonic()
        self._unlogged: list[Mapping[str, np.ndarray]] = []

    def note(self, statistics: Mapping[str, np.ndarray]) -> None:
        self._unlogged.append(statistics)

    def log(self, step: int, extra: Row | None = None) -> Row:
        row = {"step": step, "seconds": time.monotonic() - self._began}
        row |= training_row(self._unlogged) | (extra or {})
        self._unlogged = []
        self._log.add(row)
        return row

    def evaluate_and_save(self, agent: Agent, step: int) -> Row:
        scores = evaluation_row(
            evaluate(self._env, agent.policy, self._key, episodes=self._episodes)
        )
        checkpoints.save(self._folder, "latest", agent, step)
        if scores["eval/return"] >= self._best_return:
            self._best_return = scores["eval/return"]
            checkpoints.save(self._folder, "best", agent, step)
        return self.log(step, scores)

    def save_unscored(self, agent: Agent, step: int) -> None:
        checkpoints.save(self._folder, "latest", agent, step)
        if self._best_return == -math.inf:
            checkpoints.save(self._folder, "best", agent, step)
        self.log(step)

    def film(self, agent: Agent, step: int) -> None:
        """Saves the final episode of the evaluation at `step`."""
        count = self._episodes
        recording = record(self._env, agent.policy, self._key, num_envs=count, envs=[count - 1])
        recording.episode().save(self._folder / "videos" / f"step_{step:012d}.mp4", overlay=True)

    def plot(self) -> None:
        if self._log.rows:
            self._log.plot()
