"""A replay buffer on the device."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Struct


class Step(Struct):
    """A stored transition. `final_obs` is what the action led to, before any reset."""

    obs: Any
    action: jax.Array
    reward: jax.Array
    final_obs: Any
    terminated: jax.Array
    done: jax.Array


class Sample(Struct):
    """The target for `obs` and `action` is `reward + bootstrap * value(final_obs)`."""

    obs: Any
    action: jax.Array
    reward: jax.Array
    bootstrap: jax.Array
    between: jax.Array  # the sum of the discounts of the steps after the first
    final_obs: Any


class Replay(Struct):
    """A ring of rows, each one step of all envs: `steps` is (rows, num_envs, ...)."""

    steps: Step
    head: jax.Array  # the row to write next
    filled: jax.Array

    @classmethod
    def empty(cls, like: Step, rows: int) -> Self:
        """`like` has the shapes of one row."""
        steps = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), like)
        return cls(steps, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def add(self, steps: Step) -> Self:
        """Adds (n, num_envs, ...) steps, where n is no more than the rows."""
        count, rows = len(steps.reward), len(self.steps.reward)
        places = (self.head + jnp.arange(count)) % rows
        return self.replace(
            steps=jax.tree.map(lambda old, new: old.at[places].set(new), self.steps, steps),
            head=(self.head + count) % rows,
            filled=jnp.minimum(self.filled + count, rows),
        )

    def sample(self, key: jax.Array, shape: tuple[int, ...], span: int, discount: Any) -> Sample:
        """Runs of up to `span` steps. One stops at its episode's end, and at the newest row."""
        steps, (rows, num_envs) = self.steps, self.steps.reward.shape
        age_key, env_key = jax.random.split(key)
        age = jax.random.randint(age_key, shape, 0, self.filled)
        env = jax.random.randint(env_key, shape, 0, num_envs)
        first, ahead = (self.head - 1 - age) % rows, jnp.arange(span)
        window = (first[..., None] + ahead) % rows, env[..., None]
        stops = steps.done[window] | (ahead == age[..., None]) | (ahead == span - 1)
        last_ahead = stops.argmax(axis=-1)
        last = (first + last_ahead) % rows
        rewards = steps.reward[window] * discount**ahead
        return Sample(
            obs=jax.tree.map(lambda x: x[first, env], steps.obs),
            action=steps.action[first, env],
            reward=rewards.sum(axis=-1, where=ahead <= last_ahead[..., None]),
            bootstrap=jnp.where(steps.terminated[last, env], 0, discount ** (last_ahead + 1)),
            between=jnp.cumsum(discount**ahead)[last_ahead] - 1,
            final_obs=jax.tree.map(lambda x: x[last, env], steps.final_obs),
        )
