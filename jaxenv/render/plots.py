"""Line plots, made without pyplot so that no backend or global state is involved."""

import math
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

_MOST_COLUMNS = 4
_PANEL_INCHES = (3.4, 2.3)
_FEW_POINTS = 30


def plot_series(
    series: Mapping[str, Mapping[str, Any]], x_label: str, share_x: bool = True
) -> Figure:
    """A titled panel for each entry, with a line for each of its labelled (x, y) pairs."""
    labels = list(dict.fromkeys(label for lines in series.values() for label in lines))
    rows = math.ceil(len(series) / _MOST_COLUMNS)
    columns = math.ceil(len(series) / rows)
    size = (_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    for index, (name, lines) in enumerate(series.items(), start=1):
        axes = figure.add_subplot(
            rows, columns, index, sharex=figure.axes[0] if share_x and figure.axes else None
        )
        for label, (x, y) in lines.items():
            marker = "." if len(x) <= _FEW_POINTS else None
            axes.plot(x, y, f"C{labels.index(label)}", linewidth=1.3, marker=marker, label=label)
        if index == 1 and len(labels) > 1:
            axes.legend(frameon=False)
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(x_label, fontsize=10)
    return figure
