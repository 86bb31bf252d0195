"""Task fields that change over a run."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxenv._util.checks import check_names, shown
from jaxenv._util.config import annotations, check_count
from jaxenv._util.tree import structure
from jaxenv.core.env import Env
from jaxenv.storage.archive import by_name


class Schedules:
    """Lines through (step, value) pairs, in a mapping shaped like the options of `make`."""

    def __init__(self, env: Env, table: Mapping[str, Any] | None) -> None:
        if not isinstance(table, Mapping | None):
            raise TypeError(
                f"schedules must be a mapping by the task's fields, not {shown(table)}."
            )
        self._env = env
        if not isinstance((table or {}).get("weights", {}), Mapping):
            raise TypeError("The schedules of weights must be a mapping by the terms' names.")
        self.table = {name: _checked(name, entry) for name, entry in (table or {}).items()}
        check_names("option", self.table, annotations(type(env.task)))
        for name, entry in self.table.items():
            steps = {pair[0] for pairs in jax.tree.leaves(entry, _is_pairs) for pair in pairs}
            for step in steps:
                self._check_traceable(name, _values_at(entry, step))

    def env_at(self, step: int) -> Env:
        return self._changed(_values_at(self.table, step)) if self.table else self._env

    def row(self, step: int) -> dict[str, float]:
        return {f"schedule/{name}": x for name, x in by_name(_values_at(self.table, step)).items()}

    def _changed(self, values: Mapping[str, Any]) -> Env:
        task = self._env.task
        return self._env.replace(
            **{k: _merged(getattr(task, k, None), x) for k, x in values.items()}
        )

    def _check_traceable(self, name: str, value: Any) -> None:
        # A static field would compile again at each update, so it must survive being traced.
        changed = self._changed({name: value})
        leaves = {path.split("/")[0] for path in by_name(self._env.task)}
        if name not in leaves or structure(changed) != structure(self._env):
            raise ValueError(
                f"{name} cannot follow a schedule, since it is not a float or it builds the "
                "scene. In a mapping, only the entries that the task has can follow one."
            )


def _merged(old: Any, new: Any) -> Any:
    """A mapping keeps the entries that have no schedule."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}


def _is_pairs(node: Any) -> bool:
    return isinstance(node, list)


def _checked(name: str, entry: Any) -> Any:
    if isinstance(entry, Mapping) and all(isinstance(key, str) for key in entry):
        return {key: _checked(f"{name}[{key!r}]", value) for key, value in entry.items()}
    try:
        steps, values = zip(*entry, strict=True)
        table = np.array(values)
        is_numeric = table.dtype.kind in "if" and table.size > 0
        is_valid = is_numeric and table.ndim <= 2 and np.isfinite(table).all()
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"The schedule of {name} must be (step, value) pairs of finite numbers, such as "
            f"[[0, 0.0], [1e6, -0.5]], not {shown(entry)}."
        )
    counts = [check_count(f"A step in the schedule of {name}", step, least=0) for step in steps]
    if any(a >= b for a, b in itertools.pairwise(counts)):
        raise ValueError(f"The steps in the schedule of {name} must rise, not {counts}.")
    return [list(pair) for pair in zip(counts, table.astype(float).tolist(), strict=True)]


def _values_at(table: Any, step: int) -> Any:
    def value(pairs: list[Any]) -> Any:
        steps, values = zip(*pairs, strict=True)
        return np.apply_along_axis(lambda y: np.interp(step, steps, y), 0, values).tolist()

    return jax.tree.map(value, table, is_leaf=_is_pairs)
