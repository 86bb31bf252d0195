"""The wrapped env that skrl's trainers take, for JAX and for torch."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxenv._util.checks import check_name
from jaxenv.adapters.batch import Batch, Source, StepResult, as_env
from jaxenv.adapters.spaces import action_space, observation_space
from jaxenv.core.state import Arrays
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.pixels import draw

__all__ = ["SkrlEnv", "use_final_observations"]


class SkrlEnv:
    """Envs for skrl's trainers and runner, in place of what its `wrap_env` returns.

    skrl's states are `obs["critic"]`, or the observations in a task that has none. `truncated` is
    only set where `terminated` is not, since skrl bootstraps there. A step's infos are
    "final_observations", "final_states" and "episode", the means of its `logged_values`.

    Args:
        env: a task's name, a `Task` or an env.
        num_envs: how many.
        framework: the arrays to take and give.
        observation: the entry of `state.obs` that the policy sees.
        seed: decides every draw.
        render_mode: "rgb_array" for `render` to draw. skrl's trainers call that at every step
            unless they are headless, and show nothing.
    """

    num_agents = 1

    def __init__(
        self,
        env: Source,
        num_envs: int,
        *,
        framework: Literal["jax", "torch"] = "jax",
        observation: str = "policy",
        seed: int = 0,
        render_mode: Literal["rgb_array"] | None = None,
    ) -> None:
        if render_mode is not None:
            check_name("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        check_name("framework", framework, ("jax", "torch"))
        env = autoreset(as_env(env))
        self._names = observation, "critic" if "critic" in env.observation_spec else observation
        self.observation_space, self.state_space = (observation_space(env, x) for x in self._names)
        self.action_space = action_space(env)
        self._batch = Batch.seeded(env, num_envs, seed)
        self.num_envs, reward = self._batch.size, self._batch.state.reward
        self.device: Any = reward.device
        self._give: Callable[[Any], Any] = lambda tree: tree
        self._take: Callable[[Any], jax.Array] = jnp.asarray
        if framework == "torch":
            from jaxenv.adapters.tensors import to_jax, to_torch, torch_device

            self.device, self._give, self._take = torch_device(reward), to_torch, to_jax
        self.reset()

    def reset(self) -> tuple[Any, dict[str, Any]]:
        """New episodes, in all envs that have taken a step in theirs."""
        self._batch.restart(self._batch.state.episode_steps > 0)
        observations, self._states = self._give(_flat(self._batch.state.obs, self._names))
        return observations, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Observations (num_envs, size); rewards, terminated, truncated (num_envs, 1); infos."""
        step = self._batch.step(self._take(actions))
        (observations, self._states), columns, infos = self._give(_for_skrl(step, self._names))
        return (observations, *columns, infos)

    def state(self) -> Any:
        """(num_envs, size) the states that go with the last observations."""
        return self._states

    def render(self, **options: Any) -> Any:
        """A picture of the first env, with the options of `jaxenv.draw`, in that mode."""
        if self.render_mode is None:
            return None
        return draw(self._batch.env, self._batch.one(0), **options)

    def close(self) -> None:
        pass


def use_final_observations(agent: Any) -> None:
    """Makes an agent learn from each episode's last observation.

    skrl's trainers give it the next episode's first in that place, which `time_limit_bootstrap` and
    replay memories then take for the step's result.
    """
    record = agent.record_transition

    def record_transition(*, infos: dict[str, Any], **step: Any) -> None:
        step.update(
            next_observations=infos["final_observations"], next_states=infos["final_states"]
        )
        record(infos=infos, **step)

    agent.record_transition = record_transition


@jax.jit(static_argnames="names")
def _flat(obs: Arrays, names: tuple[str, ...]) -> list[jax.Array]:
    return [obs[name].reshape(len(obs[name]), -1).astype(jnp.float32) for name in names]


@jax.jit(static_argnames="names")
def _for_skrl(step: StepResult, names: tuple[str, ...]) -> Any:
    final_observations, final_states = _flat(step.final_obs, names)
    infos = {
        "final_observations": final_observations,
        "final_states": final_states,
        "episode": jax.tree.map(jnp.mean, step.logged),
    }
    columns = [x[:, None] for x in (step.reward, step.terminated, step.timed_out)]
    return _flat(step.obs, names), columns, infos
