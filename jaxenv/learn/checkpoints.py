"""A run's best and latest agents, each one NumPy archive that is replaced in a single step."""

import zipfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.files import write_file
from jaxenv.learn.networks import Agent
from jaxenv.physics.names import check_name

FORMAT_VERSION = 1


def save(run_folder: Path, kind: str, agent: Agent, step: int) -> None:
    arrays: dict[str, Any] = _by_name(agent) | {"step": step, "format_version": FORMAT_VERSION}
    write_file(_path(run_folder, kind), lambda scratch: np.savez(scratch, **arrays), "replace")


def load(run_folder: Path, kind: str, like: Agent) -> tuple[Agent, int]:
    """The agent, in the structure and dtypes of `like`, and the step at which it was saved."""
    path = _path(run_folder, kind)
    if not path.is_file():
        raise FileNotFoundError(f"{run_folder} has no checkpoint {path.name}: did it stop early?")
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        version, step = int(arrays["format_version"]), int(arrays["step"])
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Try the run's other checkpoint.") from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}: upgrade jaxenv to read it.")
    leaves = []
    for name, leaf in _by_name(like).items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise ValueError(f"{path} does not fit the run's config.json, at {name}.")
        leaves.append(jnp.asarray(arrays[name], leaf.dtype))
    return jax.tree.unflatten(jax.tree.structure(like), leaves), step


def _path(run_folder: Path, kind: str) -> Path:
    check_name("checkpoint", kind, ("best", "latest"))
    return run_folder / "checkpoints" / f"{kind}.npz"


def _by_name(agent: Agent) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(agent)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}
