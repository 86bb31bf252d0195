"""JAX's operations along axes: sums, products of matrices, extremes and sorts."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxenv.simd import arithmetic
from jaxenv.simd.algebra import Algebra
from jaxenv.simd.arithmetic import Rule, extreme
from jaxenv.simd.functions import Scalar, where
from jaxenv.simd.graph import BOOL, INDEX, Node
from jaxenv.simd.values import Value, as_nodes, check_size, checked_dtype


def _combine(graph: Algebra, op: str) -> Callable[[Node, Node], Node]:
    if op in ("min", "max"):
        return functools.partial(extreme, graph, op)
    return functools.partial(graph.binary, op)


def _along(
    function: Callable[[list[Node]], Any], x: np.ndarray, axes: Sequence[int], *count: int
) -> np.ndarray:
    """Applies a function to each line along `axes`. It gives one node, or `count` of them."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    lines = x.transpose([*kept, *axes]).reshape(math.prod(shape), -1 if x.size else 0)
    results = np.empty((len(lines), *count), object)
    for i, line in enumerate(lines.tolist()):
        results[i] = function(line)
    return results.reshape((*shape, *count))


def _identity(op: str, dtype: np.dtype) -> Any:
    if op not in ("min", "max"):
        return np.asarray({"and": -1, "mul": 1}.get(op, 0)).astype(dtype)
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    return op == "min" if dtype == BOOL else np.inf if op == "min" else -np.inf


def _reduction(op: str) -> Rule:
    def rule(graph: Algebra, x: Value, *, axes: Sequence[int], out: Any, **_: Any) -> np.ndarray:
        def reduced(line: list[Node]) -> Node:
            line = line or [graph.constant(_identity(op, out.dtype), out.dtype)]
            return functools.reduce(_combine(graph, op), line)

        return _along(reduced, as_nodes(graph, x), axes)

    return rule


def _cumulative(op: str) -> Rule:
    def rule(graph: Algebra, x: Value, *, axis: int, reverse: bool, **_: Any) -> np.ndarray:
        def scanned(line: list[Node]) -> list[Node]:
            return list(itertools.accumulate(line[::way], _combine(graph, op)))[::way]

        way = -1 if reverse else 1
        return np.moveaxis(_along(scanned, as_nodes(graph, x), [axis], x.shape[axis]), -1, axis)

    return rule


def _is_nan(x: Scalar) -> Scalar:
    is_possible = x.node.dtype.kind == "f" and not x.graph.is_relaxed
    return x.apply("ne", x) if is_possible else Scalar(x.graph, x.graph.constant(False, BOOL))


def _comes_before(x: Scalar, y: Scalar) -> Scalar:
    """In ascending order, with NaN last."""
    return (x < y) | (_is_nan(y) & _is_nan(x).apply("not"))


def _extreme_place(is_better: Callable[[Scalar, Scalar], Scalar]) -> Rule:
    def rule(graph: Algebra, x: Value, *, axes: Any, index_dtype: Any, **_: Any) -> np.ndarray:
        def place(line: list[Node]) -> Node:
            best = Scalar(graph, line[0])
            found = Scalar(graph, graph.constant(0, checked_dtype(index_dtype)))
            for i, node in enumerate(line[1:], 1):
                other = Scalar(graph, node)
                wins = is_better(other, best) | (_is_nan(other) & _is_nan(best).apply("not"))
                best, found = where(wins, other, best), where(wins, i, found)
            return found.node

        return _along(place, as_nodes(graph, x), axes)

    return rule


