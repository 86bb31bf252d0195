"""JAX's operations that only move values, as ONNX operators."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxenv.exporting import arithmetic
from jaxenv.exporting.arithmetic import Rule, UnsupportedError
from jaxenv.exporting.onnx_graph import Graph, Tensor, dtype_of, shape_of

# With the operands that hold values, where others hold indices.
_MOVING: dict[str, Sequence[int] | None] = {
    **dict.fromkeys(("pad", "rev", "slice", "split", "stack", "tile", "unstack")),
    "dynamic_slice": [0],
    "dynamic_update_slice": [0, 1],
    "gather": [0],
    "scatter": [0, 2],
}


def apply(graph: Graph, primitive: Any, operands: list[Any], params: dict[str, Any]) -> Any:
    if primitive.name in _RULES:
        return _RULES[primitive.name](graph, *operands, **params)
    if primitive.name == "scatter-add" and not isinstance(operands[1], Tensor):
        x, at, added = operands
        return _scatter_add(graph, primitive, x, at, added, params)
    if primitive.name in _MOVING:
        return _moved(graph, primitive, operands, params)
    raise UnsupportedError(f"the operation {primitive.name}")


def _moved(graph: Graph, primitive: Any, operands: list[Any], params: dict[str, Any]) -> Any:
    """JAX moves the values' indices, which then say where each result comes from."""
    data, numbered, count = _MOVING[primitive.name] or range(len(operands)), list(operands), 0
    for i in data:
        size = math.prod(shape := shape_of(operands[i]))
        numbered[i], count = (
            np.arange(count, count + size, dtype=np.int32).reshape(shape),
            count + size,
        )
    flat = [graph.reshape(operands[i], [np.size(numbered[i])]) for i in data]
    if is_computed := any(isinstance(x, Tensor) for x in numbered):
        if len(data) > 1:
            raise UnsupportedError("a write at a computed index")
        numbered[1:] = [np.zeros(shape_of(x), np.int32) for x in numbered[1:]]
    if "fill_value" in params:
        params = params | {"fill_value": -1}
    found = primitive.bind(*numbered, **params)
    places = [np.asarray(x) for x in (found if primitive.multiple_results else [found])]
    if any((x < 0).any() for x in places):
        raise UnsupportedError("an index out of bounds")
    if is_computed:
        shift = _shift(graph, operands, params, places[0].shape)
        return graph.take(flat[0], graph.elementwise("Add", places[0], shift))
    values = graph.concatenate(flat)
    results = [graph.take(values, x) if x.size else x.astype(values.dtype) for x in places]
    return results if primitive.multiple_results else results[0]


def _shift(graph: Graph, operands: list[Any], params: dict[str, Any], shape: Any) -> Tensor:
    """How far computed starts move a slice or a gather in its flattened operand."""
    (x, *starts), f = operands, graph.elementwise
    sizes, axes, outer = np.array(shape_of(x)), list(range(len(starts))), [1] * len(shape)
    if numbers := params.get("dimension_numbers"):
        axes = list(numbers.start_index_map)
        outer = [1 if i in numbers.offset_dims else n for i, n in enumerate(shape)]
        start = graph.reshape(starts[0], [math.prod(outer), len(axes)])
    else:
        start = graph.concatenate([graph.reshape(x, [1, 1]) for x in starts], axis=1)
    strides = np.r_[np.cumprod(sizes[:0:-1])[::-1], 1][axes]
    start = f("Min", f("Max", start, 0), (sizes - params["slice_sizes"])[axes])
    return graph.reshape(
        arithmetic.RULES["reduce_sum"](graph, f("Mul", start, strides), axes=(1,)), outer
    )


def _scatter_add(graph: Graph, primitive: Any, x: Any, at: Any, added: Any, params: Any) -> Tensor:
    """It is linear in what is added, so its Jacobian does the work."""
    shape, size = shape_of(x), math.prod(shape_of(added))
    zeros = np.zeros(shape, np.float32), np.zeros(shape_of(added), np.float32)
    jacobian = jax.jacfwd(lambda y: primitive.bind(zeros[0], at, y, **params))(zeros[1])
    product = arithmetic.RULES["dot_general"](
        graph,
        graph.batched(graph.reshape(added, [size])),
        np.reshape(jacobian, (-1, size)),
        dimension_numbers=(((0,), (1,)), ((), ())),
    )
    return graph.elementwise("Add", x, graph.cast(graph.reshape(product, shape), dtype_of(x)))


def _pool(reduction: str, fill: float) -> Rule:
    def rule(graph: Graph, x: Tensor, *, window_dimensions: Any, **params: Any) -> Tensor:
        if {*params["base_dilation"], *params["window_dilation"]} != {1}:
            raise UnsupportedError("a dilated pooling")
        size = math.prod(x.shape)
        places = np.pad(np.arange(size).reshape(x.shape), params["padding"], constant_values=size)
        steps = tuple(slice(None, None, stride) for stride in params["window_strides"])
        windows = sliding_window_view(places, window_dimensions)[steps]
        values = graph.concatenate([graph.reshape(x, [size]), np.full(1, fill, x.dtype)])
        taken = graph.take(values, windows.reshape(*windows.shape[: len(x.shape)], -1))
        return arithmetic.RULES[reduction](graph, taken, axes=(len(x.shape),))

    return rule


def _broadcast(graph: Graph, x: Tensor, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return graph.broadcast(graph.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


def _reshape(graph: Graph, x: Tensor, *, new_sizes: Any, dimensions: Any, **_: Any) -> Tensor:
    return graph.reshape(graph.transpose(x, dimensions) if dimensions else x, new_sizes)


def _squeeze(graph: Graph, x: Tensor, *, dimensions: Any) -> Tensor:
    return graph.reshape(x, [size for i, size in enumerate(x.shape) if i not in dimensions])


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("copy", "name", "stop_gradient"), lambda graph, x, **_: x),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, *parts, dimension: graph.concatenate(parts, dimension),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda graph, *x, **_: x),
    "reduce_window_max": _pool("reduce_max", -np.inf),
    "reduce_window_sum": _pool("reduce_sum", 0),
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": lambda graph, x, permutation: graph.transpose(x, permutation),
}
