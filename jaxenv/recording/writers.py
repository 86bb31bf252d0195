"""The choice between a video and a replay."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from jaxenv._util.checks import check_name
from jaxenv._util.extras import needing
from jaxenv._util.files import PathLike
from jaxenv.core.env import Env
from jaxenv.render.video_writer import Clip, VideoWriter

FORMATS = ("mp4", "gif", "html")


class Writer(Protocol):
    suffix: str

    def check_video(self, clips: Sequence[Clip] = ()) -> None: ...
    def save(self, clips: Sequence[Clip], path: Path, overwrite: bool) -> Path: ...
    def show(self, clips: Sequence[Clip]) -> None: ...


def writer_for(env: Env, format: str | None = None, **options: Any) -> Writer:
    check_name("video format", "mp4" if format is None else format, FORMATS)
    if format != "html":
        return VideoWriter(env, format=format, **options)
    with needing("viewer", "A replay"):
        from jaxenv.render.browser.replay import ReplayWriter
    return ReplayWriter(env, **options)


def names_a_video(path: PathLike) -> bool:
    return Path(path).suffix.lower().removeprefix(".") in FORMATS and not Path(path).is_dir()