def _sort(
    graph: Algebra,
    arrays: Sequence[np.ndarray],
    is_before: Callable[[Any, Any], Scalar],
    count: int,
) -> list[np.ndarray]:
    """The first `count` along the last axis, stably. Each row is inserted in its turn."""
    check_size(arrays[0].size * count, "a sort of {:,} comparisons")
    results = [np.empty((*x.shape[:-1], count), object) for x in arrays]
    for place in np.ndindex(arrays[0].shape[:-1]):
        rows: list[list[Scalar]] = []
        for nodes in zip(*(x[place] for x in arrays), strict=True):
            new = moved = [Scalar(graph, node) for node in nodes]
            for i, old in enumerate(rows):
                yields = is_before(new, old)
                rows[i] = [where(yields, x, y) for x, y in zip(moved, old, strict=True)]
                moved = [where(yields, y, x) for x, y in zip(moved, old, strict=True)]
            rows = [*rows, moved][:count]
        for i, result in enumerate(results):
            result[place] = [row[i].node for row in rows]
    return results


def _sorted(graph: Algebra, *operands: Value, dimension: int, num_keys: int, **_: Any) -> Any:
    def is_before(x: list[Scalar], y: list[Scalar]) -> Scalar:
        result = _comes_before(x[num_keys - 1], y[num_keys - 1])
        for i in reversed(range(num_keys - 1)):
            result = _comes_before(x[i], y[i]) | (_comes_before(y[i], x[i]).apply("not") & result)
        return result

    arrays = [np.moveaxis(as_nodes(graph, x), dimension, -1) for x in operands]
    results = _sort(graph, arrays, is_before, arrays[0].shape[-1])
    return [np.moveaxis(x, -1, dimension) for x in results]


def _top_k(graph: Algebra, x: Value, *, k: int, axis: int = -1, **_: Any) -> Any:
    values = np.moveaxis(as_nodes(graph, x), axis, -1)
    places = as_nodes(
        graph, np.broadcast_to(np.arange(values.shape[-1], dtype=INDEX), values.shape)
    )
    results = _sort(graph, [values, places], lambda x, y: _comes_before(y[0], x[0]), k)
    return [np.moveaxis(x, -1, axis) for x in results]


def _dot(graph: Algebra, a: Value, b: Value, *, dimension_numbers: Any, out: Any, **_: Any) -> Any:
    def matrices(x: Value, summed: Sequence[int], batch: Sequence[int]) -> np.ndarray:
        free = [axis for axis in range(len(x.shape)) if axis not in (*summed, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        nodes = as_nodes(graph, arithmetic.RULES["convert_element_type"](graph, x, new_dtype=dtype))
        return nodes.transpose([*batch, *free, *summed]).reshape(sizes)

    dtype = checked_dtype(out.dtype)
    zero = graph.constant(0, dtype)
    left, right = map(matrices, (a, b), *dimension_numbers)
    counts = [(x != zero) | (not graph.is_relaxed) for x in (left, right)]
    check_size(int((counts[0].sum(1) * counts[1].sum(1)).sum()), "a product of {:,} terms")
    result = np.full((*left.shape[:2], right.shape[1]), zero, object)
    times, plus = ("and", "or") if dtype == BOOL else ("mul", "add")
    terms = np.nonzero(counts[0][:, :, None] & counts[1][:, None])
    for i, row, column, k in zip(*(x.tolist() for x in terms), strict=True):
        term = graph.binary(times, left[i, row, k], right[i, column, k])
        result[i, row, column] = graph.binary(plus, result[i, row, column], term)
    return result.reshape(out.shape)


RULES: dict[str, Rule] = {
    "argmax": _extreme_place(lambda x, y: x > y),
    "argmin": _extreme_place(lambda x, y: x < y),
    "cummax": _cumulative("max"),
    "cummin": _cumulative("min"),
    "cumprod": _cumulative("mul"),
    "cumsum": _cumulative("add"),
    "dot_general": _dot,
    "reduce_and": _reduction("and"),
    "reduce_max": _reduction("max"),
    "reduce_min": _reduction("min"),
    "reduce_or": _reduction("or"),
    "reduce_prod": _reduction("mul"),
    "reduce_sum": _reduction("add"),
    "reduce_xor": _reduction("xor"),
    "sort": _sorted,
    "top_k": _top_k,
}
"""These also take `out`, the shape and type of their first result."""
