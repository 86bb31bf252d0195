"""The state of one env: everything that changes, in one immutable pytree."""

from typing import Any

import jax
from flax.core import FrozenDict

from jaxenv._util.outline import outline
from jaxenv._util.tree import Struct
from jaxenv.physics import Physics

Arrays = FrozenDict[str, jax.Array]


class Final(Struct):
    """The episode as the last step left it, before any reset. Read it where `state.done`.

    The fields mean what they mean in `State`.
    """

    obs: Arrays
    physics: Physics
    buffers: Any
    model_params: Arrays
    episode_steps: jax.Array
    episode_return: jax.Array
    episode_terms: Arrays


class State(Struct):
    """One env's state. Under `jax.vmap` every array gains a leading axis.

    Attributes:
        obs: observations by name; "policy" is always among them.
        reward: () the last step's reward.
        reward_terms: () each; the last step's weighted terms, which sum to `reward`.
        metrics: the last step's diagnostics.
        terminated: () whether the last step ended the episode by failure or by the task's rule.
        truncated: () whether the last step reached the time limit.
        diverged: () whether the last step met a value that is not finite or exceeds 1e10.
        physics: positions, velocities and readings.
        action: (action_size,) the action last taken, clipped; zero at an episode's start.
        buffers: the task's `Buffers`, replaced at each new episode.
        model_params: this episode's values for fields of the MuJoCo model.
        persistent: the task's data that outlives an episode.
        episode_steps: () steps taken in this episode.
        episode_return: () the sum of this episode's rewards.
        episode_terms: () each; the sums of this episode's reward terms.
        key: the source of all further randomness.
        final: the episode as the last step left it, before any reset.
    """

    obs: Arrays
    reward: jax.Array
    reward_terms: Arrays
    metrics: Arrays
    terminated: jax.Array
    truncated: jax.Array
    diverged: jax.Array
    physics: Physics
    action: jax.Array
    buffers: Any
    model_params: Arrays
    persistent: Any
    episode_steps: jax.Array
    episode_return: jax.Array
    episode_terms: Arrays
    key: jax.Array
    final: Final

    def __post_init__(self) -> None:
        # So that `state.replace(model_params={...})` keeps the structure that `scan` insists on.
        for name in ("obs", "reward_terms", "metrics", "model_params", "episode_terms"):
            if isinstance(getattr(self, name), dict):
                vars(self)[name] = FrozenDict(getattr(self, name))

    @property
    def done(self) -> jax.Array:
        """() whether the last step ended the episode: `terminated | truncated`."""
        return self.terminated | self.truncated

    @property
    def is_over(self) -> jax.Array:
        """() whether the episode is done and no new one has begun, so that steps do nothing."""
        return self.done & (self.episode_steps > 0)

    def __repr__(self) -> str:
        return outline(self, skipped=("final",))
