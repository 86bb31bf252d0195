"""TOML, JSON and YAML files, as people and their editors save them."""

import codecs
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

MOST_BYTES = 2**20

_JSON_STRING_OR_DIGIT_GAP = re.compile(r'("(?:\\.|[^"\\])*")|(?<=\d)_(?=\d)')


def read_table(path: Path) -> dict[str, Any]:
    parsers: dict[str, Any] = {
        ".toml": tomllib.loads,
        ".json": _json,
        ".yaml": _yaml,
        ".yml": _yaml,
    }
    if not path.is_file():
        raise FileNotFoundError(f"There is no config file {str(path)!r}.")
    if path.suffix.lower() not in parsers:
        raise ValueError(f"{path} must end in .toml, .json or .yaml, which says how to read it.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB, so it is no config file.")
    try:
        table = parsers[path.suffix.lower()](_text(path.read_bytes()))
    except UnicodeError as error:
        raise ValueError(f"{path} is not text that can be read: save it as UTF-8.") from error
    except (ValueError, YAMLError) as error:
        raise ValueError(f"{path} is damaged or mistyped: {error}") from error
    if not isinstance(table, dict):
        raise ValueError(f"{path} must hold keys and their values, not {type(table).__name__}.")
    return table


def _text(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub(r"\r\n?", "\n", content.decode("utf-16" if is_wide else "utf-8-sig"))


def _json(text: str) -> Any:
    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise ValueError(f"the key {max(keys, key=keys.count)!r} is given twice")
        return dict(pairs)

    return json.loads(_JSON_STRING_OR_DIGIT_GAP.sub(r"\1", text), object_pairs_hook=table)


def _yaml(text: str) -> Any:
    # YAML 1.2, in which 1e-4 is a number. The safe loader builds no objects.
    return YAML(typ="safe", pure=True).load(text)
