"""Choosing the episodes of a dataset, and giving it its place only when it is whole."""

import contextlib
import inspect
import itertools
import re
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Protocol

import jax

from jaxenv._util.checks import check_name, shown
from jaxenv._util.config import check_count
from jaxenv._util.extras import needing
from jaxenv._util.files import SCRATCH_PREFIX, PathLike, flush, writable_folder
from jaxenv._util.interrupts import Hold, deferred_interrupt
from jaxenv.core.env import Env, as_key, check_env, task_name
from jaxenv.datasets.episodes import Demonstration, batch_size, demonstrations
from jaxenv.recording.recording import Outcome, check_outcome
from jaxenv.rollouts.policy import Policy, initial_memory

FORMATS = ("lerobot", "minari")
_PATIENCE = 500  # episodes in a row that are not kept


class _Writer(Protocol):
    def add(self, episode: Demonstration) -> None: ...
    def finish(self) -> None: ...


def save_dataset(
    folder: PathLike,
    env: Env,
    policy: Policy,
    key: jax.Array,
    *,
    episodes: int,
    format: Literal["lerobot", "minari"] = "lerobot",
    only: Outcome | None = None,
    text: str | None = None,
    memory: Any = None,
) -> Path:
    """Runs a policy, and writes whole episodes as a dataset. It needs the format's extra.

    Each episode is stored with the seed of its `env.reset(jax.random.key(seed))`. After Ctrl-C the
    dataset has the episodes so far.

    Args:
        folder: a new or empty folder, which is returned. For Minari it ends in a version: "a-v0".
        env, policy, key, memory: as for `rollout`. The pictures of `with_pixels` are stored too.
        episodes: how many to store.
        format: LeRobot's v3.0, or Minari's HDF5.
        only: store only the episodes that succeeded, or only those that failed.
        text: the task in words; by default its name and its docstring's first sentence.
    """
    check_env(env)
    check_name("dataset format", format, FORMATS)
    check_outcome(env, only)
    if not isinstance(text, str | None) or (text is not None and not text.strip()):
        raise ValueError(f"text must describe the task in words, not {shown(text)}.")
    count = batch_size(env, check_count("episodes", episodes) * (4 if only else 1))
    supply = demonstrations(env, policy, as_key(key), initial_memory(policy, memory), count)
    folder, stored, create = Path(folder).expanduser(), 0, _writer_class(format)
    try:
        with deferred_interrupt(signal.SIGTERM) as hold, _filling(folder) as scratch:
            writer = create(scratch, env, text or _text(env), folder.resolve().name)
            hold.gives_way = False
            for episode in itertools.islice(_kept(supply, only, hold), episodes):
                writer.add(episode)
                stored += 1
            if stored:
                writer.finish()
    except KeyboardInterrupt as interrupt:
        if stored and folder.exists():
            interrupt.add_note(f"Kept {stored} of {episodes} episodes in {folder}.")
        raise
    if stored < episodes:
        raise RuntimeError(
            f"None of {_PATIENCE} episodes in a row was {f'a {only}' if only else 'valid'}, so "
            f"{stored} of {episodes} were stored. Check the policy with jaxenv.evaluate."
        )
    return folder


def _writer_class(format: str) -> Callable[[Path, Env, str, str], _Writer]:
    with needing(format, f"The {format} format"):
        if format == "lerobot":
            from jaxenv.datasets.lerobot import LeRobotWriter

            return LeRobotWriter
        from jaxenv.datasets.minari import MinariWriter

        return MinariWriter


def _text(env: Env) -> str:
    """With the name, since variants such as walker-stand and walker-run share a docstring."""
    task, name = type(env.task), task_name(env)
    own = inspect.cleandoc(task.__doc__ or "").split("\n\n")[0].replace("\n", " ")
    is_written = own and not own.startswith(f"{task.__name__}(")  # else it is the dataclass's
    return f"{name}: {re.split(r'(?<=[.]) (?=[A-Z])', own)[0]}" if is_written else name


def _kept(supply: Iterator[Demonstration], only: str | None, hold: Hold) -> Iterator[Demonstration]:
    missed = 0
    while missed < _PATIENCE and not hold.is_set():
        try:  # a second Ctrl-C cuts the simulation short, but never the writing
            hold.gives_way = True
            episode, missed = next(supply), missed + 1
            hold.gives_way = False
        except KeyboardInterrupt:
            hold.gives_way = False
            if hold.is_set():
                return
            raise
        has_succeeded = episode.success is not None and episode.success.any()
        if episode.diverged.any():
            warnings.warn("Episodes that diverged are left out of the dataset.", stacklevel=3)
        elif only is None or has_succeeded == (only == "success"):
            missed = 0
            yield episode


@contextlib.contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """A hidden folder in `folder`, whose entries move up at the end, with "meta" last."""
    is_new = not folder.exists()
    try:
        with tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=writable_folder(folder)
        ) as name:
            scratch = Path(name).absolute()
            for other in (x.name for x in folder.iterdir() if x.name != scratch.name):
                raise FileExistsError(
                    f"{str(folder)!r} holds {other} already. Choose a new or empty folder."
                )
            yield scratch
            for path in scratch.rglob("*"):
                flush(path)
            for path in sorted(scratch.iterdir(), key=lambda x: x.name == "meta"):
                path.rename(folder / path.name)
        flush(folder)
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
