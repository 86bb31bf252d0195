"""Clips in CSV files, whose columns are in the usual order unless a header says otherwise."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import mujoco
import numpy as np

from jaxenv._util.checks import listed
from jaxenv.tasks.locomotion.motion.checks import (
    XYZW_TO_WXYZ,
    Unfit,
    check_timing,
    checked,
    joint_names,
)
from jaxenv.tasks.locomotion.motion.clip import MotionClip

MOST_LINES, LONGEST_LINE = 500_000, 10_000

_ROOT = ("x", "y", "z", "qx", "qy", "qz", "qw")
_SEPARATORS = [";", "\t", ",", " "]  # commas beside the first two are decimal
_OF_ROTATIONS = {"q", "quat", "quaternion", "r", "rot", "rotate", "rotation", "ori", "orientation"}
_OF_POSITIONS = {"p", "pos", "position", "t", "trans", "translate", "translation", "m"}
_OF_ANGLES = {"joint", "joints", "dof", "q", "qpos", "pos", "position", "angle", "rad"}
_OF_OTHER_VALUES = {"vel", "velocity", "qvel", "dq", "acc", "torque", "tau", "effort"}
_SIDES = {"l": "left", "r": "right"}
_OF_THE_BASE = {"root", "base", "pelvis", "world"}


def read_csv(path: Path, fps: float | None, model: mujoco.MjModel) -> MotionClip:
    if fps is None:
        raise Unfit("a CSV file does not store its frame rate. Give it as motion_fps.")
    lines, columns = _lines(path), (*_ROOT, *joint_names(model))
    header = next(_cells(list(lines.values())[:1]), [])
    places, width = list(range(len(columns))), len(columns)
    if _is_header(header):
        del lines[next(iter(lines))]
        places, width = _places([x for x in header if x != "#"], columns)
    check_timing(len(lines), fps)

    rows = []
    for number, cells in zip(lines, _cells(list(lines.values())), strict=True):
        if len(cells) != width:
            raise Unfit(
                f"row {number} has {len(cells)} columns, not {width}: the base's position "
                f"(3) and xyzw quaternion (4), and {len(columns) - 7} joint angles."
            )
        rows.append([_number(cells[place]) for place in places])
        for name, place, value in zip(columns, places, rows[-1], strict=True):
            if value is None or not math.isfinite(value):
                cell = cells[place][:20]
                raise Unfit(f"row {number} has {cell!r} for {name}. Give a finite number.")
    qpos, numbers = np.array(rows, float), list(lines)
    qpos[:, 3:7] = qpos[:, 3:7][:, XYZW_TO_WXYZ]
    return checked(qpos, fps, model, lambda frame: f"row {numbers[frame]}")


def _lines(path: Path) -> dict[int, str]:
    """Those with values, by their numbers."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise Unfit("it is not text in UTF-8. Save it as that, or give an archive ending in .npz.")
    if text.count("\n") > MOST_LINES:
        raise Unfit(f"it has over {MOST_LINES:,} lines. Cut it shorter.")
    lines: dict[int, str] = {}
    empty_row = None
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > LONGEST_LINE:
            raise Unfit(
                f"row {number} has over {LONGEST_LINE:,} characters. Give a frame to a row."
            )
        if not line.strip(' \t,;"'):  # a spreadsheet's spare row, or pandas' row of NaNs
            empty_row = empty_row or (number if line.strip() and len(lines) > 1 else None)
        elif empty_row:
            raise Unfit(f"row {empty_row} has empty cells between frames. Fill or remove it.")
        else:
            lines[number] = line.strip().rstrip(";,")
    return lines


def _cells(lines: Sequence[str]) -> Iterator[list[str]]:
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    try:
        # A space at the end gives a single cell a separator too. Quotes would make it guess.
        dialect = sniffer.sniff("".join(lines[:1]).replace('"', "") + " ", "".join(_SEPARATORS))
        yield from csv.reader(lines, dialect, skipinitialspace=True, strict=True)
    except csv.Error as error:
        raise Unfit(f"its cells cannot be told apart ({error}). Check its quotes.") from None


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _is_header(cells: list[str]) -> bool:
    """Names, or the columns' numbers, which pandas writes for want of names."""
    values = list(map(_number, cells))
    return bool(cells) and (values.count(None) == len(values) or values == list(range(len(values))))


def _places(header: list[str], columns: tuple[str, ...]) -> tuple[list[int], int]:
    """Where `columns` are, and among how many. Those left unnamed keep their usual order."""
    joints = {frozenset(_words(name) - _OF_ANGLES): name for name in columns[len(_ROOT) :]}
    places: dict[str, int] = {}
    for place, title in enumerate(header):
        name = _joint_column(title, joints) or _root_column(title)
        name = f"q{name}" if name in places and name in _ROOT[:3] else name  # as in x y z w x y z
        if name in places:
            raise Unfit(f"its header names {name} twice. Remove one of the columns.")
        places |= {name: place} if name else {}

    missing = [name for name in columns if name not in places]
    groups = (columns[:3], columns[3:7], columns[7:])
    is_usual = all(columns.index(name) == place for name, place in places.items())
    is_by_groups = all(len({name in places for name in group}) == 1 for group in groups)
    # A title with a word such as "hip" tells of a joint, and may tell of another order.
    unknown = (x for i, x in enumerate(header) if i not in places.values())
    vague = [x[:40] for x in unknown if any(_words(x) & words for words in joints)]
    if missing and vague:
        raise Unfit(f"its header has {vague[0]!r}, which names no joint. Use {listed(missing, 2)}.")
    if missing and not is_usual and not (is_by_groups and len(header) == len(columns)):
        raise Unfit(f"its header has an order of its own, and lacks {listed(missing)}. Name all.")
    free = (place for place in range(len(columns)) if place not in places.values())
    found = [places[name] if name in places else next(free) for name in columns]
    return found, len(columns if missing else header)


def _joint_column(title: str, joints: dict[frozenset[str], str]) -> str | None:
    words = {_SIDES.get(word, word) for word in _words(title)}
    found = [own for own in joints if own <= words and not words & _OF_OTHER_VALUES]
    return joints[max(found, key=len)] if found else None


def _root_column(title: str) -> str | None:
    words = _words(re.sub(r"(?i)\b([qrpt])([wxyz])\b", r"\1 \2", title.replace("_", " ")))
    axes = words & set("wxyz")
    is_known = words & (_OF_THE_BASE | _OF_POSITIONS | _OF_ROTATIONS) or len(words) == 1
    if len(axes) != 1 or not is_known or words & _OF_OTHER_VALUES:
        return None
    axis = axes.pop()
    return f"q{axis}" if axis == "w" or words & _OF_ROTATIONS else axis


def _words(title: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", title)}
