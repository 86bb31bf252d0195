"""Where a scene's parts are in the world: all that a renderer needs of a simulation."""

from typing import Any, NamedTuple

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


def model_mocap(model: mujoco.MjModel) -> np.ndarray:
    """(nmocap, 7) where the model has its mocap bodies."""
    return np.hstack([model.body_pos, model.body_quat])[model.body_mocapid >= 0]


class Placement(NamedTuple):
    """All of a state that decides its poses."""

    qpos: Any  # (nq,)
    mocap: Any = None  # (nmocap, 7), or None for the model's


def place(model: mujoco.MjModel, data: mujoco.MjData, placement: Placement) -> Poses:
    """Puts `data` there, on the host."""
    mocap = model_mocap(model) if placement.mocap is None else placement.mocap
    data.qpos[:], data.mocap_pos[:], data.mocap_quat[:] = placement.qpos, mocap[:, :3], mocap[:, 3:]
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
        stage(model, data)
    fields: Any = {name: np.array(getattr(data, name), np.float32) for name in pose_shapes(model)}
    return Poses(**fields)
