"""Holding each action for several steps."""

from jaxenv._util.config import check_count
from jaxenv.core.env import Env, layers_of, with_layers


def repeat_action(env: Env, times: int) -> Env:
    """An env whose step is `times` steps of the task, with their rewards and terms summed.

    `dt` grows by that factor; `episode_length` and the step counts shrink by it, rounded up.
    Metrics are the last step's, but "success" holds if it held at any. It acts inside all other
    transforms, whatever the order of the calls.
    """
    return with_layers(env, repeats=layers_of(env).repeats * check_count("times", times))
