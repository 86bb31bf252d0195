"""Configs and resume checkpoints of earlier versions, as today's that mean the same."""

import re
from typing import Any

import numpy as np

from jaxenv.storage.archive import Named
from jaxenv.storage.definitions import earlier_options

_OF_A_RUN = {"format_version", "task", "options", "observations", "algorithm"}
# The values at which settings that came with version 3 change nothing.
_PLAIN_PPO = {"target_kl": 0, "rescale_values": False, "reward_power": 1, "max_episode_steps": 0}
_PLAIN_SAC = {
    "critics": 2,
    "actor_delay": 1,
    "warmup_steps": 0,
    "noise_repeat": 1,
    "normalize_actor": False,
    "n_step_entropy": False,
}


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """Only a run's own config changes. A file that a user wrote takes today's presets."""
    if not config.keys() >= _OF_A_RUN or config["format_version"] >= 3:
        return config
    algorithm, calls = config["algorithm"], config.get("transforms", ())
    times = [x.get("times") for x in calls if isinstance(x, dict) and "times" in x]
    plain = {"action_repeat": times[0] if times else 1, "soap": False, "symmetry": False}
    # By their settings, since a user's subclass has a name of its own.
    if algorithm.keys() >= {"gae_lambda", "clip", "epochs", "critic_obs"}:
        plain |= _PLAIN_PPO
    if algorithm.keys() >= {"target_entropy", "n_step", "critic_obs"}:
        plain |= _PLAIN_SAC
    options = earlier_options(config["options"]) | config["options"]
    return config | {"format_version": 3, "algorithm": plain | algorithm, "options": options}


def upgraded_learner(arrays: Named, version: int) -> Named:
    if version < 3:
        arrays = {_name_in_version_3(name): x for name, x in arrays.items()}
    if version < 4:  # PPO's, which other algorithms ignore
        arrays = {"opt_state/rate": np.ones(())} | arrays
    return arrays


def _name_in_version_3(name: str) -> str:
    """Earlier ones call `opt_state` "trainer", and hold Adam's state outside of any chain."""
    adam = r"^(trainer/(?:optimizers/)?\w+)/(count|mu|nu)\b"
    return re.sub("^trainer/", "opt_state/", re.sub(adam, r"\1/1/\2", name))
