"""Choosing the episodes of a dataset, and giving it its place only when it is whole."""

import contextlib
import inspect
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
from jaxenv._util.interrupts import deferred_interrupt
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
        folder: a new or empty folder, which is returned.
        env, policy, key, memory: as for `rollout`. The pictures of `with_pixels` are stored too.
        episodes: how many to store.
        format: LeRobot's v3.0, or Minari's HDF5.
        only: store only the episodes that succeeded, or only those that failed.
        text: the task in words; by default the first line of its docstring.
    """
    check_env(env)
    check_name("dataset format", format, FORMATS)
    check_outcome(env, only)
    if not isinstance(text, str | None) or (text is not None and not text.strip()):
        raise ValueError(f"text must describe the task in words, not {shown(text)}.")
    count = batch_size(env, check_count("episodes", episodes) * (4 if only else 1))
    supply = demonstrations(env, policy, as_key(key), initial_memory(policy, memory), count)
    folder, stored, stop = Path(folder).expanduser(), 0, None
    create = _writer_class(format)
    with deferred_interrupt(signal.SIGTERM) as interrupted, _filling(folder) as scratch:
        writer = create(scratch, env, _text(env) if text is None else text, folder.resolve().name)
        for episode in _kept(supply, only, interrupted.is_set):
            writer.add(episode)
            if (stored := stored + 1) == episodes:
                break
        if stored < episodes and not interrupted.is_set():
            stop = (
                f"None of {_PATIENCE} episodes in a row was {f'a {only}' if only else 'valid'}, so "
                f"{stored} of {episodes} were stored. Check the policy with jaxenv.evaluate."
            )
        if stored:
            writer.finish()
    if stop:
        raise RuntimeError(stop)
    return folder


def _writer_class(format: str) -> Callable[[Path, Env, str, str], _Writer]:
    with needing(format, f"The {format} format"):
        if format == "lerobot":
            from jaxenv.datasets.lerobot import LeRobotWriter

            return LeRobotWriter
        from jaxenv.datasets.minari import MinariWriter

        return MinariWriter


def _text(env: Env) -> str:
    own = vars(type(env.task)).get("__doc__") or task_name(env)
    return inspect.cleandoc(own).split("\n\n")[0].replace("\n", " ")


def _kept(
    supply: Iterator[Demonstration], only: str | None, is_stopped: Callable[[], bool]
) -> Iterator[Demonstration]:
    missed = 0
    while missed < _PATIENCE and not is_stopped():
        try:
            episode, missed = next(supply), missed + 1
        except KeyboardInterrupt:  # a second one, which need not cost the episodes so far
            if is_stopped():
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
