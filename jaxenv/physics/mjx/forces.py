"""The forces of springs, dampers and actuators, and how they change with velocity.

MJX computes linear springs and dampers. A polynomial one is given to it as the linear one that has
the same force in this state.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import ModelParams
from jaxenv.physics.mjx.compat import mjx, mjx_math, next_activation, tendon_force
from jaxenv.physics.mjx.tree import BALL, are_in_line, dof_triples, subtrees, turning

_OFF, _TRN = mjx.DisableBit, mujoco.mjtTrn
_ROUNDING = 1e-5  # within it, a tendon's scaled forces sum to its limit


def _drives(model: mujoco.MjModel, part: str) -> np.ndarray:
    """(nv or ntendon, nu) whether an actuator acts on each "dof" or each "tendon" itself."""
    kinds = (
        [_TRN.mjTRN_TENDON] if part == "tendon" else [_TRN.mjTRN_JOINT, _TRN.mjTRN_JOINTINPARENT]
    )
    ids = np.arange(model.ntendon) if part == "tendon" else model.dof_jntid
    is_of_kind = np.isin(model.actuator_trntype, [x.value for x in kinds])
    return is_of_kind & (model.actuator_trnid[:, 0] == ids[:, None])


def with_rotors(model: mujoco.MjModel, params: ModelParams, part: str, field: str) -> Any:
    """The "armature", "damping" or "dampingpoly" of a "dof" or "tendon", with its actuators'."""
    own = params.get(f"{part}_{field}", getattr(model, f"{part}_{field}"))
    if not (theirs := getattr(model, f"actuator_{field}")).any():
        return own
    gears = params.get("actuator_gear", model.actuator_gear)[:, 0]
    return own + (_drives(model, part) * gears**2) @ theirs


def _higher_terms(terms: Any, x: jax.Array) -> jax.Array:
    return (terms[:, 0] + terms[:, 1] * x) * x


