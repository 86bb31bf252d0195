"""MuJoCo's Newton solver for pyramidal friction cones, in few and large array operations.

`mjx.solve` spends most of a step in its line search, which weighs the cost at three points at a
time. Here each row's force is a clipped linear function, so the cost's slope along a line is
piecewise linear, and its root is all that is looked for.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.linear import solve_definite
from jaxenv.physics.mjx_import import mjx


class _Guess(NamedTuple):
    qacc: jax.Array  # (nv,)
    excess: jax.Array  # (nefc,) each row's acceleration beyond its reference
    iterations: jax.Array
    is_exact: jax.Array


def solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """As `mjx.solve`, to which it leaves elliptic cones, other solvers and capstans."""
    option, rows = model.opt, data._impl
    is_usual = option.cone == mjx.ConeType.PYRAMIDAL and option.solver == mjx.SolverType.NEWTON
    if not is_usual or model._impl.ncap:
        return mjx.solve(model, mjx.factor_m(model, data))

    jacobian, stiffness, mass = rows.efc_J, rows.efc_D, rows.M
    # Equalities pull and push, dry friction has its limit, and the rest can only push.
    kinds = np.repeat(range(3), [rows.ne, rows.nf, rows.nefc - rows.ne - rows.nf])
    most = jnp.where(kinds == 1, rows.efc_frictionloss if rows.nf else 0, jnp.inf)
    least = jnp.where(kinds == 2, 0, -most)

    def forces(excess: jax.Array) -> jax.Array:
        return jnp.clip(-stiffness * excess, least, most)

    def zones(excess: jax.Array) -> jax.Array:
        """0 where a force is not clipped, and else the side on which it is."""
        return (-stiffness * excess >= most).astype(np.int8) - (-stiffness * excess <= least)

    def distance(
        excess: jax.Array, change: jax.Array, slope: jax.Array, bend: jax.Array
    ) -> jax.Array:
        """Newton's method on the cost's slope, which bisects when it would leave its bracket."""

        def narrow(_: int, bracket: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            at, low, high = bracket
            there = excess + at * change
            first = slope + at * bend - jnp.sum(forces(there) * change)
            second = bend + jnp.sum(jnp.where(zones(there), 0, stiffness * change**2))
            low, high = jnp.where(first <= 0, at, low), jnp.where(first >= 0, at, high)
            root = at - first / jnp.where(second > 0, second, 1)
            return jnp.where((low <= root) & (root <= high), root, (low + high) / 2), low, high

        start = jnp.ones(()), jnp.zeros(()), jnp.full((), jnp.inf, float)
        return jax.lax.fori_loop(0, option.ls_iterations, narrow, start)[0]

    def improve(guess: _Guess) -> _Guess:
        before, unbalanced = zones(guess.excess), mass @ guess.qacc - data.qfrc_smooth
        hessian = mass + (jacobian.T * jnp.where(before, 0, stiffness)) @ jacobian
        step = solve_definite(hessian, forces(guess.excess) @ jacobian - unbalanced)
        change = jacobian @ step
        # The cost is quadratic while no row changes its zone, so such a step lands on the minimum.
        is_exact = (zones(guess.excess + change) == before).all()
        length = distance(guess.excess, change, step @ unbalanced, step @ (mass @ step))
        length = jnp.where(is_exact, 1, length)
        qacc, excess = guess.qacc + length * step, guess.excess + length * change
        return _Guess(qacc, excess, guess.iterations + 1, is_exact)

    is_cold = option.disableflags & mjx.DisableBit.WARMSTART
    qacc = data.qacc_smooth if is_cold else data.qacc_warmstart
    guess = _Guess(qacc, jacobian @ qacc - rows.efc_aref, jnp.zeros((), int), jnp.zeros((), bool))
    if option.iterations == 1:
        guess = improve(guess)
    else:
        guess = jax.lax.while_loop(
            lambda guess: ~guess.is_exact & (guess.iterations < option.iterations), improve, guess
        )
    force = forces(guess.excess)
    return data.tree_replace(
        {"qacc": guess.qacc, "qfrc_constraint": force @ jacobian, "_impl.efc_force": force}
    )
