"""What a task's hooks see of the state, and how they begin an episode."""

import dataclasses
from typing import Any

import jax
from flax import struct
from jax.typing import ArrayLike

from jaxenv._util.tree import Struct
from jaxenv.core.state import Arrays
from jaxenv.physics import Physics, Scene
from jaxenv.physics.readings import Names
from jaxenv.physics.scene import ByName, JointValues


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
        keyframe: one of the scene's, by name or by an index that may be traced. It gives the
            positions, velocities, activations and mocap poses that the other fields leave out.
            Without it they are the model's reference pose, at rest.
        qpos: positions by joint name, or the whole (nq,) array.
        qvel: velocities by joint name, or the whole (nv,) array.
        act: activations by actuator name, or the whole (na,) array.
        mocap: by mocap body, a position (3,) in m, or that and a wxyz quaternion (7,).
        buffers: the task's `Buffers`, if it has any.
    """

    keyframe: str | ArrayLike | None = None
    qpos: JointValues | None = None
    qvel: JointValues | None = None
    act: ArrayLike | ByName | None = None
    mocap: ByName | None = None
    buffers: Any = None
