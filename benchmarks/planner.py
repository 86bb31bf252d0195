"""Sampling-based planning through an env's own `step`, for tasks that no script solves."""

import jax
import jax.numpy as jnp

from jaxenv.core.env import Env
from jaxenv.core.state import State

_SAMPLES = 32


def replan(env: Env, state: State, plan: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The action to take now, and the plan (horizon, action_size) for the next step.

    It tries variations of `plan` from one env's `state`, and keeps the one that earns most.
    """
    horizon, size = plan.shape
    spreads = jnp.append(0, jnp.geomspace(0.1, 0.6, _SAMPLES - 1))[:, None, None]
    first, last = spreads * jax.random.normal(key, (2, _SAMPLES, 1, size))
    blend = jnp.linspace(0, 1, horizon)[:, None]
    plans = jnp.clip(plan + (1 - blend) * first + blend * last, -1, 1)

    def earnings(actions: jax.Array) -> jax.Array:
        end, _ = jax.lax.scan(lambda state, action: (env.step(state, action), None), state, actions)
        return end.episode_return

    best = plans[jax.vmap(earnings)(plans).argmax()]
    return best[0], jnp.concatenate([best[1:], best[-1:]])
