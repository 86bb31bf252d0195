"""Brax's env and training wrapper, as scripts for MuJoCo Playground call them.

Brax's trainers call `jax.device_put_replicated`, which JAX has removed. Importing this module gives
JAX that name back, unless it has it.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs import base

from jaxenv._util.checks import check_name, shown
from jaxenv._util.config import check_count
from jaxenv.adapters.batch import Source, StepResult, as_env
from jaxenv.core.env import Env, layers_of, with_layers
from jaxenv.core.state import State
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.pixels import draw
from jaxenv.transforms.repeat import repeat_action

__all__ = ["BraxEnv", "wrap_for_brax_training"]

_PLAYGROUND_NAMES = {"policy": "state", "critic": "privileged_state", "pixels": "pixels/view_0"}


class BraxEnv(base.Env):
    """One env with no time limit and no resets, like one from Playground's `registry.load`.

    A state's `pipeline_state` is jaxenv's own, and its `metrics` are the `logged_values`.

    Args:
        env: a task's name, a `Task` or an env.
        observation: the one entry of `state.obs` to give, as an array. By default an env with
            several gives a dict, with "state", "privileged_state" and "pixels/view_0".

    Attributes:
        episode_length: the task's own time limit, to give to the trainer.
    """

    def __init__(self, env: Source, *, observation: str | None = None) -> None:
        env = as_env(env)
        self.episode_length, self.dt, names = env.episode_length, env.dt, env.observation_spec
        if observation is not None:
            check_name("observation", observation, names)
        self._observation = observation or ("policy" if len(names) == 1 else None)
        self._env = with_layers(env, autoreset=False, has_time_limit=False)

    @property
    def observation_size(self) -> Any:
        obs = jax.eval_shape(self._seen, self._env.observation_spec)
        return {k: x.shape for k, x in obs.items()} if isinstance(obs, dict) else obs.shape[-1]

    @property
    def action_size(self) -> int:
        return self._env.action_size

    @property
    def backend(self) -> str:
        return self._env.engine

    def reset(self, rng: jax.Array) -> base.State:
        return self._as_brax(self._env.reset(rng))

    def step(self, state: base.State, action: jax.Array) -> base.State:
        return self._as_brax(self._env.step(state.pipeline_state, action), state)

    def render(
        self, trajectory: Sequence[base.State], height: int = 240, width: int = 320, **options: Any
    ) -> list[np.ndarray]:
        """A picture (height, width, 3) of each state, with the options of `jaxenv.draw`."""
        options |= {"height": height, "width": width}
        return [draw(self._env, state.pipeline_state, **options) for state in trajectory]

    def _as_brax(self, state: State, before: base.State | None = None) -> base.State:
        """What other wrappers have put into `metrics` and `info` stays there."""
        step = StepResult.of(state)
        return base.State(
            pipeline_state=state,
            obs=self._seen(step.obs),
            reward=step.reward,
            done=step.done.astype(float),
            metrics=({} if before is None else before.metrics) | step.logged,
            info={} if before is None else dict(before.info),
        )

    def _seen(self, obs: Any) -> Any:
        obs = {name: x / 255 if name == "pixels" else x for name, x in obs.items()}
        if self._observation is not None:
            return obs[self._observation]
        return {_PLAYGROUND_NAMES.get(name, name): x for name, x in obs.items()}


class _ForTraining(base.Wrapper):
    """A batch with time limits and resets, and the `info` that Brax's trainers read."""

    def __init__(self, single: BraxEnv, env: Env, action_repeat: int) -> None:
        super().__init__(single)
        self._env, self._action_repeat = env, action_repeat

    def reset(self, rng: jax.Array) -> base.State:
        return self._with_info(jax.vmap(self._env.reset)(rng))

    def step(self, state: base.State, action: jax.Array) -> base.State:
        return self._with_info(jax.vmap(self._env.step)(state.pipeline_state, action), state)

    def _with_info(self, state: State, before: base.State | None = None) -> base.State:
        result, step = self.env._as_brax(state, before), StepResult.of(state)
        steps = state.final.episode_steps.astype(float) * self._action_repeat
        sums = step.logged
        if before is not None:
            so_far = before.info["episode_metrics"]
            sums = {name: x + jnp.where(before.done, 0, so_far[name]) for name, x in sums.items()}
        info = {
            "steps": steps,
            "truncation": step.timed_out.astype(float),
            "time_out": step.timed_out.astype(float),
            "episode_done": result.done,
            "episode_metrics": sums | {"sum_reward": state.final.episode_return, "length": steps},
        }
        return result.replace(info=result.info | info)


def wrap_for_brax_training(
    env: BraxEnv, episode_length: int = 1000, action_repeat: int = 1, randomization_fn: None = None
) -> base.Wrapper:
    """The `wrap_env_fn` for Brax's trainers. Unlike Brax's own, it draws every start afresh.

    Args:
        env: the env itself, with no Brax wrapper around it.
        episode_length: the time limit, in steps of `env`.
        action_repeat: how many steps of `env` each action is held for.
        randomization_fn: refused, since tasks randomise their own models.
    """
    if not isinstance(env, BraxEnv):
        raise TypeError(f"wrap_for_brax_training takes a BraxEnv, not {shown(env)}.")
    if randomization_fn is not None:
        raise ValueError(
            "A jaxenv task draws its own model for each episode. Leave out randomization_fn, and "
            "make the env with randomization= or write the task's hook randomize."
        )
    steps = check_count("episode_length", episode_length) * layers_of(env._env).repeats
    limited = with_layers(env._env, has_time_limit=True).replace(episode_length=steps)
    return _ForTraining(env, autoreset(repeat_action(limited, action_repeat)), action_repeat)


def _device_put_replicated(tree: Any, devices: Sequence[jax.Device]) -> Any:
    mesh = jax.sharding.Mesh(np.array(devices), "devices")
    sharding = jax.NamedSharding(mesh, jax.P("devices"))
    return jax.tree.map(lambda x: jax.device_put(jnp.stack([x] * len(devices)), sharding), tree)


if not hasattr(jax, "device_put_replicated"):
    vars(jax)["device_put_replicated"] = _device_put_replicated
