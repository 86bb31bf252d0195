"""Minari's format, written through that library."""

import functools
import re
from pathlib import Path
from typing import Any

import minari
import numpy as np
from flax.core import FrozenDict
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from jaxenv.adapters.batch import groups
from jaxenv.adapters.spaces import action_space, observation_space
from jaxenv.core.env import Env
from jaxenv.datasets.episodes import Demonstration, source


class MinariWriter:
    """The observation is `obs["policy"]` if there is no other but the critic's, else a dict.

    The critic's goes in the infos.
    """

    def __init__(self, folder: Path, env: Env, text: str, name: str) -> None:
        if not re.fullmatch(r"[-\w]+-v\d+", name):
            stem = re.sub(r"[^-\w]", "_", re.sub(r"-v\d+$", "", name))
            raise ValueError(
                f"Minari finds a dataset by its folder's name, which is a word and a version: "
                f"use {stem}-v0, not {name!r}."
            )
        self._folder, self._env, self._text, self._id = folder / "data", env, text, name
        entries = [entry for entry in env.observation_spec if entry != "critic"]
        self._entries = entries if len(entries) > 1 else "policy"

    def add(self, episode: Demonstration) -> None:
        infos: Any = {"critic": episode.obs["critic"]} if "critic" in episode.obs else {}
        if episode.success is not None:  # as for the observations, with one for the reset
            infos["success"] = np.r_[False, episode.success]
        steps: Any = episode.action, episode.reward, episode.terminated, episode.truncated
        seen = groups(FrozenDict[str, Any](episode.obs), self._entries)
        self._storage.update_episodes(
            [EpisodeBuffer(None, episode.seed, None, seen, *steps, infos)]
        )

    def finish(self) -> None:
        about = {"dataset_id": self._id, "description": self._text, "jaxenv": source(self._env)}
        self._storage.update_metadata(about | {"minari_version": minari.__version__})

    @functools.cached_property
    def _storage(self) -> MinariStorage:
        spaces = observation_space(self._env, self._entries), action_space(self._env)
        return MinariStorage.new(self._folder, *spaces, self._spec(), jpeg_encoding=False)

    def _spec(self) -> EnvSpec | None:
        """For `recover_environment`, if a name and options make the env."""
        config = source(self._env)
        if config["needs_code"] or config["transforms"]:
            return None
        options = {"task": config["task"], "observation": self._entries, **config["options"]}
        entry_point = "jaxenv.adapters.gymnasium:GymnasiumEnv"
        return EnvSpec(f"jaxenv/{config['task']}-v0", entry_point, kwargs=options)
