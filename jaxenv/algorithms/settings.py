"""Checks of an algorithm's settings. One that is None is yet to come from a preset."""

import dataclasses
import itertools
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.config import check_count
from jaxenv.core.task import entry_names

_MOST_LAYERS, _WIDEST, _MOST_WEIGHTS = 32, 16_384, 100_000_000


def check_counts(algorithm: Any, *names: str) -> None:
    for name in names:
        if (value := getattr(algorithm, name)) is not None:
            check_count(name, value)


def check_floats(
    algorithm: Any, *names: str, least: float | None = None, most: float = math.inf
) -> None:
    """They must be finite, and positive unless `least` is given."""
    for name in names:
        if not isinstance(value := getattr(algorithm, name), float):
            continue
        if not math.isfinite(value):
            raise ValueError(f"{name} must be finite.")
        if least is not None and most < math.inf and not least <= value <= most:
            raise ValueError(f"{name} must be between {least:g} and {most:g}, not {value}.")
        if value <= 0 if least is None else value < least:
            raise ValueError(f"{name} must be positive, not {value}.")


def check_network(algorithm: Any, module: str, entries: str) -> None:
    if not isinstance(value := getattr(algorithm, module), nn.Module | None):
        raise TypeError(
            f"{module} must be an instance of a flax.linen.Module, not {shown(value)}. For an NNX "
            "module, pass flax.nnx.bridge.to_linen(Class, ...)."
        )
    if _holds_array(value):
        raise TypeError(f"{module} has an array as a field, which cannot be compared: use a tuple.")
    if (value := getattr(algorithm, entries)) is not None:
        entry_names(entries, value)


def _holds_array(value: Any) -> bool:
    if not isinstance(value, nn.Module):
        return isinstance(value, np.ndarray | jax.Array)
    fields = [getattr(value, x.name) for x in dataclasses.fields(value) if x.name != "parent"]
    return any(map(_holds_array, jax.tree.leaves(fields)))


def check_hidden(widths: tuple[int, ...]) -> None:
    for width in widths:
        check_count("hidden", width)
    weights = sum(a * b for a, b in itertools.pairwise(widths))
    if len(widths) > _MOST_LAYERS or max(widths, default=0) > _WIDEST or weights > _MOST_WEIGHTS:
        raise ValueError(
            f"hidden is {shown(widths)}. It takes up to {_MOST_LAYERS} layers, {_WIDEST:,} "
            f"units in one, and {_MOST_WEIGHTS:,} weights between them."
        )
