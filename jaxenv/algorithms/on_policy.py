"""Learning from each rollout in shuffled minibatches, with or without memory."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import numpy as np

from jaxenv.algorithms import presets
from jaxenv.algorithms.base import Algorithm, Losses
from jaxenv.algorithms.experience import flatten_time
from jaxenv.algorithms.networks import Cell
from jaxenv.algorithms.presets import Preset
from jaxenv.algorithms.settings import check_counts
from jaxenv.core.env import Env
from jaxenv.parallel import collectives

_MEMORY_SIZE, _LARGEST_MEMORY = 64, 4096


class OnPolicy(Algorithm):
    """The settings and the loop that `PPO` and `Distill` share, and document."""

    epochs: int | None = None
    minibatches: int | None = None
    recurrent: Cell | None = None
    memory_size: int | None = None

    network_settings: ClassVar = (*Algorithm.network_settings, "recurrent", "memory_size")
    shard_unit: ClassVar = "equal minibatches"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(self, "epochs", "minibatches", "memory_size")
        if (self.memory_size or 0) > _LARGEST_MEMORY:
            raise ValueError(f"memory_size is {self.memory_size:,}, over {_LARGEST_MEMORY:,}.")

    def accelerator_preset(self, task: str, small: Preset, given: Mapping[str, Any]) -> Preset:
        grown = super().accelerator_preset(task, small, given)
        sizes, times = {**small, **grown, **given}, presets.times_the_envs(grown, small, given)
        steps = sizes["num_envs"] * sizes["unroll"]
        if times >= 4:
            return grown | {"epochs": 4, "minibatches": math.gcd(32, steps)}
        return grown | {"minibatches": math.gcd(times * small["minibatches"], steps)}

    def defaults(self, env: Env, given: Mapping[str, Any]) -> Preset:
        settings = super().defaults(env, given)
        if self.recurrent:  # whose minibatches are whole envs
            envs, most = self.num_envs or settings["num_envs"], settings["minibatches"]
            count = max(n for n in range(1, most + 1) if envs % n == 0)
            settings |= {"minibatches": count, "memory_size": _MEMORY_SIZE}
        return settings

    def check(self: Any, env: Env) -> None:
        super().check(env)
        if self.memory_size and not self.recurrent:
            raise ValueError(
                'memory_size is for a recurrent policy: add recurrent="gru" or "lstm".'
            )
        if self.recurrent and self.num_envs % self.minibatches:
            raise ValueError(
                f"minibatches ({self.minibatches}) must divide num_envs ({self.num_envs}) for a "
                "recurrent policy. Change one of the two."
            )
        if self.steps_per_update % self.minibatches:
            raise ValueError(
                f"minibatches ({self.minibatches}) must divide num_envs * unroll "
                f"({self.num_envs} * {self.unroll}). Change one of the three."
            )

    @property
    def shard_multiple(self: Any) -> int:
        return self.minibatches // math.gcd(self.minibatches, 1 if self.recurrent else self.unroll)

    def learning_bytes(self, env: Env) -> int:
        return super().learning_bytes(env) + 4 * 4 * (self.memory_size or 0)  # with its gates

    def scan_minibatches(
        self: Any,
        learn: Callable[[Any, Any, Any, Any], tuple[Any, Losses]],
        carry: Any,
        batch: Any,
        memory: Any,
        done: jax.Array,
        key: jax.Array,
    ) -> tuple[Any, Losses]:
        """Calls `learn(carry, minibatch, memory, done)` on each minibatch of each epoch.

        `batch` and `done` are (steps, envs, ...), and `memory` (envs, ...) is from before the first
        step. A recurrent minibatch is some envs' whole sequences. Any other is single steps, and
        its `done` is None.
        """
        flat = None if self.recurrent else flatten_time(batch)

        def learn_from(carry: Any, rows: jax.Array) -> tuple[Any, Losses]:
            if not self.recurrent:
                return learn(carry, jax.tree.map(lambda x: x[rows], flat), memory, None)
            minibatch, ends = jax.tree.map(lambda x: x[:, rows], (batch, done))
            return learn(carry, minibatch, jax.tree.map(lambda x: x[rows], memory), ends)

        # Each minibatch takes one row from every run of `minibatches` rows, which needs no sort.
        count = self.minibatches
        size = (done.shape[1] if self.recurrent else done.size) // count
        turns = jax.random.randint(collectives.own_key(key), (self.epochs, 1, size), 0, count)
        order = count * np.arange(size) + (np.arange(count)[:, None] + turns) % count
        return jax.lax.scan(learn_from, carry, order.reshape(self.epochs * self.minibatches, -1))
