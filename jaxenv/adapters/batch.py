"""A batch of envs that holds its own state, for trainers that keep none."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxenv._util.config import check_count
from jaxenv._util.tree import Struct
from jaxenv.adapters.logs import logged_values
from jaxenv.core.env import Env, seed_key
from jaxenv.core.registry import make
from jaxenv.core.state import Arrays, State
from jaxenv.core.task import Task

Source = str | Task | Env


def as_env(source: Source) -> Env:
    return source if isinstance(source, Env) else make(source)


class StepResult(Struct):
    """What trainers want of a step, for each env."""

    obs: Arrays
    final_obs: Arrays
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    done: jax.Array
    timed_out: jax.Array
    logged: dict[str, jax.Array]

    @classmethod
    def of(cls, state: State) -> "StepResult":
        return cls(
            obs=state.obs,
            final_obs=state.final.obs,
            reward=state.reward,
            terminated=state.terminated,
            truncated=state.truncated,
            done=state.done,
            timed_out=state.truncated & ~state.terminated,
            logged=logged_values(state),
        )


class Batch:
    def __init__(self, env: Env, keys: jax.Array) -> None:
        self.env, self.size = env, len(keys)
        self.state: State = _reset(env, keys)

    @classmethod
    def seeded(cls, env: Env, num_envs: int, seed: int) -> "Batch":
        return cls(env, jax.random.split(seed_key(seed), check_count("num_envs", num_envs)))

    def step(self, actions: ArrayLike, restarts_finished: bool = False) -> StepResult:
        """With `restarts_finished`, an env that had ended begins anew in place of its step."""
        shape = (self.size, self.env.action_size)
        if jnp.shape(actions) != shape:
            raise ValueError(f"The actions must have shape {shape}, not {jnp.shape(actions)}.")
        self.state, outcome = _step(self.env, self.state, actions, restarts_finished)
        return outcome

    def restart(self, where: ArrayLike) -> None:
        self.state = _restart(self.env, self.state, where)

    def one(self, index: int) -> State:
        return jax.tree.map(lambda array: array[index], self.state)


def groups(obs: Arrays, names: Collection[str] | str) -> jax.Array | dict[str, jax.Array]:
    """One entry of the observation, or a plain dict of several."""
    return obs[names] if isinstance(names, str) else {name: obs[name] for name in names}


_reset = jax.jit(jax.vmap(Env.reset, in_axes=(None, 0)))
_restart = jax.jit(jax.vmap(Env.restart, in_axes=(None, 0, 0)))


@jax.jit(static_argnames="restarts_finished")
def _step(
    env: Env, before: State, actions: jax.Array, restarts_finished: bool
) -> tuple[State, StepResult]:
    state = jax.vmap(env.step)(before, actions)
    if restarts_finished:
        state = jax.vmap(env.restart)(state, before.done)
    return state, StepResult.of(state)
