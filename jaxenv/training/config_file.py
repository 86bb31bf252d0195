"""TOML, JSON and YAML files, as people and their editors save them."""

import collections
import itertools
import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.nodes import CollectionNode, MappingNode
from ruamel.yaml.reader import ReaderError

from jaxenv._util.checks import shown

MOST_BYTES, MOST_STORED_BYTES = 2**16, 2**20
MOST_LEVELS, MOST_VALUES = 32, 200_000

_TOO_DEEP = f"is nested over {MOST_LEVELS} deep"
_LONG_DOTTED_KEY = re.compile(
    rf"(?:\.\s*+[^\s.=,][^.=,\n]*+){{{MOST_LEVELS}}}"
)  # tomllib is quadratic in it


class _Excess(Exception):
    """The limit that a file passes."""


def read_table(path: Path) -> dict[str, Any]:
    """A user's file. JSON is read as the YAML 1.2 that it is, in which 2_000 is a number."""
    parsers = {".toml": _toml, ".json": _yaml, ".yaml": _yaml, ".yml": _yaml}
    if not path.is_file():
        raise FileNotFoundError(f"There is no config file {str(path)!r}.")
    if path.suffix.lower() not in parsers:
        raise ValueError(f"{path} must end in .toml, .json or .yaml, which says how to read it.")
    return _read(path, parsers[path.suffix.lower()], MOST_BYTES)


def read_stored_table(path: Path) -> dict[str, Any]:
    """The JSON that a run saved."""
    return _read(path, lambda x: json.loads(x, object_pairs_hook=_unique), MOST_STORED_BYTES)


def read_value(label: str, text: str) -> Any:
    """One value as a YAML file would hold it."""
    return _parsed(label, text.encode(errors="surrogateescape"), _yaml, MOST_BYTES)


def _read(path: Path, parse: Callable[[bytes], Any], most_bytes: int) -> dict[str, Any]:
    with path.open("rb") as file:
        table = _parsed(path, file.read(most_bytes + 1), parse, most_bytes)
    if not isinstance(table, dict):
        raise ValueError(f"{path} must hold keys and their values, not {type(table).__name__}.")
    return table


def _parsed(path: object, content: bytes, parse: Callable[[bytes], Any], most_bytes: int) -> Any:
    try:
        if len(content) > most_bytes:
            raise _Excess(f"is larger than {most_bytes // 1024:,} KiB")
        _check_extent(table := parse(content), _entries)
    except (_Excess, RecursionError, MaxDepthExceededError) as error:
        excess = error if isinstance(error, _Excess) else _TOO_DEEP
        raise ValueError(f"{path} {excess}, which no config may be.") from None
    except (UnicodeError, ReaderError) as error:
        raise ValueError(f"{path} is not text that can be read: save it as UTF-8.") from error
    except (ValueError, TypeError, YAMLError) as error:
        raise ValueError(f"{path} is damaged or mistyped: {_problem(error)}") from error
    return table


def _toml(content: bytes) -> Any:
    if _LONG_DOTTED_KEY.search(text := content.decode("utf-8-sig")):
        raise _Excess(_TOO_DEEP)
    return tomllib.loads(text)


def _yaml(content: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)  # which builds no objects
    yaml.max_depth = MOST_LEVELS + 1
    infinity = "tag:yaml.org,2002:float", re.compile("-?Infinity$")  # as Python's JSON has it
    for first in "-I":
        yaml.resolver.versioned_resolver.setdefault(first, []).append(infinity)
    # Aliases are counted before they are expanded.
    _check_extent(root := yaml.compose(content), _nodes)
    return root and yaml.constructor.construct_document(root)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        (key, _), *_ = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"found duplicate key {shown(key)}")
    return table


def _check_extent(root: Any, children: Callable[[Any], Iterable[Any]]) -> None:
    level, count = [root], 0
    for _ in range(MOST_LEVELS + 1):
        below = (child for parent in level for child in children(parent))
        if (
            count := count + len(level := list(itertools.islice(below, MOST_VALUES)))
        ) >= MOST_VALUES:
            raise _Excess(f"is as large as {MOST_VALUES:,} values once its aliases are expanded")
    if level:
        raise _Excess(_TOO_DEEP)


def _entries(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _nodes(node: Any) -> Iterable[Any]:
    if isinstance(node, MappingNode):
        return itertools.chain.from_iterable(node.value)
    return node.value if isinstance(node, CollectionNode) else ()


def _problem(error: Exception) -> str:
    """YAML's errors go on with excerpts and advice for programmers."""
    mark, text = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
    return str(text)[:200] + (
        f" (at line {mark.line + 1}, column {mark.column + 1})" if mark else ""
    )
