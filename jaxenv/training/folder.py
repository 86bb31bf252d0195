"""Claiming a run folder, so that no two runs ever write in one."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxenv._util.files import SCRATCH_PREFIX, PathLike, claim, writable_folder
from jaxenv.core.env import Env
from jaxenv.recording.recording import file_stem

_LOCK = ".lock"


@contextlib.contextmanager
def new_folder(out: PathLike | None, env: Env) -> Iterator[Path]:
    if out is None:
        name = f"{file_stem(env, None)}_{time.strftime('%Y%m%d_%H%M%S')}"
        out = claim(writable_folder("runs") / name, Path.mkdir)
    folder = writable_folder(out)
    _refuse_used(folder)
    with locked(folder):
        _refuse_used(folder)  # again, as another run may have come and gone
        yield folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder, and clears what a killed run left half-written. A kill frees the lock."""
    lock = filelock.FileLock(writable_folder(folder) / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"Another run is writing in {str(folder)!r}. Stop it, or choose another folder."
        ) from None
    try:
        for path in list(folder.rglob(f"{SCRATCH_PREFIX}*")):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def hold(stack: contextlib.ExitStack, folder: Path) -> None:
    stack.enter_context(locked(folder))


def _refuse_used(folder: Path) -> None:
    if any(not path.name.startswith((_LOCK, SCRATCH_PREFIX)) for path in folder.iterdir()):
        raise FileExistsError(
            f"{str(folder)!r} is not empty. Choose a new folder, or resume the run that it holds."
        )
