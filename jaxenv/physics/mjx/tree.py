"""MJX's passes over the tree of bodies, as products with constant matrices of who carries whom.

MJX unrolls each pass level by level, into hundreds of small kernels that are slow to compile.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.compat import mjx, mjx_math

FREE, BALL, SLIDE, HINGE = range(4)  # MuJoCo's joint types
_UPPER = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)  # the order of `cinert`


def subtrees(model: mujoco.MjModel) -> np.ndarray:
    """(nbody, nbody) 1 where the second body is the first or hangs from it."""
    matrix = np.eye(model.nbody)
    for body in reversed(range(1, model.nbody)):
        matrix[model.body_parentid[body]] += matrix[body]
    return matrix


def are_in_line(model: mujoco.MjModel) -> np.ndarray:
    """(nv, nv) whether one of two dofs carries the other."""
    is_above = subtrees(model)[np.ix_(model.dof_bodyid, model.dof_bodyid)] > 0
    return is_above | is_above.T


def dof_triples(model: mujoco.MjModel) -> np.ndarray:
    """(nv,) the first of a dof's three, in a ball or half a free joint, and else itself."""
    first = model.jnt_dofadr[model.dof_jntid]
    return first + (np.arange(model.nv) - first) // 3 * 3


def turning(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Where the quaternions (n, 4) lie in qpos, and their rates (n, 3) in qvel."""
    joints = np.flatnonzero(model.jnt_type <= BALL)
    skipped = 3 * (model.jnt_type[joints, None] == FREE)
    return (
        model.jnt_qposadr[joints, None] + skipped + np.arange(4),
        model.jnt_dofadr[joints, None] + skipped + np.arange(3),
    )


def mass_pattern(model: mujoco.MjModel) -> np.ndarray:
    """(nv, nv) the entries of the mass matrix that MuJoCo keeps."""
    flags = np.zeros((model.nv, model.nv), bool)
    flags[np.repeat(np.arange(model.nv), model.M_rownnz), model.M_colind] = True
    return flags | flags.T


class KinematicTree:
    """The methods do what MJX's functions of the same names do."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._subtrees, self._pattern = subtrees(model), mass_pattern(model)
        self._moved = self._subtrees[model.dof_bodyid]  # (nv, nbody)
        dofs, triples = np.arange(model.nv), dof_triples(model)
        is_above = self._moved[:, model.dof_bodyid].T > 0
        self._is_carried = is_above & (dofs[:, None] >= dofs)  # the first dof, by the second
        self._before = (is_above & (triples[:, None] > triples)).astype(float)
        kinds, place = model.jnt_type[model.dof_jntid], dofs - model.jnt_dofadr[model.dof_jntid]
        self._is_shift = (kinds == SLIDE) | ((kinds == FREE) & (place < 3))
        self._before[(kinds == FREE) & (place < 3)] = 0
        # Where each dof's axis lies among the world's axes, the bodies' and the joints'.
        frames = np.where(self._is_shift, 0, model.dof_bodyid)
        self._axes = np.where(
            kinds <= BALL, 3 * frames + place % 3, 3 * model.nbody + model.dof_jntid
        )

    def com_pos(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        mass = model.body_mass[:, None]
        total = _below(self._subtrees, mass)
        centres = _below(self._subtrees, mass * data.xipos) / jnp.maximum(total, mujoco.mjMINVAL)
        centres = jnp.where(total < mujoco.mjMINVAL, data.xipos, centres)
        origins = centres[model.body_rootid]
        cinert = spatial_inertias(
            model.body_mass, model.body_inertia, data.ximat, data.xipos - origins
        )

        axes = jnp.vstack([data.xmat.swapaxes(1, 2).reshape(-1, 3), data.xaxis])[self._axes]
        swing = jnp.cross(axes, origins[model.dof_bodyid] - data.xanchor[model.dof_jntid])
        is_shift = self._is_shift[:, None]
        cdof = jnp.hstack([jnp.where(is_shift, 0, axes), jnp.where(is_shift, axes, swing)])
        return data.tree_replace({"subtree_com": centres, "cdof": cdof, "_impl.cinert": cinert})

    def crb(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        mass = self.mass_matrix(data._impl.cinert, data.cdof, model.dof_armature)
        if model.ntendon:
            mass += self.tendon_inertia(data._impl.ten_J, model.tendon_armature)
        return data.tree_replace({"_impl.M": mass})

    def tendon_inertia(self, jacobian: Any, armature: Any) -> jax.Array:
        """(nv, nv) what tendons add to the mass matrix."""
        return jnp.where(self._pattern, (jacobian.T * armature) @ jacobian, 0)

    def mass_matrix(self, cinert: jax.Array, cdof: jax.Array, armature: jax.Array) -> jax.Array:
        products = _momenta(_below(self._moved, cinert), cdof) @ cdof.T
        mass = jnp.where(self._is_carried, products, jnp.where(self._is_carried.T, products.T, 0))
        return mass + armature * np.eye(len(cdof))

    def com_vel(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        motions = data.cdof * data.qvel[:, None]
        cdof_dot = jax.vmap(mjx_math.motion_cross)(self._before @ motions, data.cdof)
        speeds = data._impl.actuator_moment @ data.qvel
        is_idle = model.opt.disableflags & mjx.DisableBit.ACTUATION
        return data.tree_replace(
            {
                "cvel": self._moved.T @ motions,
                "cdof_dot": cdof_dot,
                "_impl.actuator_velocity": jnp.zeros_like(speeds) if is_idle else speeds,
                "_impl.ten_velocity": data._impl.ten_J @ data.qvel,
            }
        )

    def rne(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        cinert, cacc = data._impl.cinert, self._moved.T @ (data.cdof_dot * data.qvel[:, None])
        if not model.opt.disableflags & mjx.DisableBit.GRAVITY:
            cacc -= jnp.pad(model.opt.gravity, (3, 0))
        turning = jax.vmap(mjx_math.motion_cross_force)(data.cvel, _momenta(cinert, data.cvel))
        forces = _below(self._moved, _momenta(cinert, cacc) + turning)
        return data.replace(qfrc_bias=summed(data.cdof * forces))

    def xfrc_accumulate(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        force, torque = jnp.split(data.xfrc_applied, 2, axis=1)
        torque += jnp.cross(data.xipos - data.subtree_com[model.body_rootid], force)
        return summed(data.cdof * _below(self._moved, jnp.hstack([torque, force])))


@jax.jit
def spatial_inertias(
    mass: jax.Array, inertia: jax.Array, axes: jax.Array, lever: jax.Array
) -> jax.Array:
    """MuJoCo's `cinert` (n, 10), from principal inertias and axes, and the centres' offsets."""
    (i, j), moment = np.array(_UPPER), mass[:, None] * lever
    turned = summed((axes * inertia[:, None])[:, i] * axes[:, j])
    squares = moment * lever
    shifted = jnp.hstack(
        [squares[:, (1, 0, 0)] + squares[:, (2, 2, 1)], -moment[:, i[3:]] * lever[:, j[3:]]]
    )
    return jnp.hstack([turned + shifted, moment, mass[:, None]])


def _below(matrix: np.ndarray, values: jax.Array) -> jax.Array:
    """`matrix @ values`, from the last body up, so that a subtree's sum begins with its child's."""
    return matrix[:, ::-1] @ values[::-1]


@jax.jit
def _momenta(cinert: jax.Array, motions: jax.Array) -> jax.Array:
    """(n, 6), from inertias (n, 10) and motions (n, 6)."""
    turn, shift, moment = motions[:, :3], motions[:, 3:], cinert[:, 6:9]
    rotational = cinert[:, np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])]
    angular = summed(rotational * turn[:, None]) + jnp.cross(moment, shift)
    return jnp.hstack([angular, cinert[:, 9:] * shift - jnp.cross(moment, turn)])


def summed(array: jax.Array) -> jax.Array:
    """Along a short last axis. Unlike a reduction, additions fuse with their neighbours."""
    return sum((array[..., i] for i in range(1, array.shape[-1])), array[..., 0])
