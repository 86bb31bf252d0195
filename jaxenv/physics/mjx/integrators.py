"""One physics step by the model's integrator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.compat import deriv_smooth_vel, mjx, mjx_math, next_activation
from jaxenv.physics.mjx.loops import Loops
from jaxenv.physics.mjx.tree import BALL, FREE

Forward = Callable[[mjx.Data, Any], mjx.Data]
"""Finds the accelerations, and where the flag holds, the force readings."""

_RK4_REACH, _RK4_WEIGHTS = (0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)


def advance(
    model: mjx.Model, data: mjx.Data, forward: Forward, is_read: jax.Array, loops: Loops
) -> mjx.Data:
    """The data a step later, with the force readings of the step's start if `is_read`."""
    if model.opt.integrator == mjx.IntegratorType.RK4:
        return _rk4(model, data, forward, is_read)
    data = forward(data, is_read)
    qvel = data.qvel + model.opt.timestep * _implicit_in_velocity(model, data, loops)
    return _stepped(model, data, qvel, qvel, data.act_dot).replace(qacc_warmstart=data.qacc)


def _implicit_in_velocity(model: mjx.Model, data: mjx.Data, loops: Loops) -> jax.Array:
    """Euler or implicitfast, which differ in the forces whose change with velocity they foresee."""
    flags, mass = model.opt.disableflags, data._impl.M
    if model.opt.integrator == mjx.IntegratorType.IMPLICITFAST:
        slope = deriv_smooth_vel(*_unsaturated(model, data))
    else:
        is_explicit = flags & (mjx.DisableBit.EULERDAMP | mjx.DisableBit.DAMPER)
        slope = None if is_explicit else -model.dof_damping * np.eye(model.nv)
    if slope is None:
        return data.qacc
    return loops.solve(mass - model.opt.timestep * slope, mass @ data.qacc)


def _unsaturated(model: mjx.Model, data: mjx.Data) -> tuple[mjx.Model, mjx.Data]:
    """Without the actuators that are at their limits, whose forces do not change with velocity."""
    (low, high), force = model.actuator_forcerange.T, data.actuator_force
    is_free = ~(model.actuator_forcelimited.astype(bool) & ((force <= low) | (force >= high)))
    ctrl = data.ctrl
    if not model.opt.disableflags & mjx.DisableBit.CLAMPCTRL:
        ctrl = jnp.where(
            model.actuator_ctrllimited, jnp.clip(ctrl, *model.actuator_ctrlrange.T), ctrl
        )
    gains = {
        x: getattr(model, x) * is_free[:, None] for x in ("actuator_gainprm", "actuator_biasprm")
    }
    (low, high), force = model.jnt_actfrcrange[model.dof_jntid].T, data.qfrc_actuator
    is_held = model.jnt_actfrclimited[model.dof_jntid].astype(bool) & (
        (force <= low) | (force >= high)
    )
    moments = jnp.where(is_held, 0, data._impl.actuator_moment)
    return model.replace(**gains), data.tree_replace(
        {"ctrl": ctrl, "_impl.actuator_moment": moments}
    )


def _stepped(
    model: mjx.Model, data: mjx.Data, speed: jax.Array, qvel: jax.Array, act_dot: jax.Array
) -> mjx.Data:
    qpos = _moved(model, data.qpos, speed)
    return data.replace(qpos=qpos, qvel=qvel, act=next_activation(model, data, act_dot))


def _turning(model: mjx.Model) -> tuple[np.ndarray, np.ndarray]:
    """Where the quaternions (n, 4) lie in qpos, and their rates (n, 3) in qvel."""
    joints = np.flatnonzero(model.jnt_type <= BALL)
    skipped = 3 * (model.jnt_type[joints, None] == FREE)
    return (
        model.jnt_qposadr[joints, None] + skipped + np.arange(4),
        model.jnt_dofadr[joints, None] + skipped + np.arange(3),
    )


def _moved(model: mjx.Model, qpos: jax.Array, qvel: jax.Array) -> jax.Array:
    (quats, turns), dt = _turning(model), model.opt.timestep
    if not quats.size:
        return qpos + dt * qvel
    places, shifts = np.setdiff1d(range(model.nq), quats), np.setdiff1d(range(model.nv), turns)
    turned = jax.vmap(mjx_math.quat_integrate, (0, 0, None))(qpos[quats], qvel[turns], dt)
    return jnp.append(qpos[places] + dt * qvel[shifts], turned)[np.append(places, quats).argsort()]


def _rk4(model: mjx.Model, data: mjx.Data, forward: Forward, is_read: jax.Array) -> mjx.Data:
    """Its four stages are one loop, and so compile once."""
    dt, (_, turns) = model.opt.timestep, _turning(model)

    def stage(state: Any, step: jax.Array) -> tuple[Any, None]:
        (speed, qacc, act_dot), total, readings, lengths = state
        reach, weight = step
        there = data.replace(
            qpos=_moved(model, data.qpos, reach * speed),
            qvel=data.qvel + reach * dt * qacc,
            act=data.act + reach * dt * act_dot,
            qacc_warmstart=jnp.where(reach == 0, data.qacc_warmstart, qacc),
            sensordata=readings,
        )
        there, qvel = forward(there, is_read & (reach == 0)), there.qvel
        if turns.size:  # it is a rotation vector that is integrated (Munthe-Kaas, 1998)
            rates = jax.vmap(mjx_math.deriv_expmap)(reach * dt * speed[turns], qvel[turns])
            qvel = qvel.at[turns].set(rates)
        rates = qvel, there.qacc, there.act_dot
        total = jax.tree.map(lambda x, y: x + weight * y, total, rates)
        return (
            rates,
            total,
            there.sensordata,
            jnp.where(reach == 0, there.actuator_length, lengths),
        ), None

    zeros = tuple(jnp.zeros_like(x) for x in (data.qvel, data.qvel, data.act))
    start = zeros, zeros, data.sensordata, data.actuator_length
    steps = jnp.array([_RK4_REACH, _RK4_WEIGHTS]).T
    (last, (speed, qacc, act_dot), readings, lengths), _ = jax.lax.scan(stage, start, steps)
    data = data.replace(sensordata=readings, qacc_warmstart=last[1], actuator_length=lengths)
    return _stepped(model, data, speed, data.qvel + dt * qacc, act_dot)
