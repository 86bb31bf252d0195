"""The model constants that derive from masses: `mj_setConst`, which MJX lacks."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import ModelParams
from jaxenv.physics.linear import solve_definite
from jaxenv.physics.mjx_tree import dof_triples, subtrees, summed

INERTIAL_PARAMS = frozenset({"body_mass", "body_inertia", "body_ipos", "dof_armature"})
_ONLY_SLIDES = 2  # MuJoCo's body_simple code for a lone body on axis-aligned slide joints
_NEXT, _LAST = (1, 2, 0), (2, 0, 1)  # the axes in a cross product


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
        self._subtree = subtrees(model)
        for body in range(1, model.nbody):
            mujoco.mj_jacBody(model, data, self._linear[body], self._angular[body], body)
        self._body_frames = data.xmat.reshape(-1, 3, 3).copy()
        self._principal = data.ximat.reshape(-1, 3, 3).transpose(0, 2, 1) @ self._angular
        self._tendons = np.zeros((model.ntendon, model.nv))
        for dof in range(model.nv if model.ntendon else 0):
            data.qvel[:] = np.arange(model.nv) == dof
            mujoco.mj_fwdVelocity(model, data)
            self._tendons[:, dof] = data.ten_velocity

        # The three axes of a ball joint, or of either half of a free joint, share one weight.
        group = dof_triples(model)
        same_group = group[:, None] == group
        self._dof_average = same_group / same_group.sum(axis=1, keepdims=True)

    def __call__(self, params: ModelParams) -> dict[str, jax.Array]:
        model = self._model
        mass, inertia, centre, armature = (
            jnp.asarray(params.get(field, getattr(model, field)))
            for field in ("body_mass", "body_inertia", "body_ipos", "dof_armature")
        )
        lever = summed(self._body_frames * centre[:, None])[:, :, None]
        swing = (
            self._angular[:, _NEXT] * lever[:, _LAST] - self._angular[:, _LAST] * lever[:, _NEXT]
        )
        parts = (self._linear + swing, self._principal, self._tendons)
        # The barrier keeps a CPU from computing the rows again within each product.
        rows = jax.lax.optimization_barrier(jnp.vstack([x.reshape(-1, model.nv) for x in parts]))
        masses = jnp.hstack([jnp.repeat(mass, 3), inertia.ravel(), model.tendon_armature])
        matrix = (rows.T * masses) @ rows + armature * np.eye(model.nv)
        inverse = solve_definite(matrix, jnp.eye(model.nv))
        bodies, tendons = jnp.split(((rows @ inverse) * rows).sum(axis=1), [6 * model.nbody])
        moving, turning = summed(bodies.reshape(2, -1, 3)) / 3

        slides = model.body_simple == _ONLY_SLIDES
        moving = jnp.where(slides, 1 / jnp.where(slides, mass, 1), moving)
        dofs = jnp.matmul(self._dof_average, jnp.diag(inverse))
        return {
            "body_subtreemass": jnp.matmul(self._subtree, mass),
            "body_invweight0": jnp.stack([moving, turning], axis=-1),
            "dof_invweight0": jnp.where(slides[model.dof_bodyid], moving[model.dof_bodyid], dofs),
            "tendon_invweight0": tendons,
        }
