"""A run's checkpoints: its best and latest agents, and the whole learner to resume from.

Each gets its name in one step when it is complete, so a kill at any moment leaves the earlier one.
"""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np

from jaxenv._util.checks import check_name
from jaxenv._util.files import SCRATCH_PREFIX, flush, write_file
from jaxenv.algorithms.agents import Agent, Learner
from jaxenv.storage import archive
from jaxenv.training.upgrades import upgraded_learner

FORMAT_VERSION = 1
LEARNER_VERSION = 4

_FOLDER, _ARRAYS = "checkpoints", "arrays.npz"
_LEARNER_PREFIX = "resume_"


def save_agent(run: Path, kind: str, agent: Agent, step: int, score: float = -math.inf) -> None:
    arrays = archive.storable(agent) | {"step": step, "score": score}
    path = agent_path(run, kind)
    path.parent.mkdir(exist_ok=True)
    write_file(path, lambda scratch: archive.write(scratch, FORMAT_VERSION, arrays), "replace")


def load_agent(run: Path, kind: str, like: Agent) -> tuple[Agent, int, float]:
    """The agent in the shapes of `like`, its step and its score."""
    arrays = read_agent(run, kind)
    label = f"{agent_path(run, kind)} does not fit the run's config.json"
    return archive.rebuild(like, arrays, label), int(arrays["step"]), float(arrays["score"])


def evaluated_best(run: Path, like: Agent) -> tuple[Agent, int] | None:
    """The best agent and its step, if an evaluation has chosen one and it can still be read."""
    try:
        agent, step, score = load_agent(run, "best", like)
    except (FileNotFoundError, ValueError, KeyError):
        return None
    return (agent, step) if score > -math.inf else None


def agent_path(run: Path, kind: str) -> Path:
    check_name("checkpoint", kind, ("best", "latest"))
    return run / _FOLDER / f"{kind}.npz"


def read_agent(run: Path, kind: str) -> archive.Named:
    if not (path := agent_path(run, kind)).is_file():
        raise FileNotFoundError(
            f"{run} has no checkpoint {path.name}. If it stopped early, resume it."
        )
    remedy = "Try the run's other checkpoint, or resume the run, which writes it anew."
    with path.open("rb") as file:
        return archive.read(file, FORMAT_VERSION, str(path), remedy)


def learner_arrays(learner: Learner) -> archive.Named:
    return {name: array for name, array in archive.storable(learner).items() if array.size}


def save_learner(run: Path, arrays: dict[str, np.ndarray], step: int) -> None:
    """Streams whole `learner_arrays` to the disk, and then removes the earlier learners."""
    folder = run / _FOLDER
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as scratch:
        (new := Path(scratch, "new")).mkdir()
        archive.write(new / _ARRAYS, LEARNER_VERSION, arrays)
        index = {"format_version": LEARNER_VERSION, "step": step}
        (new / "index.json").write_text(json.dumps(index), encoding="utf-8")
        for path in (*new.iterdir(), new):
            flush(path)
        new.rename(folder / f"{_LEARNER_PREFIX}{step:012d}")
    flush(folder)
    remove_earlier_learners(run)


def remove_earlier_learners(run: Path) -> None:
    for _, path in sorted(_saved_learners(run).items())[:-1]:
        scratch = path.with_name(SCRATCH_PREFIX + path.name)
        path.rename(scratch)  # first, so that a kill leaves no half learner under a true name
        shutil.rmtree(scratch)


def resumable_step(run: Path) -> int:
    """The step of the newest saved learner; 0 if there is none."""
    step = max(_saved_learners(run), default=0)
    if not step and agent_path(run, "latest").exists():  # which is saved after a learner
        raise FileNotFoundError(
            f"{run} cannot be resumed, as its {_FOLDER}/{_LEARNER_PREFIX}* folder is gone. To go "
            "on from its best agent, begin a new run with start_from."
        )
    return step


def load_learner(run: Path, like: Learner, model: mujoco.MjModel) -> Learner:
    path = _saved_learners(run)[resumable_step(run)]
    damaged = f"{path} is damaged. The run's agents may still load, but it cannot be resumed."
    try:
        index = json.loads((path / "index.json").read_bytes())
        version = index["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(damaged) from error
    archive.check_version(path, version, LEARNER_VERSION)
    try:
        if version == 1:
            arrays = dict(zip(index["names"], _read_orbax(path / "arrays"), strict=True))
        else:
            with (path / _ARRAYS).open("rb") as file:
                arrays = archive.read(file, LEARNER_VERSION, str(path), "")
    except MemoryError:
        raise
    except Exception as error:  # orbax has no one kind of error for a damaged folder
        raise ValueError(damaged) from error
    arrays = upgraded_learner(arrays, version)
    shapes = archive.by_name(like).items()  # arrays of no size are left out
    arrays |= {name: np.zeros(x.shape, x.dtype) for name, x in shapes if not x.size}
    arrays = archive.with_all_gains(arrays, like, model)
    return archive.rebuild(like, arrays, f"{path} does not fit the run's config.json")


def _saved_learners(run: Path) -> dict[int, Path]:
    paths = (run / _FOLDER).glob(_LEARNER_PREFIX + "[0-9]" * 12)
    return {int(path.name.removeprefix(_LEARNER_PREFIX)): path for path in paths}


def _read_orbax(path: Path) -> Any:
    """Version 1's list of arrays. Each process reads them whole, and waits for no other."""
    import orbax.checkpoint as orbax  # which takes a second

    this = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=this, active_processes={this})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return orbax.Checkpointer(handler, multiprocessing_options=alone).restore(path.absolute())
