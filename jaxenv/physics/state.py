"""The small physical state that every engine reads and writes."""

import math

import jax
from flax import struct
from flax.core import FrozenDict

from jaxenv._util.checks import check_name
from jaxenv.physics.poses import Placement

Layout = FrozenDict[str, tuple[int, tuple[int, ...]]]
"""Where each reading starts in `sensordata`, and its shape."""


class Physics(struct.PyTreeNode):
    """One simulation's state, the same on every engine.

    Attributes:
        qpos: (nq,) joint positions, in m and rad; quaternions are wxyz.
        qvel: (nv,) joint velocities, in m/s and rad/s.
        act: (na,) activations of actuators that have dynamics of their own.
        qacc_warmstart: (nv,) the constraint solver's first guess for the next step.
        sensordata: (nsensordata,) the values behind `readings`.
        mocap: (nmocap, 7) the mocap bodies' positions and quaternions. It is None unless the task
            places or moves them, and they are then where the model has them.
    """

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    sensordata: jax.Array
    _layout: Layout = struct.field(pytree_node=False, repr=False)
    mocap: jax.Array | None = None

    @property
    def placement(self) -> Placement:
        return Placement(self.qpos, self.mocap)

    @property
    def readings(self) -> FrozenDict[str, jax.Array]:
        """The readings that the task asked for, by name."""
        return FrozenDict({name: self.reading(name) for name in self._layout})

    def reading(self, name: str) -> jax.Array:
        check_name("reading", name, self._layout)
        start, shape = self._layout[name]
        values = self.sensordata[..., start : start + math.prod(shape)]
        return values.reshape(self.sensordata.shape[:-1] + shape)


INTEGRATED = ("qpos", "qvel", "act", "qacc_warmstart")
"""The fields that physics advances; they bear these names in `MjData` and `mjx.Data` too."""
