"""Newton's method for the accelerations under constraints, to MuJoCo's solution.

The cost is convex and, but for contacts that slide in an elliptic cone, quadratic in pieces. So a
step that leaves every constraint in its piece lands on the minimum, and is the last.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.constraints import Block, Constraint
from jaxenv.physics.mjx.geometry import dot, epsilon
from jaxenv.physics.mjx.loops import WIDE, Loops, Outer, Rows

_FLAT = 0.01  # the share of its first slope at which a line search ends
_STILL = 1e-5  # or by which it then moves, where rounding hides the slope
_FAR = 0.999  # of a bracket
_MOST_STALLS = 6


class _Guess(NamedTuple):
    qacc: jax.Array
    stalls: jax.Array
    is_done: jax.Array


class _Bracket(NamedTuple):
    at: jax.Array
    low: jax.Array
    high: jax.Array
    is_done: jax.Array


def solve(model: mjx.Model, data: mjx.Data, blocks: Sequence[Block], loops: Loops) -> jax.Array:
    """qacc (nv,)."""
    option, mass, smooth = model.opt, data._impl.M, data.qfrc_smooth
    if not blocks:
        return loops.solve(mass, smooth)

    # Without a while loop, JAX can differentiate in reverse.
    repeat = _until_done if option.iterations > 1 else _so_often

    def improve(guess: _Guess) -> _Guess:
        inertial = mass @ guess.qacc
        hessian, force, excesses = mass, smooth - inertial, []
        for block in blocks:
            part = _part(hessian, block.dofs), _part(force, block.dofs)
            expand = functools.partial(_expanded, _part(guess.qacc, block.dofs))
            part, excess = block.loops.fold(expand, part, block.rows)
            hessian = _with_part(hessian, block.dofs, part[0])
            force = _with_part(force, block.dofs, part[1])
            excesses.append(excess)
        step = loops.solve(hessian, force)

        lines, counts = [], jnp.zeros(2)
        for block, excess in zip(blocks, excesses, strict=True):
            rows = Rows((block.rows.items, excess), block.rows.used)
            counts, change = block.loops.fold(
                functools.partial(_stepped, _part(step, block.dofs)), counts, rows
            )
            lines.append(Rows((block.rows.items.law, excess, change), rows.used))
        gain = dot(step, force)
        scale = dot(guess.qacc, inertial) + dot(smooth, smooth / jnp.diag(mass))
        # A gain that rounding hides in the total may still matter to a light body, so a few more
        # steps follow: fewer, if they only refine a slide.
        is_stalled = gain <= epsilon() * scale
        stalls = guess.stalls + jnp.where(is_stalled, jnp.where(counts[0] > 0, 1, 3), 0)
        is_exact, is_refined = counts.sum() == 0, is_stalled & (counts[0] == 0)
        is_done = is_exact | (stalls >= _MOST_STALLS) | ~jnp.isfinite(gain)
        slope, bend = dot(step, inertial - smooth), dot(step, mass @ step)

        def narrow(bracket: _Bracket) -> _Bracket:
            """Newton's method on the cost's slope. It bisects if it would leave its bracket."""
            at, low, high, _ = bracket
            total = slope + at * bend, bend
            for block, line in zip(blocks, lines, strict=True):
                total, _ = block.loops.fold(functools.partial(_along, at), total, line)
            first, second = total
            low, high = jnp.where(first <= 0, at, low), jnp.where(first >= 0, at, high)
            root = at - first / jnp.where(second > 0, second, 1)
            # XLA may round a slope near zero to either side in its two uses, so `high` can be inf.
            middle = jnp.where(high < jnp.inf, (low + high) / 2, at)
            # Dry friction's two sides each point at the other, so the far end is left out.
            is_inside = (low <= root) & (root <= high) & (jnp.abs(root - at) < _FAR * (high - low))
            root = jnp.where(is_inside, root, middle)
            is_done = ~(jnp.abs(first) > _FLAT * gain) | (jnp.abs(root - at) <= _STILL * at)
            return _Bracket(root, low, high, is_done)

        start = _Bracket(
            jnp.ones(()), jnp.zeros(()), jnp.full((), jnp.inf, float), is_exact | is_refined
        )
        length = repeat(narrow, start, option.ls_iterations).at
        return _Guess(guess.qacc + length * step, stalls, is_done)

    is_cold = option.disableflags & mjx.DisableBit.WARMSTART
    guess = _Guess(
        loops.solve(mass, smooth) if is_cold else data.qacc_warmstart,
        jnp.zeros((), int),
        jnp.zeros((), bool),
    )
    return repeat(improve, guess, option.iterations).qacc


def forces(block: Block, qacc: jax.Array) -> jax.Array:
    """(rows, k) at the solution."""

    def force(constraint: Constraint) -> tuple[tuple[()], jax.Array]:
        return (), constraint.law.respond(_excess(own, constraint)).force

    own = qacc[block.dofs]
    return block.loops.fold(force, (), block.rows)[1]


def _until_done(step: Callable[[Any], Any], state: Any, most: int) -> Any:
    def is_wanted(both: Any) -> jax.Array:
        return (both[0] < most) & ~both[1].is_done

    return jax.lax.while_loop(is_wanted, lambda both: (both[0] + 1, step(both[1])), (0, state))[1]


def _so_often(step: Callable[[Any], Any], state: Any, count: int) -> Any:
    def once(_: int, state: Any) -> Any:
        return WIDE.when(~state.is_done, lambda: step(state), state)

    return jax.lax.fori_loop(0, count, once, state)


def _part(whole: jax.Array, dofs: np.ndarray) -> jax.Array:
    return whole if len(dofs) == len(whole) else whole[np.ix_(*[dofs] * whole.ndim)]


def _with_part(whole: jax.Array, dofs: np.ndarray, part: jax.Array) -> jax.Array:
    if len(dofs) == len(whole):
        return part
    return whole.at[np.ix_(*[dofs] * whole.ndim)].set(part, unique_indices=True)


def _excess(qacc: jax.Array, constraint: Constraint) -> jax.Array:
    return constraint.jacobian @ qacc - constraint.reference


@jax.jit
def _expanded(qacc: jax.Array, constraint: Constraint) -> tuple[Any, jax.Array]:
    """Its terms in the Hessian and in the net force, and its excess."""
    excess, jacobian = _excess(qacc, constraint), constraint.jacobian
    response = constraint.law.respond(excess)
    weighted = dot(response.curvature[:, None], jacobian.T)
    return (Outer(jacobian, weighted), Outer(jacobian, response.force)), excess


@jax.jit
def _stepped(step: jax.Array, both: tuple[Constraint, jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Whether a whole step takes it off its piece and whether that is curved; and its change."""
    (jacobian, _, law), excess = both
    change = jacobian @ step
    before, after = law.respond(excess), law.respond(excess + change)
    return jnp.array([(before.zone != after.zone).any(), before.is_curved], float), change


@jax.jit
def _along(at: jax.Array, line: tuple[Any, jax.Array, jax.Array]) -> tuple[Any, None]:
    """Its cost's first and second derivative along a step."""
    law, excess, change = line
    response = law.respond(excess + at * change)
    return (-dot(response.force, change), dot(change, dot(response.curvature, change))), None
