"""What every adapter hands its trainer to log."""

import jax
import numpy as np

from jaxenv.core.state import State


def logged_values(state: State) -> dict[str, jax.Array]:
    """The last step's weighted reward terms as "term/NAME", and its metrics as "metric/NAME".

    Each is shaped like `state.reward`. A metric with axes of its own gives "metric/NAME/0", ...
    """
    values = {f"term/{name}": term for name, term in state.reward_terms.items()}
    for name, metric in state.metrics.items():
        for index in np.ndindex(metric.shape[state.reward.ndim :]):
            values["/".join(map(str, ("metric", name, *index)))] = metric[(..., *index)]
    return values
