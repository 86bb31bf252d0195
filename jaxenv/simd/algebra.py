"""Scalar operations, simplified as they are made: constants fold and identities vanish."""

import collections
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxenv.simd.graph import BOOL, INDEX, Graph, Node

_MOST_SELECTS = 4  # beyond them a table in memory is cheaper


def _divided(x: Any, y: Any) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


_FOLDS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": _divided},
    **{"neg": operator.neg, "abs": abs, "min": np.minimum, "max": np.maximum, "fmod": np.fmod},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert},
    **{"shl": operator.lshift, "shr": operator.rshift},
    **{"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne},
    **{"sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "rint": np.rint},
    **{"sin": np.sin, "cos": np.cos, "tan": np.tan, "atan2": np.arctan2, "pow": np.power},
    **{"asin": np.arcsin, "acos": np.arccos, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh},
    **{"asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "cbrt": np.cbrt},
    **{"exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log1p": np.log1p},
    **{"erf": math.erf, "erfc": math.erfc, "nextafter": np.nextafter},
}
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
_COMMUTING = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})


class Algebra(Graph):
    """A graph with operations on its nodes."""

    def __init__(self) -> None:
        super().__init__()
        self._fills: dict[Node, Node | None] = {}

    def unary(self, op: str, x: Node) -> Node:
        if x.value is not None:
            return self.constant(_FOLDS[op](x.value), x.dtype)
        if x.op == op and op in ("neg", "not"):
            return x.args[0]
        return self.node(op, x.dtype, (x,))

    def binary(self, op: str, x: Node, y: Node) -> Node:
        dtype = BOOL if op in COMPARISONS else x.dtype
        if x.value is not None:
            if y.value is not None:
                return self.constant(_FOLDS[op](x.value, y.value), dtype)
            if op in _COMMUTING:
                x, y = y, x
            elif op == "sub" and x.value == 0 and self.is_relaxed:
                return self.unary("neg", y)
        if y.value is not None and (simple := self._with_constant(op, x, y)):
            return simple
        if self.is_relaxed and op == "eq" and x is y:
            return self.constant(True, BOOL)
        if self.is_relaxed and dtype.kind == "f":
            if op == "div" and x.value != 1:  # so that quotients by one divisor share a division
                return self.binary("mul", x, self.binary(op, self.constant(1, dtype), y))
            if op == "sub" and x is y:
                return self.constant(0, dtype)
            op = {"min": "finite_min", "max": "finite_max"}.get(op, op)
        if op in _COMMUTING and y.value is None and y.serial < x.serial:
            x, y = y, x
        return self.node(op, dtype, (x, y))

    def _with_constant(self, op: str, x: Node, y: Node) -> Node | None:
        value, kind = y.value, y.dtype.kind
        if value == 0:
            if op in ("add", "sub", "or", "xor", "shl", "shr"):
                return x
            if op == "and" or (op == "mul" and (self.is_relaxed or kind != "f")):
                return y
        elif value == 1:
            if op in ("mul", "div") or (op == "and" and kind == "b"):
                return x
            if op == "or" and kind == "b":
                return y
        elif value == -1 and op in ("mul", "div"):
            return self.unary("neg", x)
        elif kind == "f" and math.isinf(value) and op == ("min" if value > 0 else "max"):
            return x
        return None

    def select(self, flag: Node, if_true: Node, if_false: Node) -> Node:
        if flag.value is not None:
            return if_true if flag.value else if_false
        if if_true is if_false:
            return if_true
        if if_true.value is not None and if_true.value == if_false.value and self.is_relaxed:
            return if_true  # zeros of either sign
        return self.node("select", if_true.dtype, (flag, if_true, if_false))

    def convert(self, x: Node, dtype: np.dtype) -> Node:
        """As C casts: a float must be within an integer's range."""
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return self.binary("ne", x, self.constant(0, x.dtype))
        if x.value is not None:
            return self.constant(x.value.astype(dtype), dtype)
        return self.node("convert", dtype, (x,))

    def bitcast(self, x: Node, dtype: np.dtype) -> Node:
        if x.value is not None:
            return self.constant(x.value.view(dtype), dtype)
        return x if x.dtype == dtype else self.node("bitcast", dtype, (x,))

    def pick(self, options: Sequence[Node], index: Node) -> Node:
        """`options[index]`, for an index in range."""
        chosen, count = collections.Counter(options).most_common(1)[0]
        if len(options) - count > _MOST_SELECTS:
            return self.load(self.table(options), index)
        usual = chosen
        for place, option in enumerate(options):
            if option is not usual:
                is_here = self.binary("eq", index, self.constant(place, INDEX))
                chosen = self.select(is_here, option, chosen)
        return chosen

    def table(self, values: Sequence[Node]) -> Node:
        if all(x.value is not None for x in values):
            return self.constant([x.value for x in values], values[0].dtype)
        return self.node("table", values[0].dtype, tuple(values), len(values))

    def load(self, column: Node, index: Node) -> Node:
        if column.value is not None and index.value is not None:
            return self.constant(column.value[index.value], column.dtype)
        if column not in self._fills:
            self._fills[column] = self._fill(column)
        return self._fills[column] or self.node("load", column.dtype, (column, index))

    def store(self, column: Node, index: Node, value: Node) -> Node:
        return self.node("store", column.dtype, (column, index, value), column.length)

    def _fill(self, column: Node) -> Node | None:
        """The one constant that a column holds, if so. Zeros thus keep their worth in memory."""
        values, seen, pending = set(), set(), [column]
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if node.op == "store":
                values.add(node.args[2])
                pending.append(node.args[0])
            elif node.op == "constant" and (node.value == node.value[0]).all():
                values.add(self.constant(node.value[0], node.dtype))
            elif node in self.carry_of and not self.carry_of[node][0].is_open:
                carry = self.carry_of[node][1]
                pending += [carry.first, carry.next]
            elif node.op != "empty":
                return None
        only = values.pop() if len(values) == 1 else None
        return only if only and only.value is not None else None
