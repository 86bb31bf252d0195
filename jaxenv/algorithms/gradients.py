"""The gradient step that every algorithm takes, and the loss that PPO and GRPO share."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxenv._util.tree import Struct, Tree
from jaxenv.algorithms.agents import GaussianPolicy
from jaxenv.core.state import Arrays
from jaxenv.parallel import collectives

Losses = dict[str, jax.Array]

_ADAM = optax.scale_by_adam(eps=1e-5)
_LAST_RATE = 0.1  # as a share of the first
_OUT_OF_BOUNDS_WEIGHT = 0.01  # the env clips actions, so nothing else pulls a far mean back


def new_optimizer(params: Any) -> Any:
    return _ADAM.init(params)


def descend(
    settings: Any, step: jax.Array, params: Tree, grads: Tree, optimizer: Any
) -> tuple[Tree, Any]:
    """One Adam step along the devices' mean gradient, at the rate for `step` env steps."""
    grads = collectives.mean(grads)
    # The rate does not depend on the run's length, so that a finished run can be extended.
    rate = settings.learning_rate * jnp.maximum(1 - step / float(settings.decay_steps), _LAST_RATE)
    grads = optax.clip_by_global_norm(settings.max_grad_norm).update(grads, optax.EmptyState())[0]
    directions, optimizer = _ADAM.update(grads, optimizer)
    return optax.tree.add_scale(params, -rate, directions), optimizer


class Minibatch(Struct):
    """Actions that a policy took, with their log-probabilities then, and their advantages."""

    obs: Arrays
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array


def clipped_loss(
    policy: GaussianPolicy, settings: Any, choices: Minibatch
) -> tuple[jax.Array, Losses]:
    """The clipped surrogate objective with an entropy bonus, as a loss, and its parts."""
    mean = policy.mean(choices.obs)
    log_ratio = policy.log_prob(mean, choices.action) - choices.log_prob
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    loss = -jnp.minimum(ratio * choices.advantage, clipped * choices.advantage).mean()
    out_of_bounds = jnp.sum(jax.nn.relu(jnp.abs(mean) - 1) ** 2, axis=-1).mean()
    total = loss + _OUT_OF_BOUNDS_WEIGHT * out_of_bounds - settings.entropy_bonus * policy.entropy()
    return total, {
        "policy_loss": loss,
        "kl": (ratio - 1 - log_ratio).mean(),
        "action_std": jnp.exp(policy.log_std).mean(),
    }
