"""Kernels on disk, in the folder of JAX's compilation cache if that is on."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import jax

_MOST_BYTES = 2**28
_DIGEST_BYTES = hashlib.sha256().digest_size


def read(name: str) -> bytes | None:
    """The entry, unless it is missing or damaged."""
    content = None
    with contextlib.suppress(OSError):
        if folder := _folder():
            entry = (folder / name).read_bytes()
            if entry[:_DIGEST_BYTES] == _digest(name, entry[_DIGEST_BYTES:]):
                content = entry[_DIGEST_BYTES:]
                (folder / name).touch()
    return content


def write(name: str, content: bytes) -> None:
    """Also removes the entries that have gone unused longest. A cache may fail without a word."""
    with contextlib.suppress(OSError):
        if folder := _folder():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # what it holds is run
            handle, temporary = tempfile.mkstemp(dir=folder)
            with os.fdopen(handle, "wb") as file:
                file.write(_digest(name, content) + content)
            Path(temporary).replace(folder / name)
            total = 0
            for path in sorted(folder.glob("simd_*"), key=lambda path: -path.stat().st_mtime):
                total += path.stat().st_size
                if total > _MOST_BYTES:
                    path.unlink()


def _folder() -> Path | None:
    config: Any = jax.config
    place = config.jax_enable_compilation_cache and config.jax_compilation_cache_dir
    return Path(place, "simd") if place and "://" not in str(place) else None


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
