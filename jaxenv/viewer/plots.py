"""Live plots of the first env's reward terms and metrics."""

import collections
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import viser

from jaxenv.core.state import State

_SECONDS = 5.0


class Plots:
    def __init__(self, gui: viser.GuiApi, state: State, dt: float) -> None:
        self._rows: collections.deque[Any] = collections.deque(maxlen=round(_SECONDS / dt) + 1)
        self._plots = {}
        for title, values in _groups(state).items():
            if values:
                series: Any = [{"label": "time (s)"}]
                for index, name in enumerate(values):
                    colour = f"hsl({137.5 * index % 360:.0f}, 70%, {35 + 20 * (index % 2)}%)"
                    series.append({"label": name, "stroke": colour, "width": 1.5})
                blank = (np.zeros(1),) * len(series)
                scales: Any = {"x": {"time": False}}
                self._plots[title] = gui.add_uplot(
                    blank, tuple(series), title=title, scales=scales, height=220
                )

    def add(self, seconds: float, state: State) -> None:
        groups = jax.device_get(_groups(state)).items()
        self._rows.append({k: [seconds, *(x[0].mean() for x in v.values())] for k, v in groups})

    def show(self) -> None:
        for title, plot in self._plots.items() if self._rows else ():
            plot.data = tuple(np.array([row[title] for row in self._rows], float).T.copy())


def _groups(state: State) -> dict[str, Mapping[str, jax.Array]]:
    """Sorted, as JAX would leave them."""
    groups = {"Reward terms": state.reward_terms, "Metrics": state.metrics}
    return {title: dict(sorted(values.items())) for title, values in groups.items()}
