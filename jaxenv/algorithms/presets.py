"""Default settings: general ones, a task's from its family, and their growth on an accelerator."""

import fnmatch
import math
from collections.abc import Mapping
from typing import Any

from jaxenv.core.task import Task
from jaxenv.physics.engine import default_platform
from jaxenv.tasks.control import presets as control
from jaxenv.tasks.locomotion import presets as locomotion
from jaxenv.tasks.manipulation import presets as manipulation

Preset = dict[str, Any]

GENERAL: Preset = {
    "total_steps": 4_000_000,
    "num_envs": 256,
    "unroll": 32,
    "epochs": 4,
    "minibatches": 8,
    "learning_rate": 1e-3,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "clip": 0.2,
    "entropy_bonus": 0.002,
    "max_grad_norm": 1.0,
    "initial_std": 0.7,
    "hidden": (128, 128),
    "action_repeat": 1,
    "soap": True,
    "target_kl": 0.03,
    "rescale_values": True,
    "reward_power": 1.0,
    "max_episode_steps": 0,
}
FROM_PIXELS: Preset = {
    "total_steps": 600_000,
    "num_envs": 64,
    "unroll": 32,
    "epochs": 3,
    "minibatches": 8,
    "learning_rate": 1e-3,
    "hidden": (128,),
    "action_repeat": 1,
    "soap": False,
}

_MOST_GROWTH = 16  # of the envs and the steps on an accelerator, which makes 4,096 envs for PPO


def name_for(task: Task) -> str:
    """The name by which a task's presets are found."""
    return str(getattr(task, "trains_like", task.name))


def for_task(table: str, task: str) -> Preset:
    """What the families' tables of that name say of a task; nothing if no pattern matches."""
    settings: Preset = {}
    for family in (control, locomotion, manipulation):
        for pattern, changes in family.PRESETS.get(table, {}).items():
            settings |= changes if fnmatch.fnmatchcase(task, pattern) else {}
    return settings


def is_on_accelerator() -> bool:
    return default_platform() != "cpu"


def grown(small: Preset, given: Mapping[str, Any]) -> Preset:
    """Toward MuJoCo Playground's sizes, as far as the user's steps and envs leave room."""
    room = [given[x] / small[x] for x in ("total_steps", "num_envs") if x in given]
    growth = 2 ** int(math.log2(max(1, min([_MOST_GROWTH, *room]))))
    sizes = {name: growth * small[name] for name in ("total_steps", "num_envs")}
    length = {**sizes, **given}["total_steps"] / small["total_steps"]
    return sizes | {"decay_steps": round(small["decay_steps"] * min(max(1, length), _MOST_GROWTH))}


def is_large(grown: Preset, small: Preset) -> bool:
    return grown["total_steps"] >= 4 * small["total_steps"]


def wide_networks(task: str) -> Preset:
    # With Adam, since an accelerator is slow at SOAP's eigendecompositions.
    return {"hidden": (128, 128), "learning_rate": 1e-3, "soap": False} | for_task("wide", task)


def times_the_envs(grown: Preset, small: Preset, given: Mapping[str, Any]) -> int:
    """How many times the CPU's envs there are, rounded up."""
    return math.ceil({**grown, **given}["num_envs"] / small["num_envs"])
