"""Random draws for tasks."""

import math
from typing import Any

import jax
import numpy as np


def uniforms(key: jax.Array, *ranges: tuple[Any, ...]) -> list[jax.Array]:
    """An independent uniform draw for each `(low, high)` or `(low, high, shape)`.

    It calls the generator once: on a CPU, each call is a loop that is slow to compile and to run.
    """
    shapes = [shape[0] if shape else () for _, _, *shape in ranges]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    units = jax.numpy.split(jax.random.uniform(key, (ends[-1],)), ends[:-1])
    return [
        low + (high - low) * unit.reshape(shape)
        for (low, high, *_), unit, shape in zip(ranges, units, shapes, strict=True)
    ]
