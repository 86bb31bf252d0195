"""The physics' loops, in the two forms that its two compilers are good at.

XLA wants few operations on whole arrays, and computes unused rows along with the rest. The `simd`
compiler wants plain loops and branches, and so pays only for the rows that are there.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.tree import Tree
from jaxenv.physics import linear
from jaxenv.physics.mjx.geometry import is_most

Relation = Callable[[Any, Any], jax.Array]  # of a new row to one that is kept


class Rows(NamedTuple):
    """A pytree whose leaves have a first axis of rows, of which some are in use."""

    items: Any
    used: Any  # a flag for each row; or how many of the first; or None, for all


class Outer(NamedTuple):
    """The term `left.T @ right`, left undone so that a sum of them can be one product."""

    left: jax.Array
    right: jax.Array


class Search(NamedTuple):
    """Candidates that may each give some rows."""

    candidates: Any  # a pytree with a first axis
    is_near: Callable[[Any], jax.Array]  # false only where `find` would find nothing
    find: Callable[[Any], Rows]  # with flags, or as `collect` gives them


def _size(items: Any) -> int:
    return len(jax.tree.leaves(items)[0])


def row(items: Any, i: Any) -> Any:
    return jax.tree.map(
        lambda x: jax.lax.dynamic_index_in_dim(x, i, keepdims=False, allow_negative_indices=False),
        items,
    )


def concatenated(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *x: jnp.concatenate(x), *parts)


class Loops(abc.ABC):
    @abc.abstractmethod
    def fold(self, function: Callable[[Any], Any], total: Tree, rows: Rows) -> tuple[Tree, Any]:
        """`function` gives a row's terms and its results. Adds up the one and stacks the other."""

    @abc.abstractmethod
    def collect(self, searches: Sequence[Search]) -> Rows:
        """All that is found, in order."""

    @abc.abstractmethod
    def first(self, rows: Rows, most: int) -> Rows:
        """The first `most` of the rows in use, or all of them if room is free."""

    @abc.abstractmethod
    def merged(self, is_same: Relation, is_better: Relation, rows: Rows) -> Rows:
        """The rows in turn. One that repeats a kept row replaces the first such, if better."""

    @abc.abstractmethod
    def least(self, rank: Callable[[Any], jax.Array], items: Any) -> jax.Array:
        """The index of the first item of the lowest rank."""

    @abc.abstractmethod
    def when(self, flag: jax.Array, function: Callable[[], Tree], otherwise: Tree) -> Tree: ...

    @abc.abstractmethod
    def solve(self, matrix: jax.Array, right: jax.Array) -> jax.Array:
        """x in `matrix @ x = right`, for a positive definite matrix over the dofs."""

    @abc.abstractmethod
    def inverse_forms(self, matrix: jax.Array, rows: jax.Array) -> jax.Array:
        """`row @ inv(matrix) @ row` for each row, with such a matrix."""

    @abc.abstractmethod
    def down_tree(self, join: Callable[[Tree, Tree], Tree], own: Tree, parents: np.ndarray) -> Tree:
        """Joins each row to all above it. `join` is associative, and the root, 0, its identity."""


