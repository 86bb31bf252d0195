"""From recorded poses to videos: timing, tiles and overlays, one frame in memory at a time."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxenv._util.checks import check_name, check_names, shown
from jaxenv._util.config import annotations, check_count, coerce_float
from jaxenv._util.files import write_file
from jaxenv.core.env import Env, check_env
from jaxenv.physics.poses import Placement
from jaxenv.render.picture import RenderOptions
from jaxenv.render.renderer import Renderer

LARGEST_VIDEO_SIDE = 8192
MOST_BYTES_IN_MEMORY = 2**31

_FRAMES_PER_SECOND = 30
_FASTEST_FPS = {"mp4": 1000, "gif": 50}  # browsers slow down a GIF that asks for more
_ALWAYS_OVERLAID = ("step", "reward", "return")
_OWN_OPTIONS = ("frame_stride", "fps", "format", "overlay", "renderer", "meshes")

OPTIONS = (*_OWN_OPTIONS, *annotations(RenderOptions))


@dataclasses.dataclass(frozen=True)
class Clip:
    """An episode's data for each of n frames: poses, buffers and named values."""

    placements: Placement
    buffers: Any
    values: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.placements.qpos)


class VideoWriter:
    """Checked video options, and the means to apply them. `Episode.save` lists the options."""

    def __init__(self, env: Env, **options: Any) -> None:
        check_env(env)
        task, dt = env.task, env.dt
        check_names("option", options, OPTIONS)
        stride, fps, form, overlay, renderer, meshes = (options.pop(x, None) for x in _OWN_OPTIONS)
        form = "mp4" if form is None else form
        check_name("video format", form, _FASTEST_FPS)
        self.suffix = f".{form}"
        self._stride = checked_stride(stride, dt)
        self._fps = 1 / (dt * self._stride) if fps is None else float(coerce_float("fps", fps))
        if not 0 < self._fps < math.inf:
            raise ValueError(f"fps must be positive, not {fps}.")
        self._overlay = _overlaid(env, overlay)

        cameras = options.pop("camera", None)
        cameras = cameras if isinstance(cameras, list | tuple) else [cameras]
        if not cameras:
            raise ValueError("camera is an empty list: name at least one camera.")
        views = [RenderOptions(camera=camera, **options) for camera in cameras]
        self._options = views[0]
        if self._overlay and self._options.mode != "rgb":
            raise ValueError(f"An overlay would spoil {self._options.mode} frames: leave it out.")
        self._renderers = [Renderer(task, view, renderer or "auto", meshes) for view in views]

    def array(self, clips: Sequence[Clip]) -> np.ndarray:
        self._refuse_in_memory(clips, "Use a smaller size, a larger frame_stride, or save a video.")
        return np.stack(list(self._frames(clips)))

    def save(self, clips: Sequence[Clip], path: Path, overwrite: bool) -> Path:
        from jaxenv.render.video import encode

        self.check_video(clips)
        return write_file(
            path,
            lambda scratch: encode(self._frames(clips), scratch, self._fps),
            "replace" if overwrite else "number",
        )

    def check_video(self, clips: Sequence[Clip] = ()) -> None:
        if self._options.mode != "rgb":
            raise ValueError(
                f"A video cannot hold {self._options.mode}: use episode.frames(mode=...)."
            )
        fastest = _FASTEST_FPS[self.suffix[1:]]
        if self._fps > fastest * (1 + 1e-9):
            raise ValueError(
                f"{self.suffix} files play at most {fastest} frames a second, not {self._fps:g}. "
                "Use a larger frame_stride or a lower fps."
            )
        height, width = self._size(max(len(clips), 1))
        if max(height, width) > LARGEST_VIDEO_SIDE:
            raise ValueError(
                f"The video would be {width}x{height}, and the limit is {LARGEST_VIDEO_SIDE} a "
                "side. Use a smaller size, or fewer cameras or episodes."
            )
        if clips and self.suffix == ".gif":  # its palette is chosen from all frames at once
            self._refuse_in_memory(clips, "Use a smaller size, a larger frame_stride, or MP4.")

    def show(self, clips: Sequence[Clip]) -> None:
        import mediapy

        need_a_notebook()
        with tempfile.TemporaryDirectory() as folder:
            data = self.save(clips, Path(folder, f"video{self.suffix}"), False).read_bytes()
        height, width = self._size(len(clips))
        if self.suffix == ".gif":
            page = mediapy.html_from_compressed_image(data, width, height, fmt="gif")
        else:
            page = mediapy.html_from_compressed_video(data, width, height)
        display_html(page)

    def _frames(self, clips: Sequence[Clip]) -> Iterator[np.ndarray]:
        """Tiles in rows. One whose clip has ended holds its last frame until the longest ends."""
        schedules = [self._schedule(clip) for clip in clips]
        rows, columns = _layout(len(clips))
        tiles: list[Any] = [None] * len(clips)
        for frame in range(max(map(len, schedules))):
            for i, (clip, schedule) in enumerate(zip(clips, schedules, strict=True)):
                if frame < len(schedule):
                    tiles[i] = self._tile(clip, schedule[frame])
            cells = tiles + [np.zeros_like(tiles[0])] * (rows * columns - len(tiles))
            yield np.vstack(
                [np.hstack(cells[r * columns : (r + 1) * columns]) for r in range(rows)]
            )

    def _tile(self, clip: Clip, index: int) -> np.ndarray:
        moment = jax.tree.map(lambda array: array[index], (clip.placements, clip.buffers))
        image = np.hstack([renderer(*moment) for renderer in self._renderers])
        if self._overlay:
            from jaxenv.render.overlay import with_overlay

            return with_overlay(
                image, {label: clip.values[key][index] for label, key in self._overlay.items()}
            )
        return image

    def _schedule(self, clip: Clip) -> list[int]:
        return shown_steps(len(clip), self._stride)

    def _size(self, tiles: int) -> tuple[int, int]:
        rows, columns = _layout(tiles)
        return rows * self._options.height, columns * len(self._renderers) * self._options.width

    def _refuse_in_memory(self, clips: Sequence[Clip], remedy: str) -> None:
        count = max(len(self._schedule(clip)) for clip in clips)
        size = 4 * count * math.prod(self._size(len(clips)))
        if size > MOST_BYTES_IN_MEMORY:
            raise ValueError(
                f"The frames would take {size / 2**30:.1f} GiB, and the limit is 2. {remedy}"
            )


