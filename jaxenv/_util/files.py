"""Writing files so that none is left half-written or silently overwritten."""

import contextlib
import itertools
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from jaxenv._util.interrupts import unwinding_on_sigterm

PathLike = str | os.PathLike[str]

SCRATCH_PREFIX = ".partial-"

_MOST_NAME_BYTES = 120


def safe_name(text: str) -> str:
    """`text` as a file name that no system or shell reads a meaning into."""
    name = re.sub(r"[^\w-]+", "-", text).strip("-")
    return name.encode()[:_MOST_NAME_BYTES].decode(errors="ignore") or "unnamed"


def writable_folder(folder: PathLike) -> Path:
    """Creates `folder` if need be, and proves that files can be written in it."""
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        reason = "a file has that name" if path.is_file() else error.strerror
        raise OSError(f"Cannot write in {str(path)!r}: {reason}. Choose another folder.") from error
    return path


def claim(path: Path, create: Callable[[Path], None]) -> Path:
    """Creates `path`, or else the first free name among "name-2", "name-3" and so on.

    `create` must raise FileExistsError for a name that is taken, which makes this safe between
    processes.
    """
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        with contextlib.suppress(FileExistsError):
            create(candidate)
            break
    return candidate


def write_file(
    path: Path, write: Callable[[Path], object], if_exists: Literal["number", "replace", "refuse"]
) -> Path:
    """Has `write` fill a hidden file, which gets its name when it is whole and on the disk.

    Returns the name that it got.
    """
    with unwinding_on_sigterm(), _scratch_beside(path) as scratch:
        write(scratch)
        flush(scratch)
        if if_exists == "number":
            path = claim(path, lambda candidate: _name(scratch, candidate))
        elif if_exists == "refuse":
            try:
                _name(scratch, path)
            except FileExistsError:
                raise FileExistsError(
                    f"{str(path)!r} exists. Choose another name, or pass overwrite=True."
                ) from None
        else:
            scratch.replace(path)
    flush(path.parent)
    return path


def flush(path: Path) -> None:
    """Waits until a file's content, or a folder's names, would outlast a loss of power."""
    is_folder = path.is_dir()
    with contextlib.suppress(*[OSError] * is_folder):  # not every system can, for a folder
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _name(scratch: Path, path: Path) -> None:
    """Raises FileExistsError if the name is taken."""
    try:
        path.hardlink_to(scratch)
    except FileExistsError:
        raise
    except OSError:  # FAT and mounted cloud drives have no links
        path.touch(exist_ok=False)
        scratch.replace(path)


def replace_text(path: Path, text: str) -> None:
    content = text.encode(errors="backslashreplace")  # a path may hold what is no letter
    write_file(path, lambda scratch: scratch.write_bytes(content), "replace")


@contextlib.contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    # Absolute, so that no program takes it for an option or a URL.
    scratch = path.absolute().with_name(f"{SCRATCH_PREFIX}{secrets.token_hex(8)}{path.suffix}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)
