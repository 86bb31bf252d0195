"""A pytree as a few readable lines."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxenv._util.tree import is_key

_WIDTH = 100


def outline(tree: Any, skipped: Collection[str] = (), indent: str = "") -> str:
    """Single numbers show their values, and other arrays their types and shapes."""
    if isinstance(tree, Mapping):
        opening, entries, closing = "{", {f"{name!r}: ": x for name, x in tree.items()}, "}"
    elif dataclasses.is_dataclass(tree):
        names = (x.name for x in dataclasses.fields(tree) if not x.name.startswith("_"))
        entries = {f"{name}=": ... if name in skipped else getattr(tree, name) for name in names}
        opening, closing = f"{type(tree).__name__}(", ")"
    else:
        return _leaf(tree)
    inner = indent + "  "
    parts = [label + outline(value, indent=inner) for label, value in entries.items()]
    line = opening + ", ".join(parts) + closing
    if len(line) + len(inner) < _WIDTH - 20:  # with room for a label
        return line
    return opening + "\n" + "".join(f"{inner}{part},\n" for part in parts) + indent + closing


def _leaf(leaf: Any) -> str:
    if not hasattr(leaf, "dtype"):
        return "..." if leaf is ... else repr(leaf)
    is_known = isinstance(leaf, np.ndarray | jax.Array) and not isinstance(leaf, jax.core.Tracer)
    if leaf.shape or not is_known or is_key(leaf) or getattr(leaf, "is_deleted", bool)():
        return f"{leaf.dtype}[{', '.join(map(str, leaf.shape))}]"
    return f"{leaf.item():.4g}" if leaf.dtype.kind == "f" else str(leaf.item())
