"""The model constants that derive from masses: `mj_setConst`, which MJX lacks."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import ModelParams
from jaxenv.physics.mjx.forces import with_rotors
from jaxenv.physics.mjx.geometry import TINY
from jaxenv.physics.mjx.loops import Loops
from jaxenv.physics.mjx.tree import KinematicTree, dof_triples, spatial_inertias, subtrees, summed

INERTIAL_PARAMS = frozenset(
    {"body_mass", "body_inertia", "body_ipos", "dof_armature", "actuator_gear"}
)
_ONLY_SLIDES = 2  # MuJoCo's body_simple code for a lone body on axis-aligned slide joints
_NEXT, _LAST = (1, 2, 0), (2, 0, 1)  # the axes in a cross product


class MassConstants:
    """Subtree masses and inverse weights as a function of per-episode model values.

    They are defined at the reference pose, whose kinematics no such value changes. So the
    Jacobians are computed once, on the host, and a call costs one small factorisation.
    """

    def __init__(self, model: mujoco.MjModel, loops: Loops) -> None:
        self._model, self._loops, self._tree = model, loops, KinematicTree(model)
        self._data = data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        self._linear, self._angular = np.zeros((2, model.nbody, 3, model.nv))
        for body in range(1, model.nbody):
            mujoco.mj_jacBody(model, data, self._linear[body], self._angular[body], body)
        self._tendons = np.zeros((model.ntendon, model.nv))
        for dof in range(model.nv if model.ntendon else 0):
            data.qvel[:] = np.arange(model.nv) == dof
            mujoco.mj_fwdVelocity(model, data)
            self._tendons[:, dof] = data.ten_velocity

        self._moments = None  # (nu, nv, 6) for each entry of an actuator's gear
        if mujoco.mjtGain.mjGAIN_MUSCLE.value in model.actuator_gaintype:
            self._moments = np.stack([_moments(model, gear) for gear in np.eye(6)], axis=-1)

        # The three axes of a ball joint, or of either half of a free joint, share one weight.
        group = dof_triples(model)
        same_group = group[:, None] == group
        self._dof_average = same_group / same_group.sum(axis=1, keepdims=True)

    def __call__(self, params: ModelParams) -> dict[str, jax.Array]:
        model, data = self._model, self._data
        mass, inertia, centre, gears = (
            jnp.asarray(params.get(field, getattr(model, field)))
            for field in ("body_mass", "body_inertia", "body_ipos", "actuator_gear")
        )
        armature, pulleys = (with_rotors(model, params, x, "armature") for x in ("dof", "tendon"))
        lever = summed(data.xmat.reshape(-1, 3, 3) * centre[:, None])
        offset = data.xpos - data.subtree_com[model.body_rootid] + lever
        cinert = spatial_inertias(mass, inertia, jnp.asarray(data.ximat.reshape(-1, 3, 3)), offset)
        matrix = self._tree.mass_matrix(cinert, jnp.asarray(data.cdof), armature)
        matrix += self._tree.tendon_inertia(self._tendons, pulleys)

        lever = lever[:, :, None]
        swing = (
            self._angular[:, _NEXT] * lever[:, _LAST] - self._angular[:, _LAST] * lever[:, _NEXT]
        )
        parts = (self._linear + swing, self._angular, self._tendons, np.eye(model.nv))
        # The barrier keeps a CPU from computing the rows again within each product.
        rows = jax.lax.optimization_barrier(jnp.vstack([x.reshape(-1, model.nv) for x in parts]))
        weights = self._loops.inverse_forms(matrix, rows)
        bodies, tendons, dofs = jnp.split(weights, [6 * model.nbody, len(rows) - model.nv])
        moving, turning = summed(bodies.reshape(2, -1, 3)) / 3

        slides = model.body_simple == _ONLY_SLIDES
        moving = jnp.where(slides, 1 / jnp.where(slides, mass, 1), moving)
        dofs = jnp.matmul(self._dof_average, dofs)
        totals, rare = jnp.matmul(subtrees(model), mass), {}
        if self._moments is not None:  # a muscle's strength can be given as an acceleration
            moments = summed(self._moments * gears[:, None])
            reach = jax.vmap(self._loops.solve, (None, 0))(matrix, moments)
            rare["actuator_acc0"] = jnp.linalg.norm(reach, axis=1)
        if mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM.value in model.cam_mode:
            below, bodies = subtrees(model)[model.cam_bodyid] * mass, model.cam_bodyid
            centres = below @ (data.xpos + lever[..., 0]) / jnp.maximum(totals[bodies, None], TINY)
            rare["cam_poscom0"] = data.cam_xpos - centres
        return rare | {
            "body_subtreemass": totals,
            "body_invweight0": jnp.stack([moving, turning], axis=-1),
            "dof_invweight0": jnp.where(slides[model.dof_bodyid], moving[model.dof_bodyid], dofs),
            "tendon_invweight0": tendons,
        }


def _moments(model: mujoco.MjModel, gear: np.ndarray) -> np.ndarray:
    """(nu, nv) at the reference pose, if every actuator had that gear."""
    model = copy.copy(model)
    model.actuator_gear[:], data = gear, mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    dense, places = np.zeros((model.nu, model.nv)), (data.moment_rownnz, data.moment_rowadr)
    mujoco.mju_sparse2dense(dense, data.actuator_moment, *places, data.moment_colind)
    return dense
