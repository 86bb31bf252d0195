"""JAX's operations that work element by element, as operations on nodes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxenv.simd import functions
from jaxenv.simd.algebra import Algebra
from jaxenv.simd.functions import Scalar, where
from jaxenv.simd.graph import BOOL, INDEX, Node, UnsupportedError
from jaxenv.simd.values import Value, as_nodes, checked_dtype, each, is_constant

Rule = Callable[..., Any]
"""Takes the graph, an operation's operands and its parameters, and returns its results."""

_UNARY = (
    *("neg", "not", "sqrt", "floor", "ceil", "tan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("cbrt", "exp2", "expm1", "erf", "erfc"),
)
_BINARY = ("and", "or", "xor", "lt", "le", "eq", "ne", "nextafter")


def _direct(op: str, is_swapped: bool = False) -> Rule:
    def rule(graph: Algebra, *operands: Value, out_dtype: Any = None, **_: Any) -> np.ndarray:
        if out_dtype is not None:
            operands = tuple(_converted(graph, x, new_dtype=out_dtype) for x in operands)
        function = functools.partial(graph.unary if len(operands) == 1 else graph.binary, op)
        return each(function, *(as_nodes(graph, x) for x in operands[:: -1 if is_swapped else 1]))

    return rule


def _sparse(op: str) -> Rule:
    """As `_direct`, but quick over the many zeros of a sparse matrix."""
    direct = _direct(op)

    def rule(graph: Algebra, x: Value, y: Value, **params: Any) -> np.ndarray:
        if not graph.is_relaxed or params.get("out_dtype") or math.prod(y.shape + x.shape) < 200:
            return direct(graph, x, y, **params)
        x, y = np.broadcast_arrays(as_nodes(graph, x), as_nodes(graph, y))
        zero = graph.constant(0, x.flat[0].dtype)
        result = np.where(x == zero, x, y) if op == "mul" else x.copy()
        is_needed = (result if op == "mul" else y) != zero
        result[is_needed] = direct(graph, x[is_needed], y[is_needed])
        return result

    return rule


def of_scalars(function: Callable[..., Scalar], *names: str) -> Rule:
    """The rule for a function of `Scalar`s and of the parameters that are named."""

    def rule(graph: Algebra, *operands: Value, **params: Any) -> np.ndarray:
        extra = [params[name] for name in names]
        return each(
            lambda *nodes: function(*(Scalar(graph, x) for x in nodes), *extra).node,
            *(as_nodes(graph, x) for x in operands),
        )

    return rule


def extreme(graph: Algebra, op: str, x: Node, y: Node) -> Node:
    return graph.binary({"min": "and", "max": "or"}[op] if x.dtype == BOOL else op, x, y)


def _extreme(op: str) -> Rule:
    return lambda graph, x, y: each(
        functools.partial(extreme, graph, op), as_nodes(graph, x), as_nodes(graph, y)
    )


def _quotient(op: str, x: Scalar, y: Scalar) -> Scalar:
    """With XLA's answers to the divisions of integers that would stop a CPU."""
    if x.node.dtype.kind == "f":
        return x.apply(op, y)
    ones = x.like(0).apply("not")
    is_negation = y.equals(ones) if x.node.dtype.kind == "i" else y.equals(0)
    result = x.apply(op, where(y.equals(0) | is_negation, 1, y))
    if op == "div":
        return where(y.equals(0), ones, where(is_negation, -x, result))
    return where(y.equals(0), x, result)


def _shifted(op: str, kind: str, x: Scalar, count: Scalar) -> Scalar:
    """A shift by the width or more leaves nothing but the sign."""
    size, width = x.node.dtype.itemsize, 8 * x.node.dtype.itemsize
    count, dtype = count.view(np.dtype(f"u{size}")), np.dtype(f"{kind}{size}")
    result = x.view(dtype).apply(op, count.apply("min", width - 1).view(dtype))
    return (result if kind == "i" else where(count < width, result, 0)).view(x.node.dtype)


def _sign(x: Scalar) -> Scalar:
    positive = where(x > 0, 1, x)
    return positive if x.node.dtype.kind == "u" else where(x < 0, -1, positive)


def _rounded(x: Scalar, method: int) -> Scalar:
    if method:  # to the nearest even
        return x.apply("rint")
    whole = abs(x).apply("floor")
    return _sign(x) * where(abs(x) - whole >= 0.5, whole + 1, whole)


def _saturated(x: Scalar, dtype: np.dtype) -> Scalar:
    limits = np.iinfo(dtype)
    is_large = x >= float(limits.max)
    whole = where(is_large | x.apply("ne", x), 0, x.apply("max", limits.min)).astype(dtype)
    return where(is_large, limits.max, whole)


def _converted(graph: Algebra, value: Value, *, new_dtype: Any, **_: Any) -> Value:
    dtype = checked_dtype(new_dtype)
    if isinstance(value, np.ndarray) and is_constant(value) and dtype.kind == "f":
        return value.astype(dtype)

    def convert(x: Node) -> Node:
        if x.dtype.kind == "f" and dtype.kind in "iu":
            return _saturated(Scalar(graph, x), dtype).node
        return graph.convert(x, dtype)

    return each(convert, as_nodes(graph, value))


def _bitcast(x: Scalar, new_dtype: Any) -> Scalar:
    if checked_dtype(new_dtype).itemsize != x.node.dtype.itemsize:
        raise UnsupportedError("a bitcast to a type of another size")
    return x.view(checked_dtype(new_dtype))


def _selected(graph: Algebra, which: Value, *cases: Value) -> np.ndarray:
    def choose(index: Node, *options: Node) -> Node:
        if index.dtype == BOOL:
            return graph.select(index, options[-1], options[0])
        return graph.pick(options, Scalar(graph, index).astype(INDEX).clip(0, len(cases) - 1).node)

    return each(choose, *(as_nodes(graph, x) for x in (which, *cases)))


def _threefry(graph: Algebra, *operands: Value) -> list[np.ndarray]:
    # The second pass finds the nodes that the first has made.
    return [of_scalars(lambda *x, i=i: functions.threefry(*x)[i])(graph, *operands) for i in (0, 1)]


_SCALAR: dict[str, Callable[..., Scalar]] = {
    **{name: getattr(functions, name) for name in ("sin", "cos", "asin", "acos", "atan2", "tanh")},
    **{name: getattr(functions, name) for name in ("exp", "log", "log1p", "erf_inv")},
    "abs": lambda x: x if x.node.dtype.kind == "u" else abs(x),
    "atan": lambda x: functions.atan2(x, x.like(1)),
    "clamp": lambda low, x, high: x.clip(low, high),
    "div": functools.partial(_quotient, "div"),
    "is_finite": lambda x: abs(x) <= np.finfo(x.node.dtype).max,
    "log2": lambda x: functions.log(x) * math.log2(math.e),
    "logistic": lambda x: 1 / (1 + functions.exp(-x)),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "pow": functions.power,
    "rem": functools.partial(_quotient, "fmod"),
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "shift_left": functools.partial(_shifted, "shl", "u"),
    "shift_right_arithmetic": functools.partial(_shifted, "shr", "i"),
    "shift_right_logical": functools.partial(_shifted, "shr", "u"),
    "sign": _sign,
    "square": lambda x: x * x,
}
RULES: dict[str, Rule] = {
    **{name: _direct(name) for name in (*_UNARY, *_BINARY)},
    **{name: of_scalars(function) for name, function in _SCALAR.items()},
    **{name: _sparse(name) for name in ("add", "sub", "mul")},
    "add_any": _direct("add"),
    "bitcast_convert_type": of_scalars(_bitcast, "new_dtype"),
    "convert_element_type": _converted,
    "ge": _direct("le", is_swapped=True),
    "gt": _direct("lt", is_swapped=True),
    "integer_pow": of_scalars(functions.whole_power, "y"),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "round": of_scalars(_rounded, "rounding_method"),
    "select_n": _selected,
    "threefry2x32": _threefry,
}


def _compared_keys(op: str, join: str) -> Rule:
    def rule(graph: Algebra, x: Value, y: Value) -> np.ndarray:
        words = RULES[op](graph, x, y)
        return RULES[join](graph, words[..., 0], words[..., 1])

    return rule


ON_KEYS: dict[str, Rule] = {
    "eq": _compared_keys("eq", "and"),
    "ne": _compared_keys("ne", "or"),
    "select_n": lambda graph, which, *keys: _selected(
        graph, as_nodes(graph, which)[..., None], *keys
    ),
}
