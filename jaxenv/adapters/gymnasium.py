"""Gymnasium's `Env` and `VectorEnv`. Importing this registers each task as "jaxenv/NAME-v0"."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from jaxenv._util.checks import check_name, check_names
from jaxenv._util.config import check_count
from jaxenv.adapters.batch import Batch, Source, groups
from jaxenv.adapters.spaces import action_space, observation_space
from jaxenv.core.env import Env, seed_key, with_layers
from jaxenv.core.registry import list_tasks, make
from jaxenv.core.state import State
from jaxenv.transforms.pixels import draw

__all__ = ["GymnasiumEnv", "GymnasiumVectorEnv"]

Info = dict[str, Any]


class _Runner:
    """What one env and a vector of them share."""

    def __init__(
        self,
        task: Source,
        observation: str | Sequence[str],
        render_mode: str | None,
        render_options: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        autoreset: bool = False,
    ) -> None:
        if render_mode is not None:
            check_name("render_mode", render_mode, ["rgb_array"])
        elif render_options:
            raise ValueError("render_options need render_mode='rgb_array'.")
        env = task.replace(**options) if isinstance(task, Env) else make(task, **options)
        self.env = with_layers(env, autoreset=autoreset)
        self.space, self._observation = observation_space(self.env, observation), observation
        self._drawing = None if render_mode is None else dict(render_options or {})
        self._batch: Batch | None = None

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise gymnasium.error.ResetNeeded("Call reset() first.")
        return self._batch

    def reset(self, seeds: Sequence[int] | None, random: np.random.Generator, size: int) -> Any:
        """Without seeds the envs draw on from their own keys, and keep their persistent data."""
        if seeds is None and self._batch is not None:
            self._batch.restart(np.ones(size, bool))
        else:
            numbers = random.integers(2**32, size=size) if seeds is None else seeds
            self._batch = Batch(self.env, jnp.stack([seed_key(seed) for seed in numbers]))
        return self.seen(self.batch.state.obs)

    def step(self, actions: Any, restarts_finished: bool = False) -> Any:
        # An StepResult of NumPy copies, since Gymnasium's wrappers write into what they get.
        return jax.tree.map(np.array, self.batch.step(np.asarray(actions), restarts_finished))

    def seen(self, obs: Any) -> Any:
        return jax.tree.map(np.array, groups(obs, self._observation))

    def render(self, index: int) -> np.ndarray | None:
        if self._drawing is None:
            return None
        return draw(self.env, self.batch.one(index), **self._drawing)


class GymnasiumEnv(gymnasium.Env[Any, np.ndarray]):
    """One env. A step's `info` holds its `logged_values`.

    Args:
        task: a task's name, a `Task` or an env.
        observation: the entry of `state.obs` to give, or several for a `Dict` space.
        render_mode: "rgb_array" or None.
        render_options: those of `jaxenv.draw`, such as `width` and `camera`.
        **options: the engine and the task's fields, as for `jaxenv.make`.
    """

    metadata: ClassVar[Info] = {"render_modes": ["rgb_array"]}  # type: ignore[misc]
    _latest: ClassVar[tuple[int, Any, Any] | None] = None  # the process that made one, its spaces

    def __init__(
        self,
        task: Source,
        *,
        observation: str | Sequence[str] = "policy",
        render_mode: str | None = None,
        render_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        latest = GymnasiumEnv._latest
        self._is_forked = latest is not None and latest[0] != os.getpid()
        if latest and self._is_forked:  # `reset` refuses, as an error here reaches no parent
            _, self.observation_space, self.action_space = latest
            self.render_mode = render_mode
            return
        self._runner = _Runner(task, observation, render_mode, render_options, options)
        env, self.render_mode = self._runner.env, render_mode
        self.observation_space, self.action_space = self._runner.space, action_space(env)
        vars(self)["metadata"] = self.metadata | {"render_fps": 1 / env.dt}
        GymnasiumEnv._latest = os.getpid(), self.observation_space, self.action_space

    @property
    def state(self) -> State:
        """jaxenv's own state."""
        return self._runner.batch.one(0)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if self._is_forked:
            raise RuntimeError(
                "JAX hangs in a forked process. Leave out vectorization_mode, for jaxenv's own and "
                "faster vector env, or pass vector_kwargs={'context': 'spawn'}."
            )
        check_names("option of reset", options or {}, ())
        super().reset(seed=seed)
        obs = self._runner.reset(None if seed is None else [seed], self.np_random, 1)
        return _row(obs, 0), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, Info]:
        if np.shape(action) != (shape := self.action_space.shape):
            raise ValueError(f"The action must have shape {shape}, not {np.shape(action)}.")
        step = _row(self._runner.step([action]), 0)
        obs, info = self._runner.seen(step.obs), jax.tree.map(float, step.logged)
        return obs, float(step.reward), bool(step.terminated), bool(step.truncated), info

    def render(self) -> Any:
        return self._runner.render(0)


