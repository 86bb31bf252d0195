"""JAX's arithmetic as ONNX operators. A rule takes the graph, then operands and parameters."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxenv.exporting.onnx_graph import Graph, Tensor, dtype_of, shape_of

Rule = Callable[..., Any]

_SAME_NAME = (
    *(
        "abs",
        "acos",
        "acosh",
        "add",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "ceil",
        "cos",
        "cosh",
        "div",
    ),
    *("erf", "exp", "floor", "log", "max", "min", "mul", "neg", "sign", "sin", "sinh", "sqrt"),
    *("sub", "tan", "tanh"),
)
_COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater"}
_COMPARISONS |= {"le": "LessOrEqual", "lt": "Less"}


class UnsupportedError(Exception):
    """Names an operation that ONNX is not given."""


def _plain(operator: str, dtype: Any = None, **options: Any) -> Rule:
    return lambda graph, *x, **_: graph.elementwise(operator, *x, dtype=dtype, **options)


def _logical(operator: str) -> Rule:
    def rule(graph: Graph, *x: Any, **_: Any) -> Tensor:
        if dtype_of(x[0]) != np.bool_:
            raise UnsupportedError("an operation on bits")
        return graph.elementwise(operator, *x)

    return rule


def where(graph: Graph, flag: Any, if_true: Any, if_false: Any) -> Tensor:
    if dtype_of(if_true) == np.bool_:  # which runtimes' Where lacks
        numbers = (graph.cast(x, float) for x in (if_true, if_false))
        return graph.cast(graph.elementwise("Where", flag, *numbers), bool)
    return graph.elementwise("Where", flag, if_true, if_false)


def select(graph: Graph, which: Any, *cases: Any) -> Any:
    if dtype_of(which) == np.bool_:
        return where(graph, which, *cases[::-1])
    result = cases[0]
    for index, case in enumerate(cases[1:], start=1):
        result = where(graph, graph.elementwise("Equal", which, index, dtype=bool), case, result)
    return result


def _power(graph: Graph, x: Any, *, y: int) -> Tensor:
    return graph.elementwise("Pow", x, np.float32(y), dtype=dtype_of(x))


def _round(graph: Graph, x: Tensor, *, rounding_method: Any) -> Tensor:
    if "EVEN" in rounding_method.name:
        return graph.elementwise("Round", x)
    f = graph.elementwise
    return f("Mul", f("Sign", x), f("Floor", f("Add", f("Abs", x), 0.5)))


def _atan2(graph: Graph, y: Any, x: Any) -> Tensor:
    """By the half angle, from whichever of its two formulas does not cancel."""
    f = graph.elementwise
    radius = f("Sqrt", f("Add", f("Mul", x, x), f("Mul", y, y)))
    is_behind, far = f("Less", x, 0.0, dtype=bool), f("Max", f("Add", radius, f("Abs", x)), 1e-30)
    near = f("Mul", f("Atan", f("Div", y, far)), 2.0)
    half_turn = where(graph, f("Less", y, 0.0, dtype=bool), -math.pi, math.pi)
    return where(graph, is_behind, f("Sub", half_turn, near), near)


def _reduce(operator: str) -> Rule:
    def rule(graph: Graph, x: Tensor, *, axes: Any, **_: Any) -> Tensor:
        if not axes:
            return x
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        numbers, shifted = graph.cast(x, float if x.dtype == bool else x.dtype), np.add(axes, 1)
        if operator == "ReduceSum":  # which alone takes its axes as an operand, in this opset
            name = graph.node(operator, numbers, shifted, keepdims=0)
        else:
            name = graph.node(operator, numbers, axes=shifted.tolist(), keepdims=0)
        return graph.cast(Tensor(name, shape, numbers.dtype), x.dtype)

    return rule


def _arg(operator: str) -> Rule:
    def rule(graph: Graph, x: Tensor, *, axes: Any, **_: Any) -> Tensor:
        name = graph.node(operator, graph.cast(x, float), axis=axes[0] + 1, keepdims=0)
        return Tensor(name, x.shape[: axes[0]] + x.shape[axes[0] + 1 :], np.dtype(np.int64))

    return rule


def _cumsum(graph: Graph, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    return x._replace(name=graph.node("CumSum", x, axis + 1, reverse=int(reverse)))


def _dot(graph: Graph, left: Any, right: Any, *, dimension_numbers: Any, **_: Any) -> Tensor:
    """As (batch, m, k) @ (batch, k, n)."""
    (summed, batch), matrices, free_sizes = dimension_numbers, [], []
    for side, x in enumerate((left, right)):
        shape = shape_of(x)
        free = [i for i in range(len(shape)) if i not in (*summed[side], *batch[side])]
        groups = (summed[side], free) if side else (free, summed[side])
        sizes = [math.prod(shape[i] for i in group) for group in groups]
        shared = [shape[i] for i in batch[side]]
        x = graph.transpose(graph.cast(x, float), [*batch[side], *groups[0], *groups[1]])
        matrices.append(graph.reshape(x, [*shared, *sizes]))
        free_sizes += [shape[i] for i in free]
    shape = (*shape_of(matrices[0])[:-1], shape_of(matrices[1])[-1])
    product = Tensor(graph.node("MatMul", *matrices), shape, np.dtype(np.float32))
    return graph.reshape(product, [*shared, *free_sizes])


def _convolve(graph: Graph, x: Any, kernel: Any, *, dimension_numbers: Any, **p: Any) -> Tensor:
    if isinstance(kernel, Tensor) or {*p["lhs_dilation"], p["batch_group_count"]} != {1}:
        raise UnsupportedError("a transposed convolution, or one with a computed kernel")
    of_input, of_kernel, of_output = dimension_numbers
    x, kernel = graph.transpose(x, of_input), np.transpose(kernel, of_kernel)
    (low, high), strides = np.transpose(p["padding"]), list(p["window_strides"])
    name = graph.node(
        "Conv",
        graph.node("Reshape", x, [-1, *x.shape[1:]]),
        kernel,
        strides=strides,
        pads=[*low.tolist(), *high.tolist()],
        dilations=list(p["rhs_dilation"]),
        group=p["feature_group_count"],
    )
    spans = (np.array(kernel.shape[2:]) - 1) * p["rhs_dilation"] + 1
    sizes = (np.array(x.shape[2:]) + low + high - spans) // strides + 1
    shape = (x.shape[0], len(kernel), *sizes.tolist())
    result = Tensor(graph.node("Reshape", name, [-1, *shape]), shape, x.dtype)
    return graph.transpose(result, np.argsort(of_output).tolist())


def _formula(function: Callable[..., Any]) -> Rule:
    """From a function of `Graph.elementwise` and the operands."""
    return lambda graph, *x, **_: function(graph.elementwise, *x)


RULES: dict[str, Rule] = {
    **{name: _plain(name.capitalize()) for name in _SAME_NAME},
    **{name: _plain(operator, bool) for name, operator in _COMPARISONS.items()},
    **{name: _logical(name.capitalize()) for name in ("and", "not", "or", "xor")},
    **{f"reduce_{x}": _reduce(f"Reduce{x.capitalize()}") for x in ("max", "min", "prod", "sum")},
    "add_any": _plain("Add"),
    "argmax": _arg("ArgMax"),
    "argmin": _arg("ArgMin"),
    "atan2": _atan2,
    "clamp": _formula(lambda f, low, x, high: f("Min", f("Max", x, low), high)),
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda graph, x, new_dtype, **_: graph.cast(x, new_dtype),
    "cumsum": _cumsum,
    "dot_general": _dot,
    "erfc": _formula(lambda f, x: f("Sub", 1.0, f("Erf", x))),
    "exp2": _formula(lambda f, x: f("Pow", 2.0, x)),
    "expm1": _formula(lambda f, x: f("Sub", f("Exp", x), 1.0)),
    "integer_pow": _power,
    "is_finite": _formula(lambda f, x: f("Less", f("Abs", x), np.inf, dtype=bool)),
    "log1p": _formula(lambda f, x: f("Log", f("Add", x, 1.0))),
    "logistic": _plain("Sigmoid"),
    "ne": _formula(lambda f, x, y: f("Not", f("Equal", x, y, dtype=bool))),
    "pow": _formula(lambda f, x, y: f("Pow", x, y, dtype=dtype_of(x))),
    "reduce_and": _reduce("ReduceMin"),
    "reduce_or": _reduce("ReduceMax"),
    "rem": _plain("Mod", fmod=1),
    "round": _round,
    "rsqrt": _formula(lambda f, x: f("Reciprocal", f("Sqrt", x))),
    "select_n": select,
    "square": functools.partial(_power, y=2),
}
