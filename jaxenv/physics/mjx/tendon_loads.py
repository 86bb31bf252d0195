"""What spatial tendons exert on the bodies that they pass, which force sensors register."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.compat import mjx, tendon_dot
from jaxenv.physics.mjx.geometry import dot

_LOAD_CELLS = (mujoco.mjtSensor.mjSENS_FORCE.value, mujoco.mjtSensor.mjSENS_TORQUE.value)


def are_felt(model: mujoco.MjModel) -> bool:
    has_spatial = mujoco.mjtTendon.mjTENDON_SPATIAL.value in model.tendon_type
    return has_spatial and bool(np.isin(model.sensor_type, _LOAD_CELLS).any())


def tendon_loads(model: mjx.Model, data: mjx.Data, smooth: jax.Array) -> jax.Array:
    """(nbody, 6) as applied forces. `smooth` (ntendon,) is of springs, dampers and actuators."""
    inner = data._impl

    def constrained(jacobian: jax.Array) -> jax.Array:
        """Each row is a sum of the tendons' Jacobians, so its slopes are their shares."""
        rows = mjx.make_constraint(model, data.tree_replace({"_impl.ten_J": jacobian}))._impl.efc_J
        return inner.efc_force @ rows[:, 0]

    def work(shifts: jax.Array, turns: jax.Array) -> jax.Array:
        """As each body alone moves a little."""

        def moved(places: jax.Array, bodies: np.ndarray) -> jax.Array:
            return places + shifts[bodies] + jnp.cross(turns[bodies], places - data.xipos[bodies])

        swing = jnp.cross(turns[model.geom_bodyid, :, None], data.geom_xmat, axis=1)
        there = data.replace(
            site_xpos=moved(data.site_xpos, model.site_bodyid),
            geom_xpos=moved(data.geom_xpos, model.geom_bodyid),
            geom_xmat=data.geom_xmat + swing,
        )
        return dot(forces, mjx.tendon(model, there).ten_length)

    speeding = inner.ten_J @ data.qacc + tendon_dot(model, data) @ data.qvel
    forces = smooth + jax.grad(constrained)(inner.ten_J)[:, 0] - model.tendon_armature * speeding
    return jnp.hstack(jax.grad(work, (0, 1))(*jnp.zeros((2, model.nbody, 3))))
