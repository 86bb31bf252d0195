"""Recording a run of any length, chunk by chunk."""

import collections
import itertools
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jaxenv._util.files import PathLike, writable_folder
from jaxenv._util.interrupts import deferred_interrupt
from jaxenv.core.env import Env
from jaxenv.recording.episode import Episode
from jaxenv.recording.recording import (
    Outcome,
    check_outcome,
    cut,
    file_stem,
    has_outcome,
    live_steps,
    save_episode,
)
from jaxenv.recording.trace import Steps, Trace
from jaxenv.recording.writers import writer_for


class Joiner:
    """Joins successive traces into episodes, and holds only those in progress."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._running: dict[int, Steps] = {}
        self._counts: collections.Counter[int] = collections.Counter()

    def add(self, trace: Trace, max_envs: int | None = None) -> list[Episode]:
        """The episodes that `trace` brings to an end."""
        episodes = []
        for env, steps in itertools.islice(live_steps(trace), max_envs):
            if env in self._running:
                steps = jax.tree.map(lambda *x: np.concatenate(x), self._running.pop(env), steps)
            pieces = cut(steps)
            if pieces and not (steps.terminated[-1] or steps.truncated[-1]):
                self._running[env] = pieces.pop()
            for piece in pieces:
                episodes.append(Episode(self._env, env, self._counts[env], piece))
                self._counts[env] += 1
        return episodes

    def unfinished(self) -> list[Episode]:
        running = sorted(self._running.items())
        return [Episode(self._env, env, self._counts[env], steps) for env, steps in running]

    def forget_unfinished(self) -> None:
        self._counts.update(self._running.keys())
        self._running.clear()


class Recorder:
    """A context manager that joins successive traces into episodes, and saves each as it ends.

    It holds only the episodes in progress. They are saved too, as "unfinished", however the block
    is left: at its end, by an exception or by Ctrl-C. The arguments are `Recording.save`'s.

    Attributes:
        paths: the files written so far.
    """

    def __init__(
        self,
        env: Env,
        folder: PathLike,
        *,
        name: str | None = None,
        only: Outcome | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        check_outcome(env, only)
        self._writer = writer_for(env, **options)
        self._writer.check_video()
        self._folder = writable_folder(folder)
        self._name, self._only, self._overwrite = file_stem(env, name), only, overwrite
        self._joiner = Joiner(env)
        self._unsaved: collections.deque[Episode] = collections.deque()
        self._is_open = False
        self.paths: list[Path] = []

    def __enter__(self) -> Self:
        self._is_open = True
        return self

    def add(self, trace: Trace) -> None:
        """Takes the next trace from `with_recording`: a scan's, or a single step's."""
        if not self._is_open:
            raise RuntimeError("Use the Recorder in a with block, which saves what it holds.")
        with deferred_interrupt():
            if isinstance(trace, Trace) and trace.is_one_row:
                trace = jax.tree.map(lambda array: array[None], jax.device_get(trace))
            self._queue(self._joiner.add(trace))
        self._save_queued()

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        with deferred_interrupt():
            self._queue(self._joiner.unfinished())
            self._joiner.forget_unfinished()
            self._save_queued()

    def _queue(self, episodes: list[Episode]) -> None:
        self._unsaved.extend(episode for episode in episodes if has_outcome(episode, self._only))

    def _save_queued(self) -> None:
        """Saves all that can be saved, and only then raises the first failure."""
        failures = []
        while self._unsaved:
            # An episode leaves the queue once it is dealt with, so an interrupted one is redone.
            with deferred_interrupt():
                try:
                    self.paths.append(
                        save_episode(
                            self._unsaved[0],
                            self._writer,
                            self._folder,
                            self._name,
                            self._overwrite,
                        )
                    )
                except Exception as error:
                    failures.append(error)
                self._unsaved.popleft()
        if failures:
            raise failures[0]
