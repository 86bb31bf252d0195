"""What the algorithms' settings have in common."""

import itertools
import math
from typing import Any

from jaxenv._util.checks import shown
from jaxenv._util.config import Config, annotations, check_count

_MOST_LAYERS, _WIDEST, _MOST_WEIGHTS = 32, 16_384, 100_000_000
_SHARES = {"discount", "gae_lambda", "target_rate"}
_MAY_BE_ZERO = {"kl_weight"}
_ANY_SIGN = {"entropy_bonus", "target_entropy"}


class Algorithm(Config):
    """An algorithm's settings. One that is left as None comes from the task's preset."""

    num_envs: int | None = None
    learning_rate: float | None = None
    decay_steps: int | None = None
    discount: float | None = None
    max_grad_norm: float | None = None
    hidden: tuple[int, ...] | None = None
    actor_obs: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in annotations(type(self)):
            _check(name, getattr(self, name))
        widths = self.hidden or ()
        weights = sum(a * b for a, b in itertools.pairwise(widths))
        if (
            len(widths) > _MOST_LAYERS
            or max(widths, default=0) > _WIDEST
            or weights > _MOST_WEIGHTS
        ):
            raise ValueError(
                f"hidden is {shown(widths)}. It takes up to {_MOST_LAYERS} layers, {_WIDEST:,} "
                f"units in one, and {_MOST_WEIGHTS:,} weights between them."
            )


def _check(name: str, value: Any) -> None:
    if isinstance(value, int | tuple):
        for count in value if isinstance(value, tuple) else [value]:
            check_count(name, count)
    elif not isinstance(value, float):
        return
    elif not math.isfinite(value):
        raise ValueError(f"{name} must be finite.")
    elif name in _SHARES:
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must be between 0 and 1, not {value}.")
    elif name not in _ANY_SIGN and (value < 0 or (value == 0 and name not in _MAY_BE_ZERO)):
        raise ValueError(f"{name} must be positive, not {value}.")
