"""The results of `speed.py` as JSON, tables and a plot."""

import json
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxenv._util.files import replace_text, write_file

Row = dict[str, Any]

_RATIOS = (
    ("simd", "mujoco"),
    ("simd", "playground"),
    ("simd", "envpool"),
    ("simd", "simd-one-core"),
    ("mujoco", "bare-mujoco"),
    ("mjx", "bare-mjx"),
    ("mjx", "playground"),
    ("warp", "playground-warp"),
)
_COLOURS = {
    "simd": 6,
    "mujoco": 0,
    "mjx": 9,
    "warp": 4,
    "playground": 1,
    "playground-warp": 3,
    "envpool": 2,
}
DIFFERENCES = """\
- jaxenv draws a new start at each reset, and its episodes are of all ages. Playground goes back to
  a cached first state. Few of the peers' episodes reach their time limit.
- jaxenv and EnvPool run dm_control's models. Playground's have 1 to 4 solver iterations and fewer
  contacts, and its cartpole takes Euler steps where dm_control's takes RK4 steps, which are four
  times the work. "mjx-euler" is jaxenv's cartpole with Euler steps.
- The robots' tasks are alike, not equal. Per control step jaxenv takes 4 physics steps, and the
  peers 5 for the Go1 and 10 for the G1. jaxenv also randomises each env's model and delays actions.
- `mujoco` and EnvPool compute in 64 bits, and the others in 32.
- The bare loops step jaxenv's nominal models and controls, without observations, rewards or resets.
- EnvPool holds a whole model for each env. It gets at most a third of the memory, and a count in
  brackets says how many envs that was.
- The compile time is that of the scanned step, tracing included. Memory is the process's peak, or
  an accelerator's.
"""


def write_report(folder: Path, results: dict[str, Any], headline_envs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    replace_text(folder / "results.json", json.dumps(results, indent=1) + "\n")
    replace_text(folder / "table.md", _tables(results, headline_envs))
    figure = _plot([row for row in results["sweep"] if row["turns"]])
    write_file(folder / "speed.png", lambda path: figure.savefig(path, format="png"), "replace")


def _tables(results: dict[str, Any], headline_envs: int) -> str:
    versions = {x["contender"]: x["versions"] for x in results["sweep"] if "versions" in x}
    sections = {"Machine": results["machine"]}
    for batch in dict.fromkeys(row["batch"] for row in results["sweep"]):
        rows = [row for row in results["sweep"] if row["batch"] == batch]
        sections[f"Steps per second, {batch} envs"] = _by_task(rows, _speed)
        sections[f"Ratios, {batch} envs"] = _ratios(rows)
        if batch == headline_envs:
            sections["Seconds to compile"] = _by_task(rows, _compile_time)
            sections["Memory in MB, and a state in kB"] = _by_task(rows, _memory)
    if results["scaling"]:
        sections["Ten times the envs, and ten times the steps"] = _scaling(results["scaling"])
    sections["Where the work differs"] = DIFFERENCES.rstrip()
    sections["Versions"] = "\n".join(
        f"- {name}: {', '.join(map(' '.join, found.items()))}" for name, found in versions.items()
    )
    if failed := [row for row in results["sweep"] + results["scaling"] if "error" in row]:
        line = "- {contender}, {task}, {batch} envs: {error}"
        sections["Failures"] = "\n".join(line.format(**row) for row in failed)
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items())


def _speed(row: Row) -> str:
    return f"{row['steps_per_second']:,.0f}" + f" ({row['envs']})" * (row["envs"] != row["batch"])


def _compile_time(row: Row) -> str:
    return f"{row['compile_seconds']:.1f}" if "compile_seconds" in row else ""


def _memory(row: Row) -> str:
    state = f", {row['state_bytes'] / 1e3:.1f}" if "state_bytes" in row else ""
    return f"{_megabytes(row):,.0f}{state}"


def _megabytes(row: Row) -> float:
    return row.get("peak_device_bytes", row["peak_bytes"]) / 1e6


def _by_task(rows: list[Row], cell: Callable[[Row], str]) -> str:
    cells = {(x["task"], x["contender"]): cell(x) if x["turns"] else "failed" for x in rows}
    tasks = dict.fromkeys(task for task, _ in cells)
    names = dict.fromkeys(name for (_, name), text in cells.items() if text)
    lines = ([f"`{task}`", *(cells.get((task, name), "") for name in names)] for task in tasks)
    return _table(["Task", *names], lines)


def _ratios(rows: list[Row]) -> str:
    speeds = {(x["task"], x["contender"]): x["steps_per_second"] for x in rows if x["turns"]}
    tasks, columns = dict.fromkeys(row["task"] for row in rows), {}
    for ours, theirs in _RATIOS:
        if all((task, name) in speeds for task in tasks for name in (ours, theirs)):
            ratios = [speeds[task, ours] / speeds[task, theirs] for task in tasks]
            columns[f"{ours} / {theirs}"] = [*ratios, statistics.geometric_mean(ratios)]
    labels = [*(f"`{task}`" for task in tasks), "geometric mean"]
    lines = ([label, *(f"{x[i]:.2f}" for x in columns.values())] for i, label in enumerate(labels))
    return _table(["Task", *columns], lines)


def _scaling(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        seconds = row["envs"] * row["steps"] / row["steps_per_second"]
        sizes = [f"{row['envs']:,}", f"{row['steps']:,}"]
        return [row["contender"], *sizes, f"{1e3 * seconds:,.0f}", f"{_megabytes(row):,.0f}"]

    header = [f"Engine, on `{rows[0]['task']}`", "Envs", "Steps", "ms", "MB"]
    return _table(header, (cells(row) for row in rows if row["turns"]))


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def _plot(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(10, 6), dpi=100, layout="constrained")
    panels = iter(figure.subplots(2, 3).flat)
    lines = {}
    for task, panel in zip(dict.fromkeys(row["task"] for row in rows), panels, strict=False):
        for name, colour in _COLOURS.items():
            # Where EnvPool's envs were cut to an earlier count, the earlier race's figure stands.
            own = (row for row in rows[::-1] if (row["task"], row["contender"]) == (task, name))
            if points := sorted({row["envs"]: row["steps_per_second"] for row in own}.items()):
                is_ours = name in ("simd", "mujoco", "mjx", "warp")
                label, style = (f"jaxenv, {name}", "o-") if is_ours else (name, "s--")
                (lines[label],) = panel.loglog(*zip(*points, strict=True), style, c=f"C{colour}")
        panel.set_title(task)
        panel.grid(alpha=0.3)
    for panel in panels:
        panel.remove()
    figure.supxlabel("envs")
    figure.supylabel("control steps per second")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=6, frameon=False)
    return figure