class Wide(Loops):
    def fold(self, function: Callable[[Any], Any], total: Tree, rows: Rows) -> tuple[Tree, Any]:
        def used(x: jax.Array) -> jax.Array:
            if rows.used is None:
                return x
            return jnp.where(jnp.expand_dims(rows.used, range(1, x.ndim)), x, jnp.zeros_like(x))

        def add(total: jax.Array, terms: jax.Array | Outer) -> jax.Array:
            if isinstance(terms, Outer):
                return total + jnp.tensordot(used(terms.left), used(terms.right), [(0, 1), (0, 1)])
            return total + used(terms).sum(axis=0, dtype=total.dtype)

        terms, results = jax.vmap(function)(rows.items)
        return jax.tree.map(add, total, terms), results

    def collect(self, searches: Sequence[Search]) -> Rows:
        found = [jax.vmap(search.find)(search.candidates) for search in searches]
        return concatenated(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), found))

    def first(self, rows: Rows, most: int) -> Rows:
        if most >= len(rows.used):
            return rows
        _, kept = jax.lax.top_k(rows.used.astype(jnp.float32), most)  # it is stable
        return jax.tree.map(lambda x: x[kept], rows)

    def merged(self, is_same: Relation, is_better: Relation, rows: Rows) -> Rows:
        same, better = (
            jax.vmap(jax.vmap(relation, (None, 0)), (0, None))(rows.items, rows.items)
            for relation in (is_same, is_better)
        )

        def visit(held: jax.Array, new: Any) -> tuple[jax.Array, None]:
            i, is_used, same, better = new
            matches = (held >= 0) & same[held]
            is_taken = jnp.where(matches.any(), is_most(matches) & better[held], places == i)
            return jnp.where(is_used & is_taken, i, held), None

        places = jnp.arange(len(same))
        new = places, rows.used, same, better
        held = jax.lax.scan(visit, jnp.full_like(places, -1), new, unroll=8)[0]
        return Rows(jax.tree.map(lambda x: x[held], rows.items), held >= 0)

    def least(self, rank: Callable[[Any], jax.Array], items: Any) -> jax.Array:
        return jax.vmap(rank)(items).argmin()

    def when(self, flag: jax.Array, function: Callable[[], Tree], otherwise: Tree) -> Tree:
        return jax.tree.map(lambda x, y: jnp.where(flag, x, y), function(), otherwise)

    def solve(self, matrix: jax.Array, right: jax.Array) -> jax.Array:
        return linear.solve_definite(matrix, right)

    def inverse_forms(self, matrix: jax.Array, rows: jax.Array) -> jax.Array:
        return ((rows @ self.solve(matrix, jnp.eye(len(matrix)))) * rows).sum(axis=1)

    def down_tree(self, join: Callable[[Tree, Tree], Tree], own: Tree, parents: np.ndarray) -> Tree:
        # Each round doubles the way that a row has gone. Level by level, a chain of 15 links takes
        # XLA half a minute to compile, and it computes each parent again for each of its uses.
        rounds = [parents]
        while (further := rounds[-1][rounds[-1]]).any():
            rounds.append(further)

        def double(rows: Tree, above: Any) -> tuple[Tree, None]:
            return join(jax.tree.map(lambda x: x[above], rows), rows), None

        return jax.lax.scan(double, own, np.array(rounds))[0]


