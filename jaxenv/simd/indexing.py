"""Reads and writes at indices, known or computed. None can reach outside its array."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from jaxenv.simd.algebra import Algebra
from jaxenv.simd.functions import Scalar
from jaxenv.simd.graph import BOOL, INDEX, Node
from jaxenv.simd.values import (
    Table,
    Value,
    as_array,
    as_nodes,
    as_table,
    boxed,
    check_size,
    each,
    is_constant,
)

Start = int | Scalar
"""Where a window begins along one axis, within range."""

_SHORT = 5  # rows, up to which an array is written by selects and stays out of memory


def read(graph: Algebra, value: Value, starts: Sequence[Start], sizes: Sequence[int]) -> np.ndarray:
    """A window of nodes."""
    axes = [axis for axis, start in enumerate(starts) if isinstance(start, Scalar)]
    known = _known_part(starts, sizes)
    if isinstance(value, Table) and axes in ([], [0]):
        rows = _rows(graph, starts[0], sizes[0], value.columns.ndim)
        return each(graph.load, value.columns[known[1:]], rows)
    part = as_array(graph, value)[known]
    if not axes:
        return as_nodes(graph, part)
    part = np.moveaxis(part, axes, range(len(axes)))
    extents, rest = part.shape[: len(axes)], part.shape[len(axes) :]
    columns = part.reshape(math.prod(extents), -1).T
    window = np.empty([*(sizes[axis] for axis in axes), len(columns)], object)
    for offsets in np.ndindex(window.shape[:-1]):
        index: Any = 0
        for axis, extent, offset in zip(axes, extents, offsets, strict=True):
            index = index * extent + starts[axis] + offset
        window[offsets] = [
            graph.load(graph.constant(column, column.dtype), index.node)
            if is_constant(column) and len(column) > _SHORT
            else graph.pick(as_nodes(graph, column).tolist(), index.node)
            for column in columns
        ]
    return np.moveaxis(window.reshape(window.shape[:-1] + rest), range(len(axes)), axes)


def write(graph: Algebra, value: Value, starts: Sequence[Start], window: np.ndarray) -> Value:
    axes = [axis for axis, start in enumerate(starts) if isinstance(start, Scalar)]
    known = _known_part(starts, window.shape)
    if axes in ([], [0]) and (isinstance(value, Table) or (axes and len(value) > _SHORT)):
        columns = as_table(graph, value).columns.copy()
        for i, row in enumerate(_rows(graph, starts[0], len(window), 0)):
            before = columns[known[1:]]
            before[...] = each(graph.store, before, boxed(row), window[i, ...])
        return Table(value.shape[0], columns)
    result = as_nodes(graph, value).copy()
    choices = [result.shape[axis] - window.shape[axis] + 1 for axis in axes]
    check_size(math.prod(choices) * window.size, "a write that chooses among {:,} places")
    for choice in np.ndindex(*choices):
        is_here, place = graph.constant(True, BOOL), list(known)
        for axis, start in zip(axes, choice, strict=True):
            index: Any = starts[axis]
            is_here = graph.binary("and", is_here, index.equals(start).node)
            place[axis] = slice(start, start + window.shape[axis])
        part = result[tuple(place)]
        part[...] = each(graph.select, boxed(is_here), window, part)
    return result


def _known_part(starts: Sequence[Start], sizes: Sequence[int]) -> Any:
    slices = [
        slice(None) if isinstance(start, Scalar) else slice(start, start + size)
        for start, size in zip(starts, sizes, strict=False)
    ]
    return *slices, ...


def _rows(graph: Algebra, start: Start, count: int, more_axes: int) -> np.ndarray:
    first = start if isinstance(start, Scalar) else Scalar(graph, graph.constant(start, INDEX))
    return np.array([(first + i).node for i in range(count)], object).reshape(-1, *[1] * more_axes)


def _clamped(graph: Algebra, index: Node, last: int) -> Start:
    if index.value is not None or not last:
        return min(max(int(index.value or 0), 0), last)
    return Scalar(graph, index).clip(0, min(last, np.iinfo(index.dtype).max)).astype(INDEX)


def _starts(
    graph: Algebra, value: Value, indices: dict[int, Node], sizes: Sequence[int]
) -> list[Start]:
    return [
        _clamped(graph, indices[axis], value.shape[axis] - size) if axis in indices else 0
        for axis, size in enumerate(sizes)
    ]


def _is_inside(graph: Algebra, indices: dict[int, Node], starts: Sequence[Start]) -> np.ndarray:
    inside = graph.constant(True, BOOL)
    for axis, index in indices.items():
        start = starts[axis]
        start = start.astype(index.dtype) if isinstance(start, Scalar) else start
        inside = graph.binary("and", inside, Scalar(graph, index).equals(start).node)
    return boxed(inside)


def _index_vectors(
    graph: Algebra, indices: Value, axes: Sequence[int], batched: Sequence[int], by: Sequence[int]
) -> Iterator[tuple[Any, dict[int, Node]]]:
    """Each place among the indices, with its index into each of the operand's axes."""
    nodes = as_nodes(graph, indices)
    for place in np.ndindex(nodes.shape[:-1]):
        own = {axis: graph.constant(place[i], INDEX) for axis, i in zip(batched, by, strict=True)}
        yield (*place, ...), dict(zip(axes, nodes[place], strict=True)) | own


