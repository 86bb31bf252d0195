"""Scalar functions that a CPU has no vector instruction for, from those that it has.

In 32 bits the common ones are polynomials, with the coefficients of Cephes (Moshier, 1992). The
rest, and all in 64 bits, are the C library's, which is called lane by lane.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxenv.simd.algebra import Algebra
from jaxenv.simd.graph import INDEX, Node

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.12194440e-4
_HALF_PI_LOW = 6.123233995736766e-17  # what the double nearest to it lacks


def _operator(op: str, is_swapped: bool = False) -> Callable[..., "Scalar"]:
    def apply(x: "Scalar", y: Any) -> "Scalar":
        return x.like(y).apply(op, x) if is_swapped else x.apply(op, y)

    return apply


@dataclasses.dataclass(frozen=True, slots=True)
class Scalar:
    """A node with Python's operators. A number takes the type of the scalar beside it."""

    graph: Algebra
    node: Node

    def like(self, x: Any) -> "Scalar":
        if isinstance(x, Scalar):
            return x
        return Scalar(self.graph, self.graph.constant(x, self.node.dtype))

    def apply(self, op: str, other: Any = None) -> "Scalar":
        if other is None:
            return Scalar(self.graph, self.graph.unary(op, self.node))
        return Scalar(self.graph, self.graph.binary(op, self.node, self.like(other).node))

    def astype(self, dtype: np.dtype) -> "Scalar":
        return Scalar(self.graph, self.graph.convert(self.node, dtype))

    def view(self, dtype: np.dtype) -> "Scalar":
        return Scalar(self.graph, self.graph.bitcast(self.node, dtype))

    def equals(self, other: Any) -> "Scalar":
        return self.apply("eq", other)

    def clip(self, low: Any, high: Any) -> "Scalar":
        return self.apply("max", low).apply("min", high)

    def __neg__(self) -> "Scalar":
        return self.apply("neg")

    def __abs__(self) -> "Scalar":
        return self.apply("abs")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("lt", True), _operator("le", True)


