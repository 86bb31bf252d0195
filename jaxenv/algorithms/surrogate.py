"""The clipped surrogate loss that PPO and GRPO share."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Struct
from jaxenv.algorithms.agents import GaussianPolicy
from jaxenv.algorithms.base import Losses
from jaxenv.core.state import Arrays

_OUT_OF_BOUNDS_WEIGHT = 0.01  # the env clips actions, so nothing else pulls a far mean back
_WIDEST_STD = 1.5  # that earns a bonus; without rewards it would grow for ever


class Minibatch(Struct):
    """Actions that a policy took, with their log-probabilities then, and their advantages."""

    obs: Arrays
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array


def clipped_loss(
    policy: GaussianPolicy, mean: jax.Array, algorithm: Any, batch: Minibatch
) -> tuple[jax.Array, Losses]:
    """The loss with its entropy bonus, and its parts. `mean` is the policy's for `batch.obs`."""
    log_ratio = policy.log_prob(mean, batch.action) - batch.log_prob
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - algorithm.clip, 1 + algorithm.clip)
    loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
    out_of_bounds = jnp.sum(jax.nn.relu(jnp.abs(mean) - 1) ** 2, axis=-1).mean()
    excess = jax.nn.relu(policy.log_std - math.log(_WIDEST_STD)).sum()
    bonus = algorithm.entropy_bonus * (policy.entropy() - excess)
    return loss + _OUT_OF_BOUNDS_WEIGHT * out_of_bounds - bonus, {
        "policy_loss": loss,
        "kl": (ratio - 1 - log_ratio).mean(),
        "action_std": policy.std.mean(),
    }
