"""Noise for a rollout's actions. Each value is standard normal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.parallel import collectives

Shape = tuple[int, int, int]  # steps, the envs of all devices, and actions


def white_noise(key: jax.Array, shape: Shape) -> jax.Array:
    """This device's share of independent draws."""
    return _own(jax.random.normal(key, shape))


def repeated_noise(key: jax.Array, shape: Shape, longest: int) -> jax.Array:
    """This device's share of draws that are each kept for k steps, with odds of 1 / k²."""

    def step(carry: Any, fresh: Any) -> tuple[Any, jax.Array]:
        is_due = carry[1] <= 0
        noise, left = (jnp.where(is_due, new, old) for new, old in zip(fresh, carry, strict=True))
        return (noise, left - 1), noise

    noise_key, length_key = jax.random.split(key)
    odds = np.arange(1, min(longest, shape[0]) + 1) ** -2.0
    lengths = 1 + jax.random.choice(length_key, len(odds), (*shape[:2], 1), p=odds / odds.sum())
    white, lengths = white_noise(noise_key, shape), _own(lengths)
    return jax.lax.scan(step, (white[0], 0 * lengths[0]), (white, lengths))[1]


def _own(x: jax.Array) -> jax.Array:
    return collectives.own_rows(x.swapaxes(0, 1)).swapaxes(0, 1)
