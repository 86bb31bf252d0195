"""Random draws for tasks, made to be cheap on a CPU.

There each call of `jax.random` is a loop of small kernels, slow to compile and to run. Starts and
commands need no cipher, so these draws hash the key and a counter, as SplitMix does.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_COUNTER_STRIDE = np.uint32(0x2545F491)  # odd, and no multiple of the stride between a state's keys
_KEY_FACTOR = np.uint32(0x915F77F5)  # odd, so that no two keys merge


def uniforms(key: jax.Array, *ranges: tuple[Any, ...]) -> list[jax.Array]:
    """An independent uniform draw for each `(low, high)` or `(low, high, shape)`."""
    draws, drawn = [], 0
    for low, high, *rest in ranges:
        shape = rest[0] if rest else ()
        counters = drawn + np.arange(math.prod(shape), dtype=np.uint32)
        bits = jnp.asarray((counters * _COUNTER_STRIDE).reshape(shape))
        for word in jax.random.key_data(key):
            bits = _avalanche(bits + word)
        draws.append(low + (high - low) * ((bits >> 8).astype(float) / 2**24))
        drawn += len(counters)
    return draws


def subkeys(key: jax.Array, count: int) -> list[jax.Array]:
    """Distinct keys, for draws that are independent. They are not hashed: the draws do that."""
    words, impl = jax.random.key_data(key), jax.random.key_impl(key)
    # The product keeps the second key of the first from being the first key of the second.
    offsets = np.arange(1, count + 1, dtype=np.uint32) * _COUNTER_STRIDE
    return [jax.random.wrap_key_data(words * _KEY_FACTOR + x, impl=impl) for x in offsets]


def _avalanche(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: each bit of the result depends on every bit of `x`."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
