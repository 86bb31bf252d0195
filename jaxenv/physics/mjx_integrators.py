"""One physics step by the model's integrator, in fewer and cheaper kernels than MJX's own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.linear import solve_definite
from jaxenv.physics.mjx_import import deriv_smooth_vel, mjx, rungekutta4
from jaxenv.physics.mjx_tree import BALL

Stage = Callable[[mjx.Model, mjx.Data], mjx.Data]
Sense = Callable[[mjx.Model, mjx.Data], jax.Array]

_RK4_REACH, _RK4_WEIGHTS = (0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)


def advance(
    model: mjx.Model, data: mjx.Data, forward: Stage, sense: Sense
) -> tuple[mjx.Data, jax.Array]:
    """The data a step later, and what `sense` finds in the forces at the step's start."""
    is_rk4 = model.opt.integrator == mjx.IntegratorType.RK4
    if is_rk4 and not model.na and (model.jnt_type > BALL).all():
        return _flat_rk4(model, data, forward, sense)
    data = forward(model, data)
    return (rungekutta4 if is_rk4 else _implicit_in_velocity)(model, data), sense(model, data)


def _implicit_in_velocity(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Euler or implicitfast, which differ in the forces whose change with velocity they foresee."""
    flags, mass, qacc = model.opt.disableflags, data._impl.M, data.qacc
    if model.opt.integrator == mjx.IntegratorType.IMPLICITFAST:
        slope = deriv_smooth_vel(model, data)
    else:
        is_explicit = flags & (mjx.DisableBit.EULERDAMP | mjx.DisableBit.DAMPER)
        slope = None if is_explicit else -model.dof_damping * np.eye(model.nv)
    if slope is not None:
        qacc = solve_definite(mass - model.opt.timestep * slope, mass @ qacc)
    explicit = model.tree_replace({"opt.disableflags": flags | mjx.DisableBit.EULERDAMP})
    return mjx.euler(explicit, data.replace(qacc=qacc)).replace(qacc_warmstart=data.qacc)


def _flat_rk4(
    model: mjx.Model, data: mjx.Data, forward: Stage, sense: Sense
) -> tuple[mjx.Data, jax.Array]:
    """For hinges and slides alone. Its four stages are one loop, and so compile once."""
    start, dt = jnp.stack([data.qpos, data.qvel]), model.opt.timestep

    def stage(rates: jax.Array, reach: jax.Array) -> tuple[jax.Array, Any]:
        qpos, qvel = start + reach * dt * rates
        there = forward(model, data.replace(qpos=qpos, qvel=qvel))
        rates = jnp.stack([qvel, there.qacc])
        return rates, (rates, sense(model, there))

    last, (rates, sensed) = jax.lax.scan(stage, jnp.zeros_like(start), jnp.array(_RK4_REACH))
    qpos, qvel = start + dt * sum(weight * rates[i] for i, weight in enumerate(_RK4_WEIGHTS))
    return data.replace(qpos=qpos, qvel=qvel, qacc_warmstart=last[1]), sensed[0]