def where(flag: Scalar, if_true: Any, if_false: Any) -> Scalar:
    model = if_true if isinstance(if_true, Scalar) else if_false
    nodes = flag.node, model.like(if_true).node, model.like(if_false).node
    return Scalar(flag.graph, flag.graph.select(*nodes))


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """From the highest power down."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _in_single(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    def apply(x: Scalar, *others: Scalar) -> Scalar:
        is_constant = all(y.node.value is not None for y in (x, *others))
        if is_constant or x.node.dtype != _SINGLE:
            return x.apply(function.__name__, *others)
        return function(x, *others)

    return apply


def _sine(x: Scalar, quarters: int) -> Scalar:
    """Of `x` and so many quarter turns. Whole turns are taken off in 64 bits."""
    wide = x.astype(_DOUBLE)
    turns = (wide * (2 / math.pi)).apply("rint")
    rest = (wide - turns * (math.pi / 2) - turns * _HALF_PI_LOW).astype(_SINGLE).clip(-1, 1)
    # Beside so large a number, a whole one lies in the last bits.
    quadrant = (turns + 1.5 * 2**52).view(np.dtype(np.int64)).astype(INDEX) + quarters
    z = rest * rest
    odd = rest + rest * z * _polynomial(z, (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1))
    even = _polynomial(z, (2.443315711809948e-5, -1.388731625493765e-3, 4.1666645683e-2, -0.5, 1))
    value = where((quadrant & 1).equals(0), odd, even)
    return (value.view(INDEX) ^ (quadrant & 2) << 30).view(_SINGLE)


@_in_single
def sin(x: Scalar) -> Scalar:
    return _sine(x, 0)


@_in_single
def cos(x: Scalar) -> Scalar:
    return _sine(x, 1)


@_in_single
def exp(x: Scalar) -> Scalar:
    x = x.clip(-104, 89)  # where it is zero, and infinite
    doublings = (x * math.log2(math.e)).apply("rint")
    rest = x - doublings * _LOG2_HIGH - doublings * _LOG2_LOW
    terms = 1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1
    value = _polynomial(rest, (*terms, 0.5, 1, 1))
    count = where(x.equals(x), doublings, 0).astype(INDEX)
    for part in (count >> 1, count - (count >> 1)):  # one factor could not reach the range's ends
        value = value * ((part + 127) << 23).view(_SINGLE)
    return value


@_in_single
def log(x: Scalar) -> Scalar:
    doublings = (x.view(INDEX) - x.like(math.sqrt(0.5)).view(INDEX)) >> 23
    rest = (x.view(INDEX) - (doublings << 23)).view(_SINGLE) - 1
    terms = (
        *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
        *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1, -0.5),
    )
    count = doublings.astype(_SINGLE)
    value = rest * rest * _polynomial(rest, terms) + count * _LOG2_LOW + rest + count * _LOG2_HIGH
    value = where(x.equals(math.inf), x, value)
    return where(x > 0, value, where(x.equals(0), x.like(-math.inf), math.nan))


@_in_single
def log1p(x: Scalar) -> Scalar:
    near = 1 + x  # the quotient makes up for what this sum rounds off
    return where(near.equals(1) | x.equals(math.inf), x, log(near) * (x / (near - 1)))


@_in_single
def tanh(x: Scalar) -> Scalar:
    terms = -5.70498872745e-3, 2.06390887954e-2, -5.37397155531e-2, 1.33314422036e-1, -0.333332819
    large = 1 - 2 / (exp(2 * x) + 1)
    return where(abs(x) < 0.625, x + x * (x * x) * _polynomial(x * x, terms), large)


@_in_single
def atan2(y: Scalar, x: Scalar) -> Scalar:
    is_steep = abs(y) > abs(x)
    low, high = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    ratio = where(high.equals(0), low, where(low.equals(high), 1, low / high))
    is_far = ratio > math.tan(math.pi / 8)
    t = where(is_far, (ratio - 1) / (ratio + 1), ratio)
    terms = 8.05374449538e-2, -1.38776856032e-1, 1.99777106478e-1, -3.33329491539e-1
    angle = t + t * (t * t) * _polynomial(t * t, terms) + where(is_far, t.like(math.pi / 4), 0)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    angle = where(x.view(INDEX) < 0, math.pi - angle, angle)
    return where(y.view(INDEX) < 0, -angle, angle)


@_in_single
def asin(x: Scalar) -> Scalar:
    return atan2(x, ((1 - x) * (1 + x)).apply("sqrt"))


@_in_single
def acos(x: Scalar) -> Scalar:
    return atan2(((1 - x) * (1 + x)).apply("sqrt"), x)


def whole_power(x: Scalar, exponent: int) -> Scalar:
    if exponent <= 0:
        return 1 / whole_power(x, -exponent) if exponent else x.like(1)
    if exponent == 1:
        return x
    half = whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def power(x: Scalar, y: Scalar) -> Scalar:
    y = y.astype(x.node.dtype)
    if y.node.value is not None and y.node.value in range(-4, 9):
        return whole_power(x, int(y.node.value))
    if x.graph.is_relaxed:  # and so the base is not negative
        return where(y.equals(0), 1, exp(y * log(x)))
    return x.apply("pow", y)


def erf_inv(x: Scalar) -> Scalar:
    """Giles's polynomials (2010), which in 64 bits Halley's method refines."""
    w = -log1p(-x * x)
    central = (
        *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
        *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
    )
    tail = (
        *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
        *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
    )
    root = w.apply("sqrt")
    y = where(w < 5, _polynomial(w - 2.5, central), _polynomial(root - 3, tail)) * abs(x)
    if x.node.dtype == _DOUBLE:
        y = where(w > 16, (w - log(root * math.sqrt(math.pi) / 2)).apply("sqrt"), y)
        for _ in range(3):
            error = where(w < 1, y.apply("erf") - abs(x), 1 - abs(x) - y.apply("erfc"))
            y = y - error / (2 / math.sqrt(math.pi) * exp(-y * y) + y * error)
    return where(abs(x).equals(1), x * math.inf, where(x < 0, -y, y))


def threefry(key0: Scalar, key1: Scalar, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), the hash behind `jax.random`."""
    keys = key0, key1, key0 ^ key1 ^ 0x1BD11BDA
    x, y = x + key0, y + key1
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << turn | y >> 32 - turn) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y
