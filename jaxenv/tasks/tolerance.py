"""The soft indicator from which the control suite's rewards are built."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_NARROWEST = 1e-12  # a margin of zero gives a hard indicator, not NaN


def tolerance(
    x: ArrayLike,
    low: ArrayLike = 0.0,
    high: ArrayLike = 0.0,
    *,
    margin: ArrayLike,
    falloff: Literal["gaussian", "long_tail", "linear", "quadratic"] = "gaussian",
    at_margin: float = 0.1,
) -> jax.Array:
    """1 for `x` in [low, high], falling to `at_margin` at `margin` outside and on toward 0."""
    excess = jnp.abs(x - jnp.clip(x, low, high)) / jnp.maximum(margin, _NARROWEST)
    if falloff == "gaussian":
        return jnp.exp(math.log(at_margin) * excess**2)
    if falloff == "long_tail":
        return 1 / (1 + (1 / at_margin - 1) * excess**2)
    drop = {"linear": excess, "quadratic": excess**2}[falloff]
    return jnp.maximum(0.0, 1 - (1 - at_margin) * drop)
