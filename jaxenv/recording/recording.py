"""A recording: a scanned trace, cut into episodes on the host by each env's own flags."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxenv._util.checks import check_name
from jaxenv._util.files import PathLike, safe_name, writable_folder
from jaxenv._util.tree import Struct
from jaxenv.core.env import Env, task_name
from jaxenv.recording.episode import Episode, clip_of
from jaxenv.recording.trace import Steps, Trace
from jaxenv.recording.writers import Writer, names_a_video, writer_for

Outcome = Literal["success", "failure"]


class Recording(Struct):
    """A pytree from `record`, or `Recording(env, trace)` for a trace from `with_recording`."""

    env: Env
    trace: Trace

    def episodes(self, only: Outcome | None = None) -> list[Episode]:
        """All episodes, by env and then in order; or only those that succeeded, or failed."""
        check_outcome(self.env, only)
        episodes = [
            Episode(self.env, env, index, steps)
            for env, live in live_steps(self.trace)
            for index, steps in enumerate(cut(live))
        ]
        return [episode for episode in episodes if has_outcome(episode, only)]

    def episode(self, env: int | None = None, index: int = 0) -> Episode:
        """One episode of one env, by default the first kept. `index` may count from the end."""
        env = self.trace.envs[0] if env is None else env
        if env not in self.trace.envs:
            raise IndexError(f"Env {env} was not recorded. These were: {list(self.trace.envs)}.")
        episodes = [episode for episode in self.episodes() if episode.env_index == env]
        if not -len(episodes) <= index < len(episodes):
            raise IndexError(f"Env {env} has {len(episodes)} episodes, so none at index {index}.")
        return episodes[index]

    def save(
        self,
        folder: PathLike,
        *,
        name: str | None = None,
        only: Outcome | None = None,
        grid: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> list[Path]:
        """Writes a video for each env and episode, such as "walker-walk_env0_ep1.mp4".

        Args:
            folder: where to write; created if need be.
            name: how the files' names begin; by default the task's name.
            only: keep only the episodes that succeeded, or only those that failed.
            grid: write one video instead, with a tile for each episode.
            overwrite: replace files of the same names. Otherwise new ones get "-2", "-3", ...
            **options: how to draw and encode; see `Episode.save`.

        Returns:
            The paths written, in the order of `episodes()`.
        """
        writer, episodes = writer_for(self.env, **options), self.episodes(only)
        if names_a_video(folder):
            raise ValueError(
                f"Recording.save takes a folder, not {str(folder)!r}. To name one file, use "
                "recording.episode().save."
            )
        clips = [clip_of(episode) for episode in episodes]
        writer.check_video(clips if grid else sorted(clips, key=len)[-1:])
        folder = writable_folder(folder)
        if not grid:
            return [save_episode(episode, writer, folder, name, overwrite) for episode in episodes]
        path = folder / f"{file_stem(self.env, name)}_grid{writer.suffix}"
        return [writer.save(clips, path, overwrite)] if clips else []


def save_episode(
    episode: Episode, writer: Writer, folder: Path, name: str | None, overwrite: bool
) -> Path:
    place = f"env{episode.env_index}_ep{episode.index}{'' if episode.done else '_unfinished'}"
    path = folder / f"{file_stem(episode.env, name)}_{place}{writer.suffix}"
    return writer.save([clip_of(episode)], path, overwrite)


def file_stem(env: Env, name: str | None) -> str:
    return safe_name(task_name(env) if name is None else str(name))


def check_outcome(env: Env, only: str | None) -> None:
    if only is None:
        return
    check_name("outcome", only, ("success", "failure"))
    if "success" not in jax.eval_shape(env.reset, jax.random.key(0)).metrics:
        raise ValueError(f"only={only!r} needs a task that reports metrics['success'].")


def has_outcome(episode: Episode, only: str | None) -> bool:
    """An unfinished episode that has not succeeded yet is neither a success nor a failure."""
    if only == "failure":
        return episode.done and not episode.success
    return only is None or bool(episode.success)


def live_steps(trace: Trace) -> Iterator[tuple[int, Steps]]:
    """Each kept env's index, and the steps that it really took, as NumPy arrays (steps, ...)."""
    if not isinstance(trace, Trace) or (every := trace.unpack()).reward.ndim != 2:
        raise ValueError("Expected the (steps, envs) trace that a scan of with_recording returns.")
    if not every.is_one_step.all():
        raise ValueError(
            "Frames are missing: with_recording must wrap exactly one env.step. Call restart "
            "outside it, and use jaxenv.repeat_action for several steps."
        )
    for column, env in enumerate(trace.envs):
        steps = _take(every, (every.is_live[:, column], column))
        counts = steps.episode_steps
        if ((np.diff(counts) != 1) & (counts[1:] != 1)).any():
            raise ValueError(
                "These steps do not follow one another. For a batch, put the vmap inside: "
                "with_recording(jax.vmap(env.step))."
            )
        yield env, steps


def cut(steps: Steps) -> list[Steps]:
    """Splits one env's steps after each end, and wherever the count shows a manual restart."""
    ends = (steps.terminated | steps.truncated)[:-1] | (np.diff(steps.episode_steps) != 1)
    bounds = [0, *(np.flatnonzero(ends) + 1), len(steps.reward)]
    return [_take(steps, slice(a, b)) for a, b in itertools.pairwise(bounds) if a < b]


def _take(steps: Steps, index: Any) -> Steps:
    return jax.tree.map(lambda array: array[index], steps)
