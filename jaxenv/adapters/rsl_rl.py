"""RSL-RL's `VecEnv`."""

from typing import Any

import jax
import jax.numpy as jnp
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from jaxenv.adapters.batch import Batch, Source, as_env
from jaxenv.adapters.tensors import to_jax, to_torch, torch_device
from jaxenv.core.state import Arrays, State
from jaxenv.training.env_config import describe
from jaxenv.transforms.autoreset import autoreset

__all__ = ["RslRlVecEnv"]


class RslRlVecEnv(VecEnv):
    """Envs for RSL-RL's runners, on JAX's device.

    The observation groups are those of `state.obs`, with "critic" the same as "policy" in a task
    that has none. Pictures are floats in [0, 1], channels first. A step's extras are "time_outs",
    "final_obs", and "log", which holds its `logged_values`.

    Args:
        env: a task's name, a `Task` or an env.
        num_envs: how many.
        seed: decides every draw.
    """

    def __init__(self, env: Source, num_envs: int, *, seed: int = 0) -> None:
        env = autoreset(as_env(env))
        self._batch = Batch.seeded(env, num_envs, seed)
        self.num_envs, self.num_actions = self._batch.size, env.action_size
        self.max_episode_length, self.step_dt = env.episode_length, env.dt
        self.device, self.cfg = torch_device(self.state.reward), describe(env)

    @property
    def state(self) -> State:
        """jaxenv's own state, of all the envs."""
        return self._batch.state

    @property
    def unwrapped(self) -> "RslRlVecEnv":
        return self

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """(num_envs,) a copy of the episodes' step counts. Assign to it to change them."""
        return to_torch(self.state.episode_steps).to(torch.long, copy=True)

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        # With the last step's flags left up, an env that has just been reset would count as over.
        lowered = jnp.zeros_like(self.state.terminated)
        counts = to_jax(steps.to(torch.int32, copy=True)).reshape(self.num_envs)
        self._batch.state = self.state.replace(
            episode_steps=counts, terminated=lowered, truncated=lowered
        )

    def get_observations(self) -> TensorDict:
        return self._groups(jax.tree.map(jnp.copy, self.state.obs))

    def step(
        self, actions: torch.Tensor
    ) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        step = self._batch.step(to_jax(actions))
        extras = {
            "time_outs": to_torch(step.timed_out),
            "final_obs": self._groups(step.final_obs),
            "log": to_torch(step.logged),
        }
        return self._groups(step.obs), to_torch(step.reward), to_torch(step.done).long(), extras

    def _groups(self, obs: Arrays) -> TensorDict:
        tensors = to_torch(dict(obs))
        if "pixels" in tensors:
            tensors["pixels"] = tensors["pixels"].movedim(-1, 1) / 255
        return TensorDict({"critic": tensors["policy"]} | tensors, batch_size=[self.num_envs])
