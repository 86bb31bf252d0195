"""The term that MJX leaves out of connects and welds: the change of their Jacobian with time."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.compat import mjx, mjx_math
from jaxenv.physics.mjx.tree import subtrees

_CONNECT, _WELD = mujoco.mjtEq.mjEQ_CONNECT.value, mujoco.mjtEq.mjEQ_WELD.value


def with_drift(nominal: mujoco.MjModel, data: mjx.Data) -> mjx.Data:
    """Takes off their reference accelerations what the velocities alone would give them."""
    ids = [i for kind in (_CONNECT, _WELD) for i in np.flatnonzero(nominal.eq_type == kind)]
    if not ids or not data._impl.ne:
        return data
    cacc = subtrees(nominal)[nominal.dof_bodyid].T @ (data.cdof_dot * data.qvel[:, None])
    drifts = []
    for i in ids:  # in the order of MJX's rows
        bodies, anchors, turns = _ends(nominal, int(i))
        places = data.xpos[bodies] + (data.xmat[bodies] * anchors[:, None]).sum(axis=-1)
        levers = places - data.subtree_com[nominal.body_rootid[bodies]]
        (spins, speeds), (spin_ups, speed_ups) = (
            jnp.split(x[bodies], 2, 1) for x in (data.cvel, cacc)
        )
        linear = (
            speed_ups
            + jnp.cross(spin_ups, levers)
            + jnp.cross(spins, speeds + jnp.cross(spins, levers))
        )
        rows = linear[0] - linear[1]
        if nominal.eq_type[i] == _WELD:
            quats = jax.vmap(mjx_math.quat_mul)(data.xquat[bodies], turns)
            rates = jax.vmap(mjx_math.quat_mul)(jnp.pad(spins, ((0, 0), (1, 0))) / 2, quats)
            _, angular = jax.jvp(_twist_rate, (quats, spins), (rates, spin_ups))
            rows = jnp.append(rows, nominal.eq_data[i, 10] * angular)
        drifts.append(rows * nominal.eq_active0[i])
    drift = jnp.concatenate(drifts)
    return data.tree_replace({"_impl.efc_aref": data._impl.efc_aref.at[: len(drift)].add(-drift)})


def _ends(model: mujoco.MjModel, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its two bodies, and on each the place (2, 3) and the orientation (2, 4) that are joined."""
    ends, values = np.array([model.eq_obj1id[i], model.eq_obj2id[i]]), model.eq_data[i]
    if model.eq_objtype[i] == mujoco.mjtObj.mjOBJ_SITE:
        return model.site_bodyid[ends], model.site_pos[ends], model.site_quat[ends]
    anchors = values[:6].reshape(2, 3)[:: -1 if model.eq_type[i] == _WELD else 1]
    return ends, anchors.copy(), np.array([values[6:10], [1, 0, 0, 0]])


def _twist_rate(quats: jax.Array, spins: jax.Array) -> jax.Array:
    turned = mjx_math.quat_mul_axis(mjx_math.quat_inv(quats[1]), spins[0] - spins[1])
    return mjx_math.quat_mul(turned, quats[0])[1:] / 2
