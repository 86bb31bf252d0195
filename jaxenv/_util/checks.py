"""Short errors that show the value and offer the nearest match."""

import difflib
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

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


def listed(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
