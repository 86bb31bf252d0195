"""`mjx.kinematics`, as one pass down a tree of frames."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.quaternions import multiply, rotate, to_matrix
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.loops import Loops
from jaxenv.physics.mjx.tree import BALL, FREE, HINGE, SLIDE, summed

Transforms = tuple[jax.Array, jax.Array]
"""Positions (n, 3) and unit quaternions (n, 4)."""


class Kinematics:
    """Works on a tree of frames: one for each body's offset, then one for each joint."""

    def __init__(self, model: mujoco.MjModel, loops: Loops) -> None:
        self._model, self._loops = model, loops
        joints = model.nbody + np.arange(model.njnt)
        last_joint = model.nbody + model.body_jntadr + model.body_jntnum - 1
        self._body_frames = np.where(model.body_jntnum > 0, last_joint, np.arange(model.nbody))
        is_first = model.body_jntadr[model.jnt_bodyid] == np.arange(model.njnt)
        self._before_joints = np.where(is_first, model.jnt_bodyid, joints - 1)
        self._before_joints[model.jnt_type == FREE] = 0
        self._parents = np.append(self._body_frames[model.body_parentid], self._before_joints)

    def __call__(self, data: mjx.Data, body_ipos: jax.Array) -> mjx.Data:
        """`body_ipos` (nbody, 3) is the one input that can differ from episode to episode."""
        model, qpos = self._model, self._normalized(data.qpos)
        moved = self._joint_frames(qpos)
        placed = jnp.asarray(model.body_pos), jnp.asarray(model.body_quat)
        if model.nmocap:
            mocap = np.flatnonzero(model.body_mocapid >= 0)
            poses = data.mocap_pos, _unit(data.mocap_quat)
            placed = jax.tree.map(lambda x, y: x.at[mocap].set(y), placed, poses)
        local = jnp.vstack([placed[0], moved[0]]), jnp.vstack([placed[1], moved[1]])
        world = self._loops.down_tree(_joined, local, self._parents)
        bodies, (origin, turn) = _rows(world, self._body_frames), _rows(world, self._before_joints)
        anchors = jnp.where(model.jnt_type[:, None] == FREE, moved[0], model.jnt_pos)
        fields = {
            "xanchor": origin + rotate(anchors, turn),
            "xaxis": rotate(model.jnt_axis, turn),
            "xpos": bodies[0],
            "xquat": bodies[1],
            "xmat": to_matrix(bodies[1]),
        }
        for prefix, owners, offsets in (
            ("xi", np.arange(model.nbody), (body_ipos, model.body_iquat)),
            ("geom_x", model.geom_bodyid, (model.geom_pos, model.geom_quat)),
            ("site_x", model.site_bodyid, (model.site_pos, model.site_quat)),
        ):
            axes, turned = fields["xmat"][owners], to_matrix(jnp.asarray(offsets[1]))
            fields[f"{prefix}pos"] = bodies[0][owners] + summed(axes * offsets[0][:, None])
            fields[f"{prefix}mat"] = summed(axes[:, :, None] * turned.swapaxes(1, 2)[:, None])
        return data.replace(qpos=qpos, **fields)

    def _normalized(self, qpos: jax.Array) -> jax.Array:
        slots = self._quat_slots()[self._model.jnt_type <= BALL]
        return qpos.at[slots].set(_unit(qpos[slots]))

    def _quat_slots(self) -> np.ndarray:
        """(njnt, 4), of use only for free and ball joints."""
        first = self._model.jnt_qposadr + 3 * (self._model.jnt_type == FREE)
        return np.minimum(first[:, None] + np.arange(4), self._model.nq - 1)

    def _joint_frames(self, qpos: jax.Array) -> Transforms:
        model, kind = self._model, self._model.jnt_type[:, None]
        shift = (qpos - model.qpos0)[model.jnt_qposadr, None]
        half = jnp.where(kind == HINGE, shift / 2, 0)
        about_axis = jnp.hstack([jnp.cos(half), jnp.sin(half) * model.jnt_axis])
        quat = jnp.where(kind <= BALL, qpos[self._quat_slots()], about_axis)
        pos = jnp.where(
            kind == SLIDE, shift * model.jnt_axis, model.jnt_pos - rotate(model.jnt_pos, quat)
        )
        places = np.minimum(model.jnt_qposadr[:, None] + np.arange(3), model.nq - 1)
        return jnp.where(kind == FREE, qpos[places], pos), quat


def _unit(quats: jax.Array) -> jax.Array:
    quats = jnp.where(quats.any(axis=1, keepdims=True), quats, np.eye(4)[0])
    return quats / jnp.sqrt(summed(quats**2))[:, None]


def _rows(frames: Transforms, index: jax.Array | np.ndarray) -> Transforms:
    return frames[0][index], frames[1][index]


@jax.jit
def _joined(outer: Transforms, inner: Transforms) -> Transforms:
    return outer[0] + rotate(inner[0], outer[1]), multiply(outer[1], inner[1])
