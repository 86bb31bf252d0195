"""Encoding frames through mediapy, with a bundled ffmpeg where the system has none that works."""

import contextlib
import functools
import itertools
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import imageio_ffmpeg
import mediapy
import numpy as np

_CODECS = {".mp4": "h264", ".gif": "gif"}
_MP4_ARGUMENTS = ("-preset", "veryfast", "-crf", "20", "-movflags", "+faststart")


def encode(
    frames: Iterable[np.ndarray], path: Path, fps: float, options: Sequence[str] = ()
) -> None:
    """Streams uint8 (height, width, 3) frames into an MP4, with ffmpeg's `options`, or a GIF."""
    use_working_ffmpeg()
    frames = iter(frames)
    first = next(frames)
    codec = _CODECS[path.suffix.lower()]
    arguments = (*_MP4_ARGUMENTS, *options) if codec == "h264" else ()
    writer = mediapy.VideoWriter(path, first.shape[:2], codec=codec, fps=fps, ffmpeg_args=arguments)
    try:
        with contextlib.ExitStack() as stack:
            with _interrupts_blocked():
                stack.enter_context(writer)
            for frame in itertools.chain([first], frames):
                writer.add_image(frame)
    except BrokenPipeError:
        writer.close()  # ffmpeg has died, and this raises its message
        raise


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A program started here inherits the block, so a whole job's signal reaches only Python."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@functools.cache
def use_working_ffmpeg() -> None:
    """Leaves mediapy's choice of program alone unless that cannot encode H.264."""
    system = shutil.which("ffmpeg")
    if not mediapy.video_is_available() or (system and not _encodes_h264(system)):
        mediapy.set_ffmpeg(imageio_ffmpeg.get_ffmpeg_exe())


def _encodes_h264(program: str) -> bool:
    try:
        listing = subprocess.run(
            [program, "-encoders"], capture_output=True, timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return b"libx264" in listing.stdout
