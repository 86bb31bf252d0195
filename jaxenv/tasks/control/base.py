"""What the suite's tasks have in common."""

import jax
import jax.numpy as jnp

from jaxenv._util.config import annotations, check_within
from jaxenv._util.tree import Struct
from jaxenv.core.task import Task
from jaxenv.tasks.tolerance import tolerance


class SuiteTask(Task):
    """Checks the fields that several domains have."""

    def __post_init__(self) -> None:
        super().__post_init__()
        fields = annotations(type(self))
        for name in fields.keys() & {"speed", "target_radius", "fall_angle"}:
            value = getattr(self, name)
            if isinstance(value, float) and value <= 0:
                can_stand = fields[name] == float | None
                remedy = " To stand, give None." if can_stand else ""
                raise ValueError(f"{name} must be positive, not {value}.{remedy}")
        check_within(self, -jnp.inf, jnp.inf, *fields.keys() & {"speed", "target_radius"})


class Goal(Struct):
    """The buffers of a task that has only its target to keep. The task says in which frame."""

    target: jax.Array


def small_control(action: jax.Array) -> jax.Array:
    """A factor that falls from 1 without effort to 0.8 with all of it."""
    return (4 + tolerance(action, margin=1, falloff="quadratic", at_margin=0).mean()) / 5


def at_least(x: jax.Array, goal: float, margin: float, at_margin: float = 0.0) -> jax.Array:
    """1 from `goal` up, and a straight line below it."""
    return tolerance(x, goal, jnp.inf, margin=margin, falloff="linear", at_margin=at_margin)
