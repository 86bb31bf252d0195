"""A run's best and latest agents, stored with orbax.

`checkpoints/index.json` says which folder is which. It changes in one step, after the folder
that it names is complete and before an old one is removed, so a kill leaves it true.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxenv.files import replace_text
from jaxenv.learn.networks import Agent
from jaxenv.learn.run_config import read_json
from jaxenv.physics.names import check_name

_KINDS = ("best", "latest")


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder.absolute() / "checkpoints"
        self._index = self._folder / "index.json"

    def save(self, agent: Agent, step: int, is_best: bool) -> None:
        self._folder.mkdir(exist_ok=True)
        old = read_json(self._index) if self._index.exists() else {}
        arrays = {name: np.asarray(leaf) for name, leaf in _by_name(agent).items()}
        ocp.PyTreeCheckpointer().save(self._path(step), arrays)
        index = {"latest": step, "best": step if is_best else old.get("best", step)}
        replace_text(self._index, json.dumps(index) + "\n")
        for outdated in set(old.values()) - set(index.values()):
            shutil.rmtree(self._path(outdated))

    def load(self, kind: str, like: Agent) -> tuple[Agent, int]:
        """The agent, in the structure and dtypes of `like`, and the step it was saved at."""
        check_name("checkpoint", kind, _KINDS)
        if not self._index.is_file():
            raise FileNotFoundError(
                f"{self._folder} holds no checkpoint: the run stopped too early."
            )
        step = read_json(self._index).get(kind)
        if not isinstance(step, int):
            raise ValueError(f"{self._index} is damaged: it gives no step for {kind!r}.")
        try:
            arrays = ocp.PyTreeCheckpointer().restore(self._path(step))
        except Exception as error:  # orbax and tensorstore raise many kinds
            raise ValueError(f"The checkpoint {self._path(step)} is damaged or missing.") from error
        leaves = []
        for name, leaf in _by_name(like).items():
            if name not in arrays or np.shape(arrays[name]) != leaf.shape:
                raise ValueError(
                    f"{self._path(step)} does not fit the run's config.json at {name}."
                )
            leaves.append(jax.numpy.asarray(arrays[name], leaf.dtype))
        return jax.tree.unflatten(jax.tree.structure(like), leaves), step

    def _path(self, step: int) -> Path:
        return self._folder / f"step_{step:012d}"


def _by_name(agent: Agent) -> dict[str, Any]:
    paths_and_leaves = jax.tree.leaves_with_path(agent)
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in paths_and_leaves
    }