def dynamic_slice(graph: Algebra, value: Value, *indices: Value, slice_sizes: Any) -> np.ndarray:
    nodes = {axis: as_nodes(graph, index).item() for axis, index in enumerate(indices)}
    return read(graph, value, _starts(graph, value, nodes, slice_sizes), slice_sizes)


def dynamic_update_slice(graph: Algebra, value: Value, update: Value, *indices: Value) -> Value:
    nodes = {axis: as_nodes(graph, index).item() for axis, index in enumerate(indices)}
    starts = _starts(graph, value, nodes, update.shape[: len(nodes)])
    return write(graph, value, starts, as_nodes(graph, update))


def gather(
    graph: Algebra,
    value: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> np.ndarray:
    numbers, batch = dimension_numbers, indices.shape[:-1]
    batched = numbers.operand_batching_dims, numbers.start_indices_batching_dims
    dropped = (*numbers.collapsed_slice_dims, *batched[0])
    kept = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    shape = (*batch, *kept, *value.shape[len(slice_sizes) :])
    check_size(math.prod(shape))
    result = np.empty(shape, object)
    for place, index in _index_vectors(graph, indices, numbers.start_index_map, *batched):
        starts = _starts(graph, value, index, slice_sizes)
        window = read(graph, value, starts, slice_sizes)
        if mode == GatherScatterMode.FILL_OR_DROP and window.size:
            fill = boxed(graph.constant(fill_value, window.flat[0].dtype))
            window = each(graph.select, _is_inside(graph, index, starts), window, fill)
        result[place] = window.reshape(shape[len(batch) :])
    return np.moveaxis(result, range(len(batch), len(batch) + len(kept)), numbers.offset_dims)


def scatter(
    graph: Algebra,
    value: Value,
    indices: Value,
    updates: Value,
    *,
    combine: Callable[[Node, Node], Node],
    dimension_numbers: Any,
    mode: GatherScatterMode,
    **_: Any,
) -> Value:
    """`combine` gives an element from the old one and its update."""
    numbers, count = dimension_numbers, len(indices.shape) - 1
    batched = numbers.operand_batching_dims, numbers.scatter_indices_batching_dims
    last_axes = range(count, count + len(numbers.update_window_dims))
    windows = np.moveaxis(as_nodes(graph, updates), numbers.update_window_dims, last_axes)
    axes = numbers.scatter_dims_to_operand_dims
    for place, index in _index_vectors(graph, indices, axes, *batched):
        update = np.expand_dims(windows[place], (*numbers.inserted_window_dims, *batched[0]))
        starts = _starts(graph, value, index, update.shape)
        old = read(graph, value, starts, update.shape)
        new = each(combine, old, update)
        if mode != GatherScatterMode.CLIP:
            new = each(graph.select, _is_inside(graph, index, starts), new, old)
        value = write(graph, value, starts, new)
    return value
