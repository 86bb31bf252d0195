"""The small physical state that every engine reads and writes."""

import jax
from flax import struct
from flax.core import FrozenDict


class Physics(struct.PyTreeNode):
    """One simulation's state, the same on every engine.

    Attributes:
        qpos: (nq,) joint positions, in m and rad; quaternions are wxyz.
        qvel: (nv,) joint velocities, in m/s and rad/s.
        act: (na,) activations of actuators that have dynamics of their own.
        qacc_warmstart: (nv,) the constraint solver's first guess for the next step.
        readings: the readings that the task asked for, by name.
    """

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    readings: FrozenDict[str, jax.Array]


INTEGRATED = ("qpos", "qvel", "act", "qacc_warmstart")
"""The fields that physics advances; they bear these names in `MjData` and `mjx.Data` too."""