class Rolled(Loops):
    def fold(self, function: Callable[[Any], Any], total: Tree, rows: Rows) -> tuple[Tree, Any]:
        def add(total: jax.Array, term: jax.Array | Outer) -> jax.Array:
            if isinstance(term, Outer):  # term by term, each is one fused multiply-add
                return sum((jnp.tensordot(x, y, 0) for x, y in zip(*term, strict=True)), total)
            return total + term

        size, once = _size(rows.items), jax.jit(function)
        blank = once.eval_shape(row(rows.items, 0))[1]
        if size == 1:

            def only() -> tuple[Tree, Any]:
                terms, result = once(row(rows.items, 0))
                return jax.tree.map(add, total, terms), jax.tree.map(lambda x: x[None], result)

            zeros = jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), blank)
            return only() if rows.used is None else self.when(rows.used > 0, only, (total, zeros))

        def step(i: jax.Array, state: tuple[Tree, Any]) -> tuple[Tree, Any]:
            terms, result = once(row(rows.items, i))
            return jax.tree.map(add, state[0], terms), _written(state[1], result, i)

        count = size if rows.used is None else rows.used
        return jax.lax.fori_loop(0, count, step, (total, _room(blank, size)))

    def collect(self, searches: Sequence[Search]) -> Rows:
        finds = [jax.jit(search.find) for search in searches]
        blanks = [f.eval_shape(row(x.candidates, 0)) for f, x in zip(finds, searches, strict=True)]
        size = sum(_size(x.candidates) * _size(y) for x, y in zip(searches, blanks, strict=True))
        if size == 1:
            found = finds[0](row(searches[0].candidates, 0))
            return Rows(found.items, found.used[0].astype(int))

        rows = _empty(blanks[0].items, size)
        for search, find in zip(searches, finds, strict=True):

            def visit(i: Any, rows: Rows, search: Search = search, find: Any = find) -> Rows:
                candidate = row(search.candidates, i)
                return self.when(
                    search.is_near(candidate), lambda: _extended(rows, find(candidate)), rows
                )

            rows = jax.lax.fori_loop(0, _size(search.candidates), visit, rows)
        return rows

    def first(self, rows: Rows, most: int) -> Rows:
        return rows

    def merged(self, is_same: Relation, is_better: Relation, rows: Rows) -> Rows:
        def visit(i: jax.Array, kept: Rows) -> Rows:
            new = row(rows.items, i)

            def compare(k: jax.Array, best: tuple[Any, Any]) -> tuple[Any, Any]:
                old = row(kept.items, k)
                is_first = is_same(new, old) & (k < best[0])
                return WIDE.when(is_first, lambda: (k, is_better(new, old)), best)

            at, is_taken = jax.lax.fori_loop(0, kept.used, compare, (kept.used, jnp.ones((), bool)))
            items = self.when(is_taken, lambda: _written(kept.items, new, at), kept.items)
            return Rows(items, kept.used + (at == kept.used))

        return jax.lax.fori_loop(0, rows.used, visit, _empty(rows.items, _size(rows.items)))

    def least(self, rank: Callable[[Any], jax.Array], items: Any) -> jax.Array:
        def visit(i: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            value = rank(row(items, i))
            return WIDE.when(value < best[0], lambda: (value, i), best)

        start = jnp.full((), jnp.inf, float), jnp.zeros((), int)
        return jax.lax.fori_loop(0, _size(items), visit, start)[1]

    def when(self, flag: jax.Array, function: Callable[[], Tree], otherwise: Tree) -> Tree:
        return jax.lax.cond(flag, function, lambda: otherwise)

    def solve(self, matrix: jax.Array, right: jax.Array) -> jax.Array:
        return linear.by_leaves_first(matrix, right)

    def inverse_forms(self, matrix: jax.Array, rows: jax.Array) -> jax.Array:
        return linear.inverse_forms(matrix, rows)

    def down_tree(self, join: Callable[[Tree, Tree], Tree], own: Tree, parents: np.ndarray) -> Tree:
        leaves, tree = jax.tree.flatten(own)
        rows = zip(*(jax.lax.split(x, [1] * len(x)) for x in leaves), strict=True)
        local = [jax.tree.unflatten(tree, x) for x in rows]

        @functools.cache
        def whole(i: int) -> Tree:
            return join(whole(int(parents[i])), local[i]) if i else local[0]

        return concatenated([whole(i) for i in range(len(local))])


def _room(one: Any, size: int) -> Any:
    return jax.tree.map(lambda x: jax.lax.empty((size, *x.shape), x.dtype), one)


def _empty(like: Any, size: int) -> Rows:
    return Rows(_room(jax.eval_shape(lambda x: row(x, 0), like), size), jnp.zeros((), int))


@jax.jit
def _appended(rows: Rows, item: Any, is_used: jax.Array) -> Rows:
    items = ROLLED.when(is_used, lambda: _written(rows.items, item, rows.used), rows.items)
    return Rows(items, rows.used + is_used)


def _extended(rows: Rows, more: Rows) -> Rows:
    if more.used.ndim:
        return jax.lax.scan(lambda x, y: (_appended(x, *y), None), rows, more, unroll=True)[0]
    return jax.lax.fori_loop(
        0, more.used, lambda i, x: _appended(x, row(more.items, i), jnp.ones((), bool)), rows
    )


def _written(items: Any, one: Any, i: jax.Array) -> Any:
    return jax.tree.map(
        lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, i, 0, allow_negative_indices=False),
        items,
        one,
    )


WIDE, ROLLED = Wide(), Rolled()
