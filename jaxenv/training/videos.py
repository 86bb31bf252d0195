"""Videos of a run's training rollouts and of its evaluations."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxenv._util.checks import check_names, shown
from jaxenv._util.config import check_count
from jaxenv._util.files import PathLike, writable_folder
from jaxenv.core.env import Env
from jaxenv.recording.episode import Episode, clip_of
from jaxenv.recording.recorder import Joiner
from jaxenv.recording.trace import Trace
from jaxenv.render.camera import camera_from_plain
from jaxenv.render.video_writer import OPTIONS, VideoWriter

_OWN = ("every_steps", "episodes", "folder")


@dataclasses.dataclass(frozen=True, init=False)
class Videos:
    """When, where and how a run records its training or its evaluations. Its end always is.

    Args:
        every_steps: env steps, summed over all envs, between videos; by default half the run.
        episodes: how many episodes to record each time, a file each.
        folder: where to write. A relative path starts at the run folder.
        **options: how to draw and encode, as for `Episode.save`, but `overlay` is on by default.
    """

    every_steps: int | None
    episodes: int
    folder: str
    options: Mapping[str, Any]

    def __init__(
        self,
        *,
        every_steps: int | None = None,
        episodes: int = 1,
        folder: PathLike = "videos",
        **options: Any,
    ) -> None:
        check_names("video setting", options, (*_OWN, *OPTIONS))
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"folder must be a path, not {shown(folder)}.")
        if options.get("meshes") is not None:  # so that a resumed run finds it from any folder
            options["meshes"] = str(Path(options["meshes"]).expanduser().absolute())
        vars(self).update(
            every_steps=None if every_steps is None else check_count("every_steps", every_steps),
            episodes=check_count("episodes", episodes),
            folder=os.fspath(folder),
            options={"overlay": True} | options,
        )


def videos_from_table(table: Mapping[str, Any]) -> Videos:
    cameras = {"camera": camera_from_plain(table["camera"])} if "camera" in table else {}
    return Videos(**{**table, **cameras})


def videos_table(videos: Videos) -> dict[str, Any]:
    return {name: getattr(videos, name) for name in _OWN} | dict(videos.options)


class RunVideos:
    """Saves episodes under names such as "eval_step000000204800_env15.mp4"."""

    def __init__(self, env: Env, kind: str, videos: Videos, run: Path) -> None:
        self._kind, self._writer = kind, VideoWriter(env, **videos.options)
        self._folder = writable_folder(run / Path(videos.folder).expanduser())
        self._episodes = videos.episodes
        # In the run's folder a name recurs only when steps that a kill undid are taken again.
        self._is_own = self._folder.resolve().is_relative_to(run.resolve())

    def save(self, episodes: list[Episode], step: int) -> None:
        for episode in episodes:
            name = f"{video_prefix(self._kind, step)}{episode.env_index}"
            name += ("" if episode.done else "_unfinished") + self._writer.suffix
            self._writer.save([clip_of(episode)], self._folder / name, overwrite=self._is_own)

    def has_recorded(self, step: int) -> bool:
        return len(list(self._folder.glob(f"{video_prefix(self._kind, step)}*"))) >= self._episodes


def video_prefix(kind: str, step: int) -> str:
    return f"{kind}_step{step:012d}_env"


class LatestEpisodes:
    """Follows the first `count` training envs, and holds at most two episodes of each."""

    def __init__(self, env: Env, count: int) -> None:
        self._joiner, self._count = Joiner(env), count
        self._finished: dict[int, Episode] = {}

    def add(self, trace: Trace) -> None:
        episodes = self._joiner.add(trace, max_envs=self._count)
        self._finished |= {episode.env_index: episode for episode in episodes}

    def take(self) -> list[Episode]:
        """Each env's last episode to end since the last call, or else the one in progress."""
        latest = {episode.env_index: episode for episode in self._joiner.unfinished()}
        latest, self._finished = latest | self._finished, {}
        return [latest[index] for index in sorted(latest)]
