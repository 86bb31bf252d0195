"""One recorded episode, on the host."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxenv._util.files import PathLike, writable_folder
from jaxenv.core.env import Env
from jaxenv.recording.trace import Steps
from jaxenv.recording.writers import writer_for
from jaxenv.render.video_writer import Clip, VideoWriter

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """One env's steps from a start to an end, or to the end of the recording.

    Attributes:
        env: the env that it ran in.
        env_index: the env's index in its batch.
        index: its place among that env's recorded episodes, from 0.
    """

    env: Env
    env_index: int
    index: int
    _steps: Steps

    @property
    def length(self) -> int:
        """The steps recorded. There is one pose more."""
        return len(self._steps.reward)

    @property
    def episode_return(self) -> float:
        return float(self._steps.episode_return[-1])

    @property
    def terminated(self) -> bool:
        return bool(self._steps.terminated[-1])

    @property
    def done(self) -> bool:
        """False if the recording stopped, or the env was restarted, before the episode ended."""
        return self.terminated or bool(self._steps.truncated[-1])

    @property
    def success(self) -> bool | None:
        """Whether `metrics["success"]` ever held; None for a task without that metric."""
        return bool(self.metrics["success"].any()) if "success" in self.metrics else None

    @property
    def qpos(self) -> np.ndarray:
        """(length + 1, nq) every pose, from the first to the terminal one."""
        return clip_of(self).placements.qpos

    @property
    def rewards(self) -> np.ndarray:
        """(length,)"""
        return np.asarray(self._steps.reward)

    @property
    def reward_terms(self) -> dict[str, np.ndarray]:
        """(length,) each."""
        return {name: np.asarray(x) for name, x in self._steps.reward_terms.items()}

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """(length, ...) each."""
        return {name: np.asarray(x) for name, x in self._steps.metrics.items()}

    def frames(self, **options: Any) -> np.ndarray:
        """The frames (n, height, width, 3) that `save` would encode, with its drawing options.

        With `frame_stride=1`, n is `length + 1`. `mode="depth"` and `mode="segmentation"` give
        (n, height, width), as in `jaxenv.draw`.
        """
        if unused := sorted({"fps", "format"} & set(options)):
            raise ValueError(f"Frames are not a video, so leave out {' and '.join(unused)}.")
        return VideoWriter(self.env, **options).array([clip_of(self)])

    def save(self, path: PathLike, *, overwrite: bool = False, **options: Any) -> Path:
        """Writes a video, or a 3D replay for a browser, and returns its path.

        Args:
            path: a file name that ends in ".mp4" or ".gif", or in ".html" for a replay.
            overwrite: replace a file of that name. Otherwise the new one gets "-2", "-3", ...
            **options: `width`, `height`, `camera`, `shadows`, `meshes` and so on as for
                `jaxenv.draw`, where a list of cameras gives views side by side;
                `frame_stride`, control steps per frame, by default about 30 frames a second;
                `fps`, by default real time; `format`, "mp4", "gif" or "html"; and `overlay`, True
                for step, reward and return, or a list of reward terms and metrics to show as well.
                A replay takes only `frame_stride` and `meshes`.
        """
        path = Path(path)
        named = {"format": path.suffix.lower().removeprefix(".") or "mp4"}
        writer = writer_for(self.env, **named | options)
        if path.suffix.lower() != writer.suffix:
            raise ValueError(f"{str(path)!r} must be a file name that ends in {writer.suffix}.")
        return writer.save([clip_of(self)], writable_folder(path.parent) / path.name, overwrite)

    def show(self, **options: Any) -> None:
        """Plays in a notebook: a video, or with `format="html"` a replay. Options as for `save`."""
        writer_for(self.env, **options).show([clip_of(self)])

    def plot_terms(self) -> "Figure":
        """A matplotlib figure of the reward and each of its terms over time."""
        from jaxenv.render.plots import plot_series

        seconds = np.asarray(self._steps.episode_steps) * self.env.dt
        series = {"reward (total)": self.rewards} | self.reward_terms
        return plot_series({name: {"": (seconds, y)} for name, y in series.items()}, "time (s)")

    def __repr__(self) -> str:
        return (
            f"Episode(env_index={self.env_index}, index={self.index}, length={self.length}, "
            f"episode_return={self.episode_return:.4g}, done={self.done})"
        )


def clip_of(episode: Episode) -> Clip:
    """Per-frame data. The first frame precedes the first step, so it has no metrics."""
    steps = episode._steps
    first = jax.tree.map(lambda x: x[:1], steps.before)
    moments = jax.tree.map(lambda *parts: np.concatenate(parts), first, steps.after)
    earned = {"reward": episode.rewards} | {f"term/{k}": x for k, x in episode.reward_terms.items()}
    values = {name: np.r_[0, x] for name, x in earned.items()}
    for name, x in episode.metrics.items():
        values[f"metric/{name}"] = np.concatenate([np.full_like(x[:1], np.nan), x])
    values["step"] = np.append(steps.episode_steps[0] - 1, steps.episode_steps)
    earlier = steps.episode_return[0] - steps.reward[0]
    values["return"] = np.append(earlier, steps.episode_return)
    return Clip(moments.placement, moments.buffers, values)
