"""A run's log: `metrics.jsonl` and `curves.png`."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxenv.files import replace_text, write_file
from jaxenv.transforms.evaluate import Scores

Row = dict[str, float]

_FILE_NAME = "metrics.jsonl"
_UNPLOTTED = {"step", "seconds", "train/episodes"}


class Log:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.rows: list[Row] = []

    def add(self, row: Row) -> None:
        self.rows.append({name: value for name, value in row.items() if math.isfinite(value)})
        text = "".join(json.dumps(row) + "\n" for row in self.rows)
        replace_text(self._folder / _FILE_NAME, text)

    def plot(self) -> None:
        from jaxenv.render.plots import plot_series

        names = {name for row in self.rows for name in row} - _UNPLOTTED
        series = {}
        for name in sorted(names, key=lambda name: (not name.endswith("return"), name)):
            rows = [row for row in self.rows if name in row]
            series[name] = [row["step"] for row in rows], [row[name] for row in rows]
        figure = plot_series(series, "env steps")
        write_file(self._folder / "curves.png", figure.savefig, "replace")


def read_rows(folder: Path) -> list[Row]:
    lines = (folder / _FILE_NAME).read_text(encoding="utf-8-sig").splitlines()
    return [json.loads(line) for line in lines if line.strip()]


def training_row(statistics: Sequence[Mapping[str, np.ndarray]]) -> Row:
    """Sums up the statistics of several updates. Returns appear only if an episode ended."""
    total = {name: float(np.sum([entry[name] for entry in statistics])) for name in statistics[0]}
    sums = {"return": total.pop("return_sum"), "length": total.pop("length_sum")}
    row = {name: total.pop(name) for name in ("episodes", "diverged")}
    row |= {name: value / len(statistics) for name, value in total.items()}
    if row["episodes"]:
        row |= {name: value / row["episodes"] for name, value in sums.items()}
    return {f"train/{name}": value for name, value in row.items()}


def evaluation_row(scores: Scores) -> Row:
    row = {"return": scores.mean_return, "length": scores.mean_length}
    row["termination_rate"] = scores.termination_rate
    if scores.success_rate is not None:
        row["success_rate"] = scores.success_rate
    row |= {f"term/{name}": value for name, value in scores.term_sums.items()}
    row |= {f"metric/{name}": value for name, value in scores.metrics.items() if not value.ndim}
    return {f"eval/{name}": float(value) for name, value in row.items()}
