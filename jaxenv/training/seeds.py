"""A folder of runs that differ only in their seeds."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxenv._util.checks import shown
from jaxenv._util.config import check_count
from jaxenv.core.env import seed_key

_MOST_SEEDS = 1000


def check_seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise TypeError(f"seeds must be a list such as [0, 1, 2], not {shown(seeds)}.")
    first = [x for x, _ in zip(seeds, range(_MOST_SEEDS + 1), strict=False)]
    checked = [check_count("A seed", seed, least=0) for seed in first]
    if not 0 < len(set(checked)) == len(checked) <= _MOST_SEEDS:
        raise ValueError(f"seeds takes 1 to {_MOST_SEEDS:,} different ones, not {shown(checked)}.")
    for seed in checked:
        seed_key(seed)
    return checked


def seed_folder(parent: Path, seed: int) -> Path:
    return parent / f"seed_{seed}"


def seed_folders(parent: Path) -> list[Path]:
    """In the order of their seeds; none if `parent` is a run itself."""
    if (parent / "config.json").exists():
        return []
    folders = (path.parent for path in parent.glob("seed_*/config.json"))
    return sorted((x for x in folders if re.fullmatch(r"seed_\d+", x.name)), key=_seed_of)


def _seed_of(folder: Path) -> int:
    return int(folder.name.removeprefix("seed_"))