def shown_steps(length: int, stride: int) -> list[int]:
    """Every stride-th pose, and always the terminal one."""
    return [*range(0, length - 1, stride), length - 1]


def checked_stride(stride: int | None, dt: float) -> int:
    usual = max(1, round(1 / (_FRAMES_PER_SECOND * dt)))
    return check_count("frame_stride", usual if stride is None else stride)


def need_a_notebook() -> None:
    import IPython

    if IPython.get_ipython() is None:
        raise RuntimeError("show() needs a notebook. Elsewhere, use save() and open the file.")


def display_html(page: str) -> None:
    import IPython.display

    IPython.display.display(IPython.display.HTML(page))


def _layout(tiles: int) -> tuple[int, int]:
    columns = math.ceil(math.sqrt(tiles))
    return math.ceil(tiles / columns), columns


def _overlaid(env: Env, overlay: Any) -> dict[str, str]:
    """Each line's label, and its key in `Clip.values`. A name with two meanings gets both."""
    if overlay is None or overlay is False:
        return {}
    names = [] if overlay is True else [overlay] if isinstance(overlay, str) else overlay
    if not isinstance(names, list | tuple):
        raise TypeError(
            f"overlay must be True or a list of terms and metrics, not {shown(overlay)}."
        )
    state = jax.eval_shape(env.reset, jax.random.key(0))
    kinds = {"term": state.reward_terms, "metric": state.metrics}
    check_names(
        "reward term or metric", names, (*_ALWAYS_OVERLAID, *kinds["term"], *kinds["metric"])
    )
    lines = {name: name for name in _ALWAYS_OVERLAID}
    for name in names:
        keys = [f"{kind}/{name}" for kind, known in kinds.items() if name in known]
        is_unique = len(keys) == 1 and name not in _ALWAYS_OVERLAID
        lines |= {name if is_unique else key: key for key in keys}
    return lines
