"""Where a scene's parts are in the world: all that a renderer needs of a simulation."""

from typing import Any

import jax
import mujoco
import numpy as np
from flax import struct


class Poses(struct.PyTreeNode):
    """Positions (n, 3) and flattened rotations (n, 9), under their names in `MjData`."""

    xpos: jax.Array
    xmat: jax.Array
    subtree_com: jax.Array
    geom_xpos: jax.Array
    geom_xmat: jax.Array
    cam_xpos: jax.Array
    cam_xmat: jax.Array


def pose_shapes(model: mujoco.MjModel) -> dict[str, tuple[int, int]]:
    counts = {"geom": model.ngeom, "cam": model.ncam}
    return {
        name: (counts.get(name.split("_")[0], model.nbody), 9 if name.endswith("mat") else 3)
        for name in Poses.__dataclass_fields__
    }


def place(model: mujoco.MjModel, data: mujoco.MjData, qpos: Any) -> Poses:
    """Puts `data` into the pose `qpos` (nq,), on the host."""
    data.qpos[:] = qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
        stage(model, data)
    fields: Any = {name: np.array(getattr(data, name), np.float32) for name in pose_shapes(model)}
    return Poses(**fields)