def _slope(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Of a function whose results each depend on their own entry."""
    return jax.jvp(function, [x], [jnp.ones_like(x)])[1]


class Forces:
    def __init__(self, nominal: mujoco.MjModel) -> None:
        self._nominal, self._flags = nominal, nominal.opt.disableflags
        groups = nominal.actuator_group
        is_off = nominal.opt.disableactuator >> np.clip(groups, 0, 30) & 1 > 0
        self._is_off = is_off & (groups >= 0) & (groups <= 30)
        self._owners = np.repeat(np.arange(nominal.nu), nominal.actuator_actnum)

    def passive(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        nominal = self._nominal
        data = mjx.passive(self._linear(model, data), data)
        if self._flags & _OFF.SPRING or not nominal.jnt_stiffnesspoly.any():
            return data
        (quats, turns), rest = turning(nominal), nominal.qpos_spring
        places, shifts = (
            np.setdiff1d(range(nominal.nq), quats),
            np.setdiff1d(range(nominal.nv), turns),
        )
        turned = jax.vmap(mjx_math.quat_sub)(data.qpos[quats], rest[quats])
        stretch = jnp.append((data.qpos - rest)[places], turned)[np.append(shifts, turns).argsort()]
        squares = (dof_triples(nominal)[:, None] == dof_triples(nominal)) @ stretch**2
        is_triple = nominal.jnt_type[nominal.dof_jntid] <= BALL
        length = jnp.where(is_triple, jnp.sqrt(squares + mujoco.mjMINVAL**2), stretch)
        force = stretch * _higher_terms(nominal.jnt_stiffnesspoly[nominal.dof_jntid], length)
        return data.replace(qfrc_passive=data.qfrc_passive - force)

    def actuation(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        nominal, is_off = self._nominal, self._is_off
        if is_off.any():
            model = model.replace(
                actuator_gaintype=np.where(is_off, mjx.GainType.FIXED, nominal.actuator_gaintype),
                actuator_biastype=np.where(is_off, mjx.BiasType.NONE, nominal.actuator_biastype),
                actuator_gainprm=jnp.where(is_off[:, None], 0, model.actuator_gainprm),
            )
        found = mjx.fwd_actuation(model, data)
        if not nominal.nu and not self._flags & _OFF.ACTUATION:  # MJX then skips actuatorgravcomp
            joints = nominal.dof_jntid
            force = data.qfrc_gravcomp * nominal.jnt_actgravcomp[joints]
            limited = jnp.clip(force, *nominal.jnt_actfrcrange[joints].T)
            return found.replace(
                qfrc_actuator=jnp.where(nominal.jnt_actfrclimited[joints], limited, force)
            )
        act_dot = jnp.where(is_off[self._owners], 0, found.act_dot)
        if (is_early := nominal.actuator_actearly[self._owners]).any():
            act = jnp.where(is_early, next_activation(model, data, act_dot), data.act)
            found = mjx.fwd_actuation(model, data.replace(act=act))
        return found.replace(act=data.act, act_dot=act_dot)

    def along_tendons(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        """(ntendon,) of springs, dampers and actuators."""
        driven = _drives(self._nominal, "tendon") * model.actuator_gear[:, 0] @ data.actuator_force
        return tendon_force(self._linear(model, data), data) + driven

    def with_tendon_sensors(self, data: mjx.Data, values: jax.Array) -> jax.Array:
        """`values` (nsensordata,) with tendons' actuator forces, which MJX counts once a sensor."""
        nominal = self._nominal
        ids = np.flatnonzero(nominal.sensor_type == mujoco.mjtSensor.mjSENS_TENDONACTFRC)
        if not ids.size or self._flags & _OFF.SENSOR:
            return values
        forces = _drives(nominal, "tendon")[nominal.sensor_objid[ids]] * 1.0 @ data.actuator_force
        cutoff = np.where(nominal.sensor_cutoff[ids] > 0, nominal.sensor_cutoff[ids], np.inf)
        return values.at[nominal.sensor_adr[ids]].set(jnp.clip(forces, -cutoff, cutoff))

    def dof_damping(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        """(nv,) by how much each damper's force falls as its velocity rises."""
        if self._flags & _OFF.DAMPER:
            return jnp.zeros_like(data.qvel)
        return _slope(lambda x: x * self._damping(model, "dof", x), data.qvel)

    def damping(self, model: mjx.Model, data: mjx.Data, moving: Callable[..., Any]) -> jax.Array:
        """(nv, nv) the same for all forces. `moving(model, data)` derives the velocities."""
        nominal, inner = self._nominal, data._impl
        matrix = self.dof_damping(model, data) * np.eye(nominal.nv)
        if nominal.ntendon:

            def pull(speeds: jax.Array) -> jax.Array:
                moved = data.tree_replace({"_impl.ten_velocity": speeds})
                return tendon_force(self._linear(model, moved), moved)

            slopes = _slope(pull, inner.ten_velocity) * self._is_one_chain(_tendon_dofs(nominal))
            matrix -= (inner.ten_J.T * slopes) @ inner.ten_J
        if nominal.nu and not self._flags & _OFF.ACTUATION:
            unlimited = model.replace(  # a limit decides whether a slope counts, not its size
                actuator_forcelimited=np.zeros_like(nominal.actuator_forcelimited),
                tendon_actfrclimited=np.zeros_like(nominal.tendon_actfrclimited),
            )

            def push(speeds: jax.Array) -> jax.Array:
                moved = data.tree_replace({"_impl.actuator_velocity": speeds})
                return self.actuation(unlimited, moved).actuator_force

            counts = ~self._is_saturated(data) & self._is_one_chain(_actuator_dofs(nominal))
            slopes = jnp.where(counts, _slope(push, inner.actuator_velocity), 0)
            matrix -= (inner.actuator_moment.T * slopes) @ inner.actuator_moment
        if nominal.opt.density > 0 or nominal.opt.viscosity > 0:
            dry = model.replace(
                dof_damping=jnp.zeros(nominal.nv), tendon_damping=jnp.zeros(nominal.ntendon)
            )
            matrix -= jax.jacfwd(
                lambda x: mjx.passive(dry, moving(dry, data.replace(qvel=x))).qfrc_passive
            )(data.qvel)
        return matrix

    def _damping(self, model: mjx.Model, part: str, speeds: jax.Array) -> jax.Array:
        nominal, linear = self._nominal, getattr(model, f"{part}_damping")
        if not (
            getattr(nominal, f"{part}_dampingpoly").any() or nominal.actuator_dampingpoly.any()
        ):
            return linear
        terms = with_rotors(nominal, {"actuator_gear": model.actuator_gear}, part, "dampingpoly")
        return linear + _higher_terms(terms, jnp.abs(speeds))

    def _linear(self, model: mjx.Model, data: mjx.Data) -> mjx.Model:
        nominal, stiffness = self._nominal, model.tendon_stiffness
        if nominal.tendon_stiffnesspoly.any():
            stretch = data.ten_length - jnp.clip(data.ten_length, *nominal.tendon_lengthspring.T)
            stiffness += _higher_terms(nominal.tendon_stiffnesspoly, stretch)
        return model.replace(
            dof_damping=self._damping(model, "dof", data.qvel),
            tendon_damping=self._damping(model, "tendon", data._impl.ten_velocity),
            tendon_stiffness=stiffness,
        )

    def _is_saturated(self, data: mjx.Data) -> jax.Array:
        """(nu,) whether it is at its own limit of force, or at its joint's or its tendon's."""

        def is_at(force: jax.Array, is_limited: np.ndarray, ends: np.ndarray) -> jax.Array:
            return is_limited & ((force <= ends[:, 0]) | (force >= ends[:, 1]))

        nominal, force, joints = self._nominal, data.actuator_force, self._nominal.dof_jntid
        on_dof, on_tendon = _drives(nominal, "dof"), _drives(nominal, "tendon")
        limits = nominal.jnt_actfrclimited[joints], nominal.jnt_actfrcrange[joints]
        ends = nominal.tendon_actfrcrange + _ROUNDING * np.abs(nominal.tendon_actfrcrange) * (1, -1)
        is_taut = is_at(on_tendon.astype(float) @ force, nominal.tendon_actfrclimited, ends)
        return (
            is_at(force, nominal.actuator_forcelimited, nominal.actuator_forcerange)
            | (on_dof.T & is_at(data.qfrc_actuator, *limits)).any(axis=1)
            | (on_tendon.T & is_taut).any(axis=1)
        )

    def _is_one_chain(self, dofs: np.ndarray) -> np.ndarray:
        """For each row of flags (n, nv). A force between branches is integrated explicitly."""
        return ~((dofs @ ~are_in_line(self._nominal)) & dofs).any(axis=1)


def _tendon_dofs(model: mujoco.MjModel) -> np.ndarray:
    flags = np.zeros((model.ntendon, model.nv), bool)
    flags[np.repeat(np.arange(model.ntendon), model.ten_J_rownnz), model.ten_J_colind] = True
    return flags


def _actuator_dofs(model: mujoco.MjModel) -> np.ndarray:
    """(nu, nv) those that it acts on, where they might lie on two branches."""
    flags, moves = _drives(model, "tendon").T @ _tendon_dofs(model), subtrees(model) > 0
    is_between = (model.actuator_trntype == _TRN.mjTRN_SITE.value) & (
        model.actuator_trnid[:, 1] >= 0
    )
    first, second = model.site_bodyid[model.actuator_trnid[is_between]].T
    flags[is_between] = (moves[:, first] ^ moves[:, second])[model.dof_bodyid].T
    return flags
