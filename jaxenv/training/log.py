"""A run's log: `metrics.jsonl`, `curves.png` and TensorBoard's events."""

import contextlib
import itertools
import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxenv._util.files import write_file
from jaxenv.rollouts.evaluate import Scores
from jaxenv.training.update import Report

Row = dict[str, float]

_FILE_NAME = "metrics.jsonl"
_UNPLOTTED = {"step", "seconds", "train/episodes"}


class Log:
    """Opens the log at `step`. Later rows, left by a run that was killed, will be made again."""

    def __init__(self, folder: Path, step: int, tensorboard: bool) -> None:
        self._folder, self._events = folder, None
        kept = [(line, row) for line, row in _lines(folder) if not row or row["step"] <= step]
        rows = [row for _, row in kept if row]
        self.seconds = rows[-1].get("seconds", 0.0) if rows else 0.0
        content = b"".join(line + b"\n" for line, _ in kept)
        write_file(folder / _FILE_NAME, lambda scratch: scratch.write_bytes(content), "replace")
        if tensorboard:
            events = folder.absolute() / "tensorboard"
            shutil.rmtree(events, ignore_errors=True)  # it cannot drop rows, so it starts anew
            self._events = tensorboard_writer()(str(events))
            for row in rows:
                self._add_events(row)

    def add(self, row: Row) -> Row:
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        with (self._folder / _FILE_NAME).open("a", encoding="utf-8") as file:
            file.write(_line(row))
        self._add_events(row)
        return row

    def plot(self) -> None:
        plot_curves([self._folder], self._folder)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self.plot()

    def _add_events(self, row: Row) -> None:
        if self._events:
            for name in row.keys() - {"step"}:
                self._events.add_scalar(name, row[name], int(row["step"]))
            self._events.flush()


def plot_curves(runs: Sequence[Path], folder: Path) -> None:
    """A panel for each quantity, with its training and evaluation values together.

    Of several runs it shows the mean, in a band of one standard deviation.
    """
    from jaxenv.render.plots import plot_series

    values: dict[str, dict[float, list[float]]] = {}
    for row in itertools.chain.from_iterable(map(read_rows, runs)):
        for name in row.keys() - _UNPLOTTED:
            values.setdefault(name, {}).setdefault(row["step"], []).append(row[name])
    panels: dict[str, dict[str, Any]] = {}
    for name in sorted(values, key=lambda name: (not name.endswith("/return"), name)):
        kind, _, title = name.partition("/")
        steps, samples = zip(*sorted(values[name].items()), strict=True)
        spread = [[np.std(x) for x in samples]] if len(runs) > 1 else []
        line = steps, [np.mean(x) for x in samples], *spread
        panels.setdefault(name if kind == "schedule" else title, {})[kind] = line
    if panels:
        over = f" (mean and standard deviation of {len(runs)} seeds)" if len(runs) > 1 else ""
        figure = plot_series(panels, "env steps" + over)
        with contextlib.suppress(PermissionError):  # on Windows, while a viewer has it open
            write_file(folder / "curves.png", figure.savefig, "replace")


def tensorboard_writer() -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError as error:
        raise ValueError(
            "tensorboard=True needs TensorBoard: pip install tensorboard, or jaxenv's extra of "
            "that name."
        ) from error
    return Writer


def read_rows(folder: Path) -> list[Row]:
    return [row for _, row in _lines(folder) if row]


def _lines(folder: Path) -> list[tuple[bytes, Row]]:
    """Each with its numbers. One that is no row, such as a user's note, has none."""
    path = folder / _FILE_NAME
    content = path.read_bytes() if path.exists() else b""
    lines = [(line, _row(line)) for line in content.splitlines() if line.strip()]
    is_cut_short = lines and not content.endswith(b"\n") and lines[-1][0].startswith(b'{"s')
    return lines[:-1] if is_cut_short and not lines[-1][1] else lines


def _row(line: bytes) -> Row:
    try:
        row = {name: x for name, x in json.loads(line).items() if isinstance(x, int | float)}
    except (ValueError, AttributeError, RecursionError):
        return {}
    return row if math.isfinite(row.get("step", math.nan)) else {}


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"


class Tally:
    """Sums up the updates since the last row."""

    def __init__(self) -> None:
        self.updates = self._skipped = 0
        self._totals: dict[str, Any] = {}

    def add(self, report: Report) -> None:
        losses = {name: 0 if report.is_skipped else x for name, x in report.losses.items()}
        parts = {"counts": report.counts, "sums": report.sums, "losses": losses}
        parts = jax.tree.map(float, parts)
        self._totals = jax.tree.map(np.add, self._totals, parts) if self.updates else parts
        self.updates += 1
        self._skipped += bool(report.is_skipped)

    def row(self) -> Row:
        """Episodes' values appear only if a whole one ended, and losses if an update was kept."""
        counts, sums, losses = (self._totals[part] for part in ("counts", "sums", "losses"))
        row: Row = {}
        for totals, count in ((sums, counts["whole"]), (losses, self.updates - self._skipped)):
            row |= {name: float(total / count) for name, total in totals.items() if count}
        row |= {"episodes": int(counts["whole"]), "diverged": int(counts["diverged"])}
        row["skipped_updates"] = self._skipped
        return {f"train/{name}": value for name, value in row.items()}


def evaluation_row(scores: Scores) -> Row:
    row = {"return": scores.mean_return, "length": scores.mean_length}
    row |= {"termination_rate": scores.termination_rate, "divergence_rate": scores.divergence_rate}
    if scores.success_rate is not None:
        row["success_rate"] = scores.success_rate
    row |= {f"term/{name}": value for name, value in scores.term_sums.items()}
    row |= {f"metric/{name}": value for name, value in scores.metrics.items() if not value.ndim}
    return {f"eval/{name}": float(value) for name, value in row.items()}
