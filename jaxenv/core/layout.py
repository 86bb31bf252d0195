"""Where each named part of an observation lies, before any filter."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxenv.core import hooks
from jaxenv.core.task import Task, Values
from jaxenv.core.view import View


class Part(NamedTuple):
    name: str | None  # None for what the task's `interface` does not describe
    start: int
    size: int


def parts_by_entry(task: Task, now: View) -> dict[str, list[Part]]:
    """The parts cover each entry that is a vector: the task's own, and then the extra ones."""
    own = hooks.own_observation(task, now, jax.random.key(0))
    named: Mapping[str, Values | None] = {}
    if is_described(task, "observe"):
        interface = task.interface(now)
        named = {**interface.other_observations, "policy": interface.observation}

    sizes: dict[str, list[tuple[str | None, int]]] = {}
    for entry, array in own.items():
        if array.ndim != 1:
            continue
        parts = named.get(entry) or {}
        sizes[entry] = [(name, int(np.size(x))) for name, x in parts.items()] or [
            (None, array.size)
        ]
        if (total := sum(size for _, size in sizes[entry])) != array.size:
            raise ValueError(
                f"The parts in {type(task).__name__}.interface have {total} values, but "
                f"obs[{entry!r}] has {array.size}. Make the two agree."
            )
    for name, entry, values in hooks.extra_observations(task, now, own):
        sizes.setdefault(entry, []).append((name, values.size))

    layout: dict[str, list[Part]] = {entry: [] for entry in sizes}
    for entry, pairs in sizes.items():
        for part, size in pairs:
            layout[entry].append(Part(part, sum(x.size for x in layout[entry]), size))
    return layout


def is_described(task: Task, hook: str) -> bool:
    """A class that overrides a hook, and not `interface`, has made the inherited one doubtful."""
    owner = next(x for x in type(task).__mro__ if {hook, "interface"} & vars(x).keys())
    return "interface" in vars(owner)
