"""Episodes of a manipulation task, played well and badly, to show that it is sound."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

import jax
import mujoco
import numpy as np

from jaxenv import load_pretrained
from jaxenv.core.env import Env, with_layers
from jaxenv.tasks import Push, Reorient
from jaxenv.tasks.manipulation.scripted import scripted_policy

Style = Literal["solve", "hover", "press", "random", "zero"]
"""To hover is to do as the solver does with the fingers open, and to press with them shut."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """One whole episode: its steps' qpos (steps, nq) and weighted terms (steps,), by name."""

    qpos: np.ndarray
    terms: dict[str, np.ndarray]
    has_succeeded: bool
    has_diverged: bool

    @property
    def earnings(self) -> float:
        return float(np.sum([*self.terms.values()]))


class Player:
    """Plays a batch of envs in any style, and compiles their step once."""

    def __init__(self, env: Env, num_envs: int) -> None:
        self.env, self._num_envs = env, num_envs
        self._reset = jax.jit(jax.vmap(env.reset))
        self._step = jax.jit(jax.vmap(with_layers(env, autoreset=True).step))
        has_script = not isinstance(env.task, Push | Reorient)
        solver = scripted_policy(env) if has_script else load_pretrained(env.task.name).policy
        self._solve = jax.jit(jax.vmap(lambda state: solver(state.obs, state.key)))

    def play(self, style: Style, episodes_per_env: int = 1, seed: int = 0) -> list[Trial]:
        """Each env's first episodes."""
        trials: list[list[Trial]] = [[] for _ in range(self._num_envs)]
        steps: list[list[Any]] = [[] for _ in trials]
        for state in self._states(style, seed):
            for index, (finished, past) in enumerate(zip(trials, steps, strict=True)):
                past.append(state)
                if state["done"][index]:
                    finished.append(_trial(past, index))
                    past.clear()
            if min(map(len, trials)) >= episodes_per_env:
                break
        return [trial for finished in trials for trial in finished[:episodes_per_env]]

    def _states(self, style: Style, seed: int) -> Iterator[dict[str, Any]]:
        rng, shape = np.random.default_rng(seed), (self._num_envs, self.env.action_size)
        state = self._reset(jax.random.split(jax.random.key(seed), self._num_envs))
        while True:
            action = rng.uniform(-1, 1, shape).astype(np.float32) * (style == "random")
            if style not in ("random", "zero"):
                action = np.array(self._solve(state))
            if style in ("hover", "press"):
                action[:, -1] = 1 if style == "hover" else -1
            state = self._step(state, action)
            # With autoreset the step that ends an episode holds the next one's pose.
            seen = {"qpos": state.final.physics.qpos, "success": state.metrics["success"]}
            seen |= {"terms": dict(state.reward_terms), "diverged": state.diverged}
            yield jax.device_get(seen | {"done": state.done})


def deepest_overlap(model: mujoco.MjModel, trials: list[Trial]) -> float:
    """The most that any two colliding shapes overlap after any step, in m."""
    data, deepest = mujoco.MjData(model), 0.0
    for data.qpos[:] in np.concatenate([trial.qpos for trial in trials]):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        deepest = max(deepest, -data.contact.dist.min(initial=0))
    return deepest


def _trial(steps: list[dict[str, Any]], index: int) -> Trial:
    own = jax.tree.map(lambda *batches: np.array([batch[index] for batch in batches]), *steps)
    return Trial(own["qpos"], own["terms"], any(own["success"]), any(own["diverged"]))
