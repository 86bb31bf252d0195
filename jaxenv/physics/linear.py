"""Small positive definite systems, many at a time under `vmap`."""

from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp

from jaxenv.physics.batching import called_once

_MOST_ELIMINATED = 48  # unknowns; beyond them LAPACK is faster


def solve_definite(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """x in `matrix @ x = right`, for `matrix` (n, n) and `right` (n,) or (n, k)."""

    def solve(_: Callable[..., jax.Array], right: jax.Array) -> jax.Array:
        # LAPACK takes one matrix at a time, and with JAX 0.10 two such calls at once can deadlock.
        on_cpu = _by_elimination if len(matrix) <= _MOST_ELIMINATED else _in_turn
        return jax.lax.platform_dependent(matrix, right, cpu=on_cpu, default=by_cholesky)

    return jax.lax.custom_linear_solve(lambda x: matrix @ x, right, solve, symmetric=True)


def by_cholesky(matrix: jax.Array, right: jax.Array) -> jax.Array:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), right)


def _in_turn(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """The factorisation waits for `right`, and so for the LAPACK calls that lead to it."""
    return by_cholesky(matrix + 0 * right.ravel()[0], right)


def _by_elimination(matrix: jax.Array, right: jax.Array) -> jax.Array:
    return called_once(_eliminated)(jnp.column_stack([matrix, right])).reshape(right.shape)


def _eliminated(systems: jax.Array) -> jax.Array:
    """Gauss-Jordan on (batch, n, n + k), with the batch last, along which a CPU vectorises."""
    size = systems.shape[1]

    def eliminate(pivot: jax.Array, rows: jax.Array) -> jax.Array:
        # The barrier keeps XLA from dividing again for each row.
        row, column = jax.lax.optimization_barrier(
            (rows[pivot] / rows[pivot, pivot], rows[:, pivot, None])
        )
        return jnp.where(jnp.arange(size)[:, None, None] == pivot, row, rows - column * row)

    rows = jax.lax.fori_loop(0, size, eliminate, jnp.moveaxis(systems, 0, -1))
    return jnp.moveaxis(rows[:, size:], -1, 0)


@jax.jit
def by_leaves_first(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """An LDL solve, unrolled. From the last dof up, the zeros between a tree's branches stay."""
    solution = jnp.zeros(0)
    for factor, known, pivot in reversed(list(_eliminations(matrix, right[:, None]))):
        solution = jax.lax.concatenate(
            [solution, (known / pivot)[0] - jax.lax.dot(solution, factor)], 0
        )
    return solution


@jax.jit
def inverse_forms(matrix: jax.Array, rows: jax.Array) -> jax.Array:
    """`row @ inv(matrix) @ row` for each row, from the first half of that solve."""
    terms = [known * known / pivot for _, known, pivot in _eliminations(matrix, rows.T)]
    return jnp.vstack(terms).sum(axis=0)


def _eliminations(matrix: jax.Array, right: jax.Array) -> Iterator[tuple[jax.Array, ...]]:
    for _ in range(len(matrix)):
        (above, _), (row, pivot) = (jax.lax.split(x, (x.shape[1] - 1, 1), 1) for x in _last(matrix))
        right, known = _last(right)
        factor = jax.lax.transpose(row / pivot, (1, 0))
        matrix, right = above - factor * row, right - factor * known
        yield factor, known, pivot


def _last(rows: jax.Array) -> Sequence[jax.Array]:
    """The rows before the last, and the last."""
    return jax.lax.split(rows, (len(rows) - 1, 1))
