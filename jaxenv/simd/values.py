"""The three forms of an array while a function is being scalarised."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxenv.simd.algebra import Algebra
from jaxenv.simd.graph import INDEX, MOST_IN_ONE_ARRAY, Node, UnsupportedError

_DTYPES = {
    name: np.dtype(name)
    for name in (
        "bool",
        "float32",
        "float64",
        *(f"{u}int{8 << n}" for u in ("", "u") for n in range(4)),
    )
}


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """An array in memory, whose first axis can be read and written at a computed index."""

    length: int
    columns: np.ndarray  # of nodes, in the shape of the other axes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.length, *self.columns.shape


Value = np.ndarray | Table
"""An array of numbers is a constant, and any other holds nodes. A key has its words last."""


def checked_dtype(dtype: Any) -> np.dtype:
    name = str(np.dtype(dtype))
    if name not in _DTYPES:
        raise UnsupportedError(f"values of type {name}")
    return _DTYPES[name]


def is_key(array: Any) -> bool:
    is_plain = isinstance(array.dtype, np.dtype)  # the quick answer, for most
    return not is_plain and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def check_size(count: int, what: str = "an array of {:,} values") -> None:
    if count > MOST_IN_ONE_ARRAY:
        raise UnsupportedError(f"{what.format(count)}, where {MOST_IN_ONE_ARRAY:,} is the most")


def boxed(node: Node) -> np.ndarray:
    array = np.empty((), object)
    array[()] = node
    return array


def each(function: Callable[..., Node], *arrays: np.ndarray) -> np.ndarray:
    """Applies a function of nodes, with broadcasting."""
    check_size(np.broadcast(*arrays).size)
    result = np.frompyfunc(function, len(arrays), 1)(*arrays)
    return result if isinstance(result, np.ndarray) else boxed(result)


def is_constant(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != object


def as_array(graph: Algebra, value: Value) -> np.ndarray:
    """Nodes, or a constant."""
    if not isinstance(value, Table):
        return value
    check_size(math.prod(value.shape))
    rows = as_nodes(graph, np.arange(value.length, dtype=INDEX))
    return each(graph.load, value.columns, rows.reshape(-1, *[1] * value.columns.ndim))


def as_nodes(graph: Algebra, value: Value) -> np.ndarray:
    array = as_array(graph, value)
    if array.dtype == object:
        return array
    check_size(array.size)
    dtype = checked_dtype(array.dtype)
    nodes = np.empty(array.size, object)
    nodes[:] = [graph.constant(x, dtype) for x in array.ravel().tolist()]
    return nodes.reshape(array.shape)


def as_table(graph: Algebra, value: Value) -> Table:
    if isinstance(value, Table):
        return value
    columns = np.empty(value.shape[1:], object)
    for place in np.ndindex(columns.shape):
        column = value[:, *place]
        is_known = is_constant(value)
        columns[place] = (
            graph.constant(column, column.dtype) if is_known else graph.table(list(column))
        )
    return Table(len(value), columns)


def empty_table(graph: Algebra, shape: tuple[int, ...], dtype: np.dtype) -> Table:
    columns = each(lambda _: graph.empty(dtype, shape[0]), np.empty(shape[1:], object))
    return Table(shape[0], columns)
