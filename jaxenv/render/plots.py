"""Line plots, made without pyplot so that no backend or global state is involved."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_MOST_COLUMNS = 4
# In inches. A gap holds a panel's numbers and title; measuring them would double the time to draw.
_PANEL_WIDTH, _PANEL_HEIGHT, _GAP_ACROSS, _GAP_DOWN = 2.65, 1.7, 0.8, 0.65
_FEW_POINTS = 30


def plot_series(
    series: Mapping[str, Mapping[str, Any]], x_label: str, share_x: bool = True
) -> Figure:
    """A titled panel for each entry, with a line for each of its labelled (x, y) pairs.

    A third value is the half-width of a band around the line.
    """
    labels = list(dict.fromkeys(label for lines in series.values() for label in lines))
    rows = math.ceil(len(series) / _MOST_COLUMNS)
    columns = math.ceil(len(series) / rows)
    width = (_PANEL_WIDTH + _GAP_ACROSS) * columns + 0.25
    height = (_PANEL_HEIGHT + _GAP_DOWN) * rows + 0.35
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(
        left=_GAP_ACROSS / width,
        right=1 - 0.25 / width,
        bottom=_GAP_DOWN / height,
        top=1 - 0.35 / height,
        wspace=_GAP_ACROSS / _PANEL_WIDTH,
        hspace=_GAP_DOWN / _PANEL_HEIGHT,
    )
    for index, (name, lines) in enumerate(series.items(), start=1):
        axes = figure.add_subplot(
            rows, columns, index, sharex=figure.axes[0] if share_x and figure.axes else None
        )
        for label, (x, y, *spread) in lines.items():
            colour = f"C{labels.index(label)}"
            if spread:
                low, high = np.subtract(y, spread[0]), np.add(y, spread[0])
                axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
            marker = "." if len(x) <= _FEW_POINTS else None
            axes.plot(x, y, colour, linewidth=1.3, marker=marker, label=label)
        if index == 1 and len(labels) > 1:
            axes.legend(frameon=False)
        axes.set_title(name, fontsize=10, y=1, parse_math=False)
        if axes.get_xlim()[1] >= 1e4:  # or 100000 runs into 200000
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(x_label, y=0.08 / height, fontsize=10)
    return figure
