"""The model constants that derive from masses: `mj_setConst`, which MJX lacks."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import ModelParams

INERTIAL_PARAMS = frozenset({"body_mass", "body_inertia", "body_ipos", "dof_armature"})
_ONLY_SLIDES = 2  # MuJoCo's body_simple code for a lone body on axis-aligned slide joints


class MassConstants:
    """Subtree masses and inverse weights as a function of per-episode model values.

    They are defined at the reference pose, whose kinematics no such value changes. So the
    Jacobians are computed once, on the host, and a call costs one small matrix inverse.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        self._linear, self._angular = np.zeros((2, model.nbody, 3, model.nv))
        self._subtree = np.eye(model.nbody)
        for body in reversed(range(1, model.nbody)):
            mujoco.mj_jacBody(model, data, self._linear[body], self._angular[body], body)
            self._subtree[model.body_parentid[body]] += self._subtree[body]
        self._body_frames = data.xmat.reshape(-1, 3, 3).copy()
        self._principal = data.ximat.reshape(-1, 3, 3).transpose(0, 2, 1) @ self._angular
        self._tendons = np.zeros((model.ntendon, model.nv))
        for dof in range(model.nv if model.ntendon else 0):
            data.qvel[:] = np.arange(model.nv) == dof
            mujoco.mj_fwdVelocity(model, data)
            self._tendons[:, dof] = data.ten_velocity

        # The three axes of a ball joint, or of either half of a free joint, share one weight.
        is_ball_or_free = model.jnt_type[model.dof_jntid] <= mujoco.mjtJoint.mjJNT_BALL.value
        first = model.jnt_dofadr[model.dof_jntid]
        group = first + is_ball_or_free * ((np.arange(model.nv) - first) // 3)
        same_group = group[:, None] == group
        self._dof_average = same_group / same_group.sum(axis=1, keepdims=True)

    def __call__(self, params: ModelParams) -> dict[str, jax.Array]:
        model = self._model
        mass, inertia, centre, armature = (
            jnp.asarray(params.get(field, getattr(model, field)))
            for field in ("body_mass", "body_inertia", "body_ipos", "dof_armature")
        )
        lever = jnp.einsum("bij,bj->bi", self._body_frames, centre)
        linear = self._linear + jnp.cross(self._angular, lever[:, :, None], axis=1)
        matrix = (
            jnp.einsum("b,bij->ij", mass, jnp.einsum("bai,baj->bij", linear, linear))
            + jnp.einsum("ba,bai,baj->ij", inertia, self._principal, self._principal)
            + jnp.diag(armature)
            + self._tendons.T @ (model.tendon_armature[:, None] * self._tendons)
        )
        inverse = _inverse(matrix)

        def inverse_weight(jacobian: jax.Array | np.ndarray) -> jax.Array:
            return (jnp.matmul(jacobian, inverse) * jacobian).sum(axis=-1)

        slides = model.body_simple == _ONLY_SLIDES
        moving = jnp.where(slides, 1 / jnp.where(slides, mass, 1), inverse_weight(linear).mean(-1))
        turning = inverse_weight(self._angular).mean(-1)
        dofs = jnp.matmul(self._dof_average, jnp.diag(inverse))
        return {
            "body_subtreemass": jnp.matmul(self._subtree, mass),
            "body_invweight0": jnp.stack([moving, turning], axis=-1),
            "dof_invweight0": jnp.where(slides[model.dof_bodyid], moving[model.dof_bodyid], dofs),
            "tendon_invweight0": inverse_weight(self._tendons),
        }


def _inverse(matrix: jax.Array) -> jax.Array:
    """Gauss-Jordan for a positive definite matrix. LAPACK, beside MJX's own, could deadlock."""

    def eliminate(pivot: jax.Array, both: jax.Array) -> jax.Array:
        row = both[pivot] / both[pivot, pivot]
        is_pivot = jnp.arange(len(both))[:, None] == pivot
        return jnp.where(is_pivot, row, both - both[:, pivot, None] * row)

    both = jnp.hstack([matrix, jnp.eye(len(matrix))])
    return jax.lax.fori_loop(0, len(matrix), eliminate, both)[:, len(matrix) :]
