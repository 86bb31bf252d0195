"""What a task's hooks see of the state, and how they begin an episode."""

import dataclasses
from typing import Any

import jax
from flax import struct

from jaxenv.core.state import Arrays
from jaxenv.core.tree import Struct
from jaxenv.physics import Physics, Scene
from jaxenv.physics.readings import Names
from jaxenv.physics.scene import JointValues


class View(Struct):
    """One env at one moment: the `before` and `now` of the hooks. `now["name"]` is a reading.

    Attributes:
        physics: positions, velocities and readings.
        buffers: the task's `Buffers`.
        model_params: this episode's values for fields of the MuJoCo model.
        persistent: the task's data that outlives an episode.
        action: (action_size,) the clipped action that led here; zero at an episode's start.
        steps: () steps taken in this episode.
        terminated: () whether this step terminates the episode. It is false in `before`, and in
            `now` until the `terminated` hook has run.
    """

    physics: Physics
    buffers: Any
    model_params: Arrays
    persistent: Any
    action: jax.Array
    steps: jax.Array
    terminated: jax.Array
    _scene: Scene = struct.field(pytree_node=False)

    def __getitem__(self, reading: str) -> jax.Array:
        return self.physics.reading(reading)

    def joint_pos(self, joints: Names) -> jax.Array:
        """Positions in m or rad, concatenated; a scalar for one hinge or slide named alone."""
        return self._scene.joint_values(self.physics, "qpos", joints)

    def joint_vel(self, joints: Names) -> jax.Array:
        """Velocities in m/s or rad/s, laid out like `joint_pos`."""
        return self._scene.joint_values(self.physics, "qvel", joints)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Start:
    """How an episode begins.

    Attributes:
        qpos: positions by joint name, or the whole (nq,) array. Joints left out take the model's
            reference pose.
        qvel: velocities by joint name, or the whole (nv,) array. Joints left out are at rest.
        buffers: the task's `Buffers`, if it has any.
    """

    qpos: JointValues | None = None
    qvel: JointValues | None = None
    buffers: Any = None