class GymnasiumVectorEnv(gymnasium.vector.VectorEnv[Any, np.ndarray, np.ndarray]):
    """Envs that step in one call, and give what a `SyncVectorEnv` of `GymnasiumEnv`s would.

    Args:
        task: a task's name, a `Task` or an env.
        num_envs: how many.
        autoreset_mode: with `SAME_STEP`, a step that ends an episode gives the next one's first
            observation, and the last in `info["final_obs"]`. `NEXT_STEP` and `DISABLED` are as
            Gymnasium defines them.
        observation, render_mode, render_options, **options: as for `GymnasiumEnv`.
    """

    def __init__(
        self,
        task: Source,
        num_envs: int,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        observation: str | Sequence[str] = "policy",
        render_mode: str | None = None,
        render_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.num_envs, self.render_mode = check_count("num_envs", num_envs), render_mode
        if not isinstance(autoreset_mode, AutoresetMode):
            check_name("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self._mode = AutoresetMode(autoreset_mode)
        resets = self._mode is AutoresetMode.SAME_STEP
        self._runner = _Runner(task, observation, render_mode, render_options, options, resets)
        env = self._runner.env
        self.metadata = GymnasiumEnv.metadata | {
            "render_fps": 1 / env.dt,
            "autoreset_mode": self._mode,
        }
        self.single_observation_space = self._runner.space
        self.single_action_space = action_space(env)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    @property
    def state(self) -> State:
        """jaxenv's own state, of all the envs."""
        return self._runner.batch.state

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: Info | None = None
    ) -> tuple[Any, Info]:
        """Env i gets the seed `seed + i`. `options={"reset_mask": flags}` restarts only some."""
        check_names("option of reset", options or {}, ["reset_mask"])
        if options:
            mask = np.asarray(options["reset_mask"])
            if seed is not None or mask.shape != (self.num_envs,) or mask.dtype != bool:
                raise ValueError(f"reset_mask must be {self.num_envs} booleans, with no seed.")
            self._runner.batch.restart(mask)
            return self._runner.seen(self.state.obs), {}
        if isinstance(seed, int | np.integer):
            seed = range(seed, seed + self.num_envs)
        if seed is not None and len(seed) != self.num_envs:
            raise ValueError(f"Give one seed, or one for each of the {self.num_envs} envs.")
        super().reset(seed=None if seed is None else int(seed[0]))
        return self._runner.reset(seed, self.np_random, self.num_envs), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        is_lagging = self._mode is AutoresetMode.NEXT_STEP
        restarted = np.asarray(self.state.done) if is_lagging else np.zeros(self.num_envs, bool)
        step = self._runner.step(actions, restarts_finished=is_lagging)
        if self._mode is AutoresetMode.SAME_STEP and step.done.any():
            last, final_obs = self._runner.seen(step.final_obs), np.full(self.num_envs, None)
            for index in np.flatnonzero(step.done):
                final_obs[index] = _row(last, index)
            final = {"final_obs": final_obs, "final_info": _info(step.logged, step.done)}
            info = _info(step.logged, ~step.done) | _with_masks(final, step.done)
        else:
            info = _info(step.logged, ~restarted)
        obs = self._runner.seen(step.obs)
        return obs, step.reward.astype(float), step.terminated, step.truncated, info

    def render(self) -> Any:
        return tuple(map(self._runner.render, range(self.num_envs)))


def _row(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], tree)


def _info(values: Info, holds: np.ndarray) -> Info:
    known = {name: np.where(holds, value, 0) for name, value in values.items() if holds.any()}
    return _with_masks(known, holds)


def _with_masks(values: Info, holds: np.ndarray) -> Info:
    return values | {f"_{name}": holds.copy() for name in values}


for _name in list_tasks():
    gymnasium.register(
        f"jaxenv/{_name}-v0",
        entry_point=f"{__name__}:GymnasiumEnv",
        vector_entry_point=f"{__name__}:GymnasiumVectorEnv",
        kwargs={"task": _name},
    )
