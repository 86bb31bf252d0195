"""The LLVM instructions for each operation on vectors."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "fmod": "frem"}
_INTEGER = {"add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "xor": "xor"}
_SIGNED = _INTEGER | {"div": "sdiv", "fmod": "srem", "shl": "shl", "shr": "ashr"}
_UNSIGNED = _INTEGER | {"div": "udiv", "fmod": "urem", "shl": "shl", "shr": "lshr"}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint"}


@functools.cache
def element(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@functools.cache
def vector(dtype: np.dtype, width: int) -> str:
    return f"<{width} x {element(dtype)}>"


def constant(value: Any, dtype: np.dtype, width: int) -> str:
    if dtype.kind == "f":
        text = f"0x{struct.pack('>d', value).hex()}"
    else:
        text = str(int(np.asarray(value).astype(f"i{dtype.itemsize}")))
    return f"<{', '.join([f'{element(dtype)} {text}'] * width)}>"


class Code:
    """The lines of one function's body."""

    def __init__(self, declarations: set[str]) -> None:
        self.lines: list[str] = []
        self._declarations = declarations

    def add(self, instruction: str) -> str:
        """Returns the name of its result."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def spread(self, value: str, dtype: np.dtype, width: int) -> str:
        """From one lane to all."""
        one = vector(dtype, 1)
        return self.add(
            f"shufflevector {one} {value}, {one} poison, <{width} x i32> zeroinitializer"
        )

    def select(self, flag: str, x: str, y: str, dtype: np.dtype, width: int) -> str:
        kind = vector(dtype, width)
        return self.add(f"select <{width} x i1> {flag}, {kind} {x}, {kind} {y}")

    def look_up(self, table: str, rows: str, dtype: np.dtype, width: int) -> str:
        """Each lane's row of a table. LLVM loads them one by one where a gather is slow."""
        kind, places, mask = vector(dtype, width), f"<{width} x ptr>", np.dtype(bool)
        each = self.add(f"getelementptr {element(dtype)}, ptr {table}, <{width} x i32> {rows}")
        name = f"{kind} @llvm.masked.gather.v{width}{dtype.kind.replace('u', 'i')}"
        name += f"{8 * dtype.itemsize}.v{width}p0"
        self._declarations.add(f"declare {name}({places}, i32, {vector(mask, width)}, {kind})")
        every = f"{vector(mask, width)} {constant(True, mask, width)}"
        return self.add(f"call {name}({places} {each}, i32 1, {every}, {kind} poison)")

    def operation(
        self, op: str, args: Sequence[str], source: np.dtype, target: np.dtype, width: int
    ) -> str:
        """`source` is the type of the last operand."""
        kind, both = vector(source, width), ", ".join(args)
        if op == "select":
            return self.select(args[0], args[1], args[2], source, width)
        if op in ("convert", "bitcast"):
            how = "bitcast" if op == "bitcast" else _conversion(source, target)
            return self.add(f"{how} {kind} {both} to {vector(target, width)}")
        if op in ("min", "max", "finite_min", "finite_max"):
            return self._extreme(op, args[0], args[1], source, width)
        if source.kind == "f":
            return self._on_floats(op, args, source, width)
        if op in _FLOAT_TESTS:
            sign = "" if op in ("eq", "ne") else "s" if source.kind == "i" else "u"
            return self.add(f"icmp {sign}{op} {kind} {both}")
        if op == "not":
            return self.add(f"xor {kind} {both}, {constant(-1, source, width)}")
        if op in ("neg", "abs"):
            negated = self.add(f"sub {kind} zeroinitializer, {both}")
            return negated if op == "neg" else self._extreme("max", both, negated, source, width)
        return self.add(f"{(_SIGNED if source.kind == 'i' else _UNSIGNED)[op]} {kind} {both}")

    def _extreme(self, op: str, x: str, y: str, dtype: np.dtype, width: int) -> str:
        """In the form that is one instruction, which lets through a NaN in `x` alone."""
        pair = (y, x) if op.endswith("min") else (x, y)
        chosen = self.select(self.operation("lt", pair, dtype, dtype, width), y, x, dtype, width)
        if dtype.kind != "f" or op.startswith("finite"):
            return chosen
        is_nan = self.add(f"fcmp uno {vector(dtype, width)} {y}, {y}")
        return self.select(is_nan, y, chosen, dtype, width)

    def _on_floats(self, op: str, args: Sequence[str], dtype: np.dtype, width: int) -> str:
        kind, both = vector(dtype, width), ", ".join(args)
        if op in _FLOAT:
            return self.add(f"{_FLOAT[op]} contract {kind} {both}")
        if op in _FLOAT_TESTS:
            return self.add(f"fcmp {_FLOAT_TESTS[op]} {kind} {both}")
        if op == "neg":
            return self.add(f"fneg contract {kind} {both}")
        if op in _INTRINSICS:
            return self._call(f"llvm.{_INTRINSICS[op]}.v{width}f{8 * dtype.itemsize}", kind, args)
        result, scalar = "poison", element(dtype)
        for lane in range(width):  # the C library's function of that name
            parts = [self.add(f"extractelement {kind} {x}, i32 {lane}") for x in args]
            value = self._call(op + "f" * (dtype.itemsize == 4), scalar, parts)
            result = self.add(f"insertelement {kind} {result}, {scalar} {value}, i32 {lane}")
        return result

    def _call(self, name: str, kind: str, args: Sequence[str]) -> str:
        self._declarations.add(f"declare {kind} @{name}({', '.join([kind] * len(args))})")
        return self.add(f"call {kind} @{name}({', '.join(f'{kind} {x}' for x in args)})")


def _conversion(source: np.dtype, target: np.dtype) -> str:
    is_wider = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == "f":
        floats = "fpext" if is_wider else "fptrunc"
        return {"f": floats, "i": "fptosi", "u": "fptoui"}[target.kind]
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if is_wider:
        return "sext" if source.kind == "i" else "zext"
    return "bitcast" if target.itemsize == source.itemsize else "trunc"
