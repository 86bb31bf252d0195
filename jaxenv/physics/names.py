"""Looking things up by name, with errors that offer the nearest match."""

import difflib
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

import mujoco

_MOST_NAMES_SHOWN = 30


class _Brief(reprlib.Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        if getattr(value, "ndim", 0) and value.size > self.maxlist:
            return f"an array of shape {value.shape}"
        text = " ".join(repr(value).split())
        return text if len(text) <= 100 else f"a {type(value).__name__}"

    def repr_float(self, value: float, level: int) -> str:
        return repr(float(f"{value:.7g}"))


def shown(value: object) -> str:
    """As `repr`, but always short enough for an error."""
    brief = _Brief()
    brief.maxlevel, brief.maxstring = 2, 100
    return brief.repr(value)


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    """Raises a ValueError that names the nearest match unless `name` is in `known`."""
    if isinstance(name, str) and name in known:
        return
    choices = sorted(known)
    message = f"Unknown {kind} {shown(name)}."
    for nearest in difflib.get_close_matches(str(name)[:100], choices, n=1, cutoff=0.5):
        message += f" Did you mean {nearest!r}?"
    if not choices:
        message += " There is none to choose from."
    elif len(choices) <= _MOST_NAMES_SHOWN:
        message += f" Choose from: {', '.join(choices)}."
    raise ValueError(message)


def check_names(kind: str, names: Iterable[object], known: Collection[str]) -> None:
    for name in names:
        check_name(kind, name, known)


def names_in_order(model: mujoco.MjModel, kind: str) -> list[str]:
    """Of a model's parts of one kind ("joint", "camera", ...), with "" for those without one."""
    count = {"joint": "njnt", "camera": "ncam"}.get(kind, f"n{kind}")
    return [getattr(model, kind)(index).name for index in range(getattr(model, count))]


def part_names(model: mujoco.MjModel, kind: str) -> dict[str, int]:
    """The ids of the named parts of one kind, by name."""
    return {name: index for index, name in enumerate(names_in_order(model, kind)) if name}


def numeric(model: mujoco.MjModel, name: str) -> int | None:
    """A count among the model's custom fields."""
    return int(model.numeric(name).data[0]) if name in part_names(model, "numeric") else None


def listed(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
