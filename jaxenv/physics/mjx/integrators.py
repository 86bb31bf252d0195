"""One physics step by the model's integrator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.compat import mjx, mjx_math, next_activation
from jaxenv.physics.mjx.forces import Forces
from jaxenv.physics.mjx.loops import Loops
from jaxenv.physics.mjx.tree import FREE, KinematicTree, mass_pattern, turning

Forward = Callable[[mjx.Data, Any], mjx.Data]
"""Finds the accelerations, and where the flag holds, the force readings."""

_RK4_REACH, _RK4_WEIGHTS = (0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)


class Integrator:
    def __init__(
        self, nominal: mujoco.MjModel, tree: KinematicTree, forces: Forces, loops: Loops
    ) -> None:
        self._option, self._tree, self._forces, self._loops = nominal.opt, tree, forces, loops
        first = nominal.jnt_dofadr[nominal.jnt_type == FREE]
        self._lone = first[nominal.tree_dofnum[nominal.dof_treeid[first]] == 6, None] + np.arange(6)
        self._pattern = mass_pattern(nominal)
        self._pattern[self._lone[:, None], self._lone[..., None]] = True

    def __call__(
        self, model: mjx.Model, data: mjx.Data, forward: Forward, is_read: jax.Array
    ) -> mjx.Data:
        """The data a step later, with the force readings of the step's start if `is_read`."""
        if self._option.integrator == mjx.IntegratorType.RK4:
            return _rk4(model, data, forward, is_read)
        data = forward(data, is_read)
        is_euler = self._option.integrator == mjx.IntegratorType.EULER
        qacc = self._euler(model, data) if is_euler else self._implicitfast(model, data)
        qvel = data.qvel + model.opt.timestep * qacc
        return _stepped(model, data, qvel, qvel, data.act_dot).replace(qacc_warmstart=data.qacc)

    def _euler(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        """It foresees how the joints' dampers change with velocity."""
        if self._option.disableflags & (mjx.DisableBit.EULERDAMP | mjx.DisableBit.DAMPER):
            return data.qacc
        mass, damping = data._impl.M, self._forces.dof_damping(model, data) * np.eye(model.nv)
        return self._loops.solve(mass + model.opt.timestep * damping, mass @ data.qacc)

    def _implicitfast(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        """It foresees that for all forces, but for gyroscopic ones only in lone free bodies."""
        tree, mass, dt, lone = self._tree, data._impl.M, model.opt.timestep, self._lone
        damping = self._forces.damping(model, data, tree.com_vel)
        matrix, force = mass + dt * jnp.where(self._pattern, damping, 0), mass @ data.qacc
        qacc = self._loops.solve(matrix, force)
        if not lone.size:
            return qacc
        blocks, bodies = (lone[..., None], lone[:, None]), model.dof_bodyid[lone[:, 0]]
        rigid = tree.mass_matrix(data._impl.cinert, data.cdof, jnp.zeros(model.nv))[blocks]
        slopes = jax.vmap(jax.jacfwd(_gyroscopic))(data.qvel[lone], rigid, data.xmat[bodies])
        return qacc.at[lone].set(jax.vmap(_eliminated)(matrix[blocks] + dt * slopes, force[lone]))


def _gyroscopic(qvel: jax.Array, mass: jax.Array, axes: jax.Array) -> jax.Array:
    """(6,) a free body's bias force. Its spin is in its own frame, and its speed in the world's."""
    spin, momentum = qvel[3:], mass[:, 3:] @ qvel[3:]
    return jnp.append(jnp.cross(axes @ spin, momentum[:3]), jnp.cross(spin, momentum[3:]))


def _eliminated(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """x in `matrix @ x = right`, for a small matrix that need not be symmetric."""
    rows = jnp.column_stack([matrix, right])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows = (rows - rows[:, i, None] * pivot).at[i].set(pivot)
    return rows[:, -1]


def _stepped(
    model: mjx.Model, data: mjx.Data, speed: jax.Array, qvel: jax.Array, act_dot: jax.Array
) -> mjx.Data:
    qpos = _moved(model, data.qpos, speed)
    is_idle = model.opt.disableflags & mjx.DisableBit.ACTUATION
    act = data.act if is_idle else next_activation(model, data, act_dot)
    return data.replace(qpos=qpos, qvel=qvel, act=act)


def _moved(model: mjx.Model, qpos: jax.Array, qvel: jax.Array) -> jax.Array:
    (quats, turns), dt = turning(model), model.opt.timestep
    if not quats.size:
        return qpos + dt * qvel
    places, shifts = np.setdiff1d(range(model.nq), quats), np.setdiff1d(range(model.nv), turns)
    turned = jax.vmap(mjx_math.quat_integrate, (0, 0, None))(qpos[quats], qvel[turns], dt)
    return jnp.append(qpos[places] + dt * qvel[shifts], turned)[np.append(places, quats).argsort()]


def _rk4(model: mjx.Model, data: mjx.Data, forward: Forward, is_read: jax.Array) -> mjx.Data:
    """Its four stages are one loop, and so compile once."""
    dt, (_, turns) = model.opt.timestep, turning(model)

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
