"""From recorded poses to a page that plays them in 3D, offline."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np

from jaxenv._util.files import write_file
from jaxenv.core.env import Env, check_env
from jaxenv.render.browser.frames import drawn_model, frames_of
from jaxenv.render.browser.server import serving
from jaxenv.render.browser.stage import Stage
from jaxenv.render.video_writer import (
    Clip,
    checked_stride,
    display_html,
    need_a_notebook,
    shown_steps,
)

MOST_POSES = 1_000_000
"""Of bodies, over all frames and envs. Each takes about 2 kB until the page is written."""


class ReplayWriter:
    """As a `VideoWriter`, for `format="html"`."""

    suffix = ".html"

    def __init__(
        self, env: Env, frame_stride: int | None = None, meshes: Any = None, **others: Any
    ) -> None:
        check_env(env)
        if others:
            raise ValueError(
                f"A replay takes frame_stride and meshes, so leave out {', '.join(others)}."
            )
        self._task, self._dt = env.task, env.dt
        self._stride = checked_stride(frame_stride, env.dt)
        self._model = drawn_model(env.task, meshes)

    def check_video(self, clips: Sequence[Clip] = ()) -> None:
        poses = len(clips) * self._model.nbody * (max(map(len, clips), default=0) // self._stride)
        if poses > MOST_POSES:
            raise ValueError(
                f"The replay would hold {poses:,} poses of bodies, and the limit is "
                f"{MOST_POSES:,}. Use a larger frame_stride, or fewer episodes."
            )

    def save(self, clips: Sequence[Clip], path: Path, overwrite: bool) -> Path:
        page = self._page(clips).encode()
        return write_file(path, lambda x: x.write_bytes(page), "replace" if overwrite else "number")

    def show(self, clips: Sequence[Clip]) -> None:
        need_a_notebook()
        frame = (
            f'srcdoc="{html.escape(self._page(clips))}" style="width:100%;height:480px;border:0"'
        )
        display_html(f"<div><iframe {frame}></iframe></div>")

    def _page(self, clips: Sequence[Clip]) -> str:
        self.check_video(clips)
        steps = np.array(shown_steps(max(map(len, clips)), self._stride))
        # By step and then by clip. One that has ended holds its last pose.
        picked = [_taken((x.placements, x.buffers), np.minimum(steps, len(x) - 1)) for x in clips]
        moments = jax.tree.map(
            lambda *x: np.stack(x, axis=1).reshape(len(steps) * len(x), *x[0].shape[1:]), *picked
        )
        frames = frames_of(self._task, mujoco.MjData(self._model), *moments)
        each = (
            _taken(frames, slice(i, i + len(clips)))
            for i in range(0, len(frames.places), len(clips))
        )
        with serving() as server:
            stage = Stage(server, self._model, next(each))
            recording = server.get_scene_serializer()
            for frame, passed in zip(each, np.diff(steps), strict=True):
                recording.insert_sleep(float(passed * self._dt))
                stage.show(frame)
            recording.insert_sleep(self._stride * self._dt)  # or the last pose would not be seen
            return recording.as_html()


def _taken(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], tree)
