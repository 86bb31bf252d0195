"""The whole module: a block, XLA's handler, and the code that moves envs into lanes and back.

A lane past the end of a buffer takes the buffer's last row. So a batch can have any size, and an
operand that all envs share is a buffer of one row.
"""

import importlib.resources
import string

import numpy as np

from jaxenv.simd.emit import Block, Port
from jaxenv.simd.graph import BOOL
from jaxenv.simd.instructions import Code
from jaxenv.simd.workspace import ALIGNMENT, in_memory

_LEAST_SHARE = 20_000  # operations, below which waking a thread takes longer than they do
_TILE = 4


def module(block: Block) -> str:
    """Its operands are the block's inputs that have words, and its results the outputs."""
    parts, movers, counts = [block.text], {}, {}
    for name, ports in (("inputs", block.inputs), ("outputs", block.outputs)):
        rows = []
        for port in (x for x in ports if x.words):
            mover = _Mover(port, name == "inputs", block.width)
            movers[mover.name] = mover
            rows.append(f"%Port {{ ptr {mover.name}, i64 {port.offset}, i64 {port.words} }}")
        parts.append(f"@{name} = private constant [{len(rows)} x %Port] [{', '.join(rows)}]")
        counts[name] = len(rows)
    template = importlib.resources.files(__package__).joinpath("handler.ll").read_text()
    handler = string.Template(template).substitute(
        counts,
        width=block.width,
        last_lane=block.width - 1,
        least_share=-(-_LEAST_SHARE // max(block.operations, 1)),
        padded_bytes=block.workspace_bytes + ALIGNMENT,
    )
    return "\n".join([handler, *parts, *(mover.text() for mover in movers.values())])


class _Mover:
    """Transposes between a buffer's (envs, words) and the workspace's (words, lanes)."""

    def __init__(self, port: Port, is_input: bool, width: int) -> None:
        self._is_input, self._width, self._is_flag = is_input, width, port.dtype == BOOL
        self._tile = _TILE if port.words >= _TILE and not width % _TILE and not self._is_flag else 1
        self._outer, self._inner = (
            f"i{8 * x.itemsize}" for x in (port.dtype, in_memory(port.dtype))
        )
        self.name = f"@{'take' if is_input else 'give'}.{self._outer}.{self._inner}.{self._tile}"
        self._code = Code(set())

    def text(self) -> str:
        code, tile, rows = self._code, self._tile, []
        if tile == 1:
            self._move_scalars_at_once()
        for lane in range(self._width):
            env = code.add(f"add i64 %first, {lane}")
            env = code.add(f"call i64 @llvm.umin.i64(i64 {env}, i64 %last)")
            start = code.add(f"mul i64 {env}, %words")
            rows.append(code.add(f"getelementptr {self._outer}, ptr %data, i64 {start}"))
        code.lines += [
            f"%final = sub i64 %words, {tile}",
            "br label %rows",
            "rows:",
            "br label %loop",
            "loop:",
            "%count = phi i64 [0, %rows], [%next, %loop]",
            "%word = call i64 @llvm.umin.i64(i64 %count, i64 %final)",  # the last tile overlaps
        ]
        outer = [code.add(f"getelementptr {self._outer}, ptr {row}, i64 %word") for row in rows]
        whole = f"[{self._width} x {self._inner}]"
        first = code.add(f"getelementptr {whole}, ptr %lanes, i64 %word")
        inner = [code.add(f"getelementptr {whole}, ptr {first}, i64 {i}") for i in range(tile)]
        (self._take if self._is_input else self._give)(outer, inner)
        head = "(ptr noalias %data, i64 %first, i64 %last, i64 %words, ptr noalias %lanes) nounwind"
        return "\n".join(
            [
                *(f"define internal void {self.name}{head} {{", "start:", *code.lines),
                *(f"%next = add i64 %count, {tile}", "%more = icmp ult i64 %next, %words"),
                *("br i1 %more, label %loop, label %end", "end:", "ret void", "}"),
            ]
        )

    def _move_scalars_at_once(self) -> None:
        """A whole block of them lies in a buffer as it does in the lanes."""
        code, kind = self._code, f"<{self._width} x {self._outer}>"
        end = code.add(f"add i64 %first, {self._width - 1}")
        tests = code.add(f"icmp ule i64 {end}, %last"), code.add("icmp eq i64 %words, 1")
        is_whole = code.add(f"and i1 {tests[0]}, {tests[1]}")
        code.lines += [f"br i1 {is_whole}, label %whole, label %apart", "whole:"]
        place = code.add(f"getelementptr {self._outer}, ptr %data, i64 %first")
        if self._is_input:
            self._store_lanes(code.add(f"load {kind}, ptr {place}, align 1"), "%lanes")
        else:
            code.lines.append(f"store {kind} {self._load_lanes('%lanes')}, ptr {place}, align 1")
        code.lines += ["ret void", "apart:"]

    def _store_lanes(self, value: str, place: str) -> None:
        code, width = self._code, self._width
        if self._is_flag:
            value = code.add(f"icmp ne <{width} x i8> {value}, zeroinitializer")
            value = code.add(f"sext <{width} x i1> {value} to <{width} x i32>")
        code.lines.append(f"store <{width} x {self._inner}> {value}, ptr {place}, align 1")

    def _load_lanes(self, place: str) -> str:
        code, width = self._code, self._width
        value = code.add(f"load <{width} x {self._inner}>, ptr {place}, align 1")
        if self._is_flag:
            value = code.add(f"icmp slt <{width} x i32> {value}, zeroinitializer")
            value = code.add(f"zext <{width} x i1> {value} to <{width} x i8>")
        return value

    def _take(self, outer: list[str], inner: list[str]) -> None:
        code, tile = self._code, self._tile
        pieces = [code.add(f"load <{tile} x {self._outer}>, ptr {x}, align 1") for x in outer]
        vectors = [self._joined(pieces[i::tile], tile) for i in range(tile)]
        for place, value in zip(inner, self._transposed(vectors), strict=True):
            self._store_lanes(value, place)

    def _give(self, outer: list[str], inner: list[str]) -> None:
        code, tile, width = self._code, self._tile, self._width
        vectors = self._transposed([self._load_lanes(place) for place in inner])
        for lane, place in enumerate(outer):
            order = lane - lane % tile + np.arange(tile)
            piece = self._shuffled(vectors[lane % tile], "poison", width, order)
            code.lines.append(f"store <{tile} x {self._outer}> {piece}, ptr {place}, align 1")

    def _joined(self, pieces: list[str], size: int) -> str:
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces, size = [self._shuffled(*x, size, np.arange(2 * size)) for x in pairs], 2 * size
        return pieces[0]

    def _transposed(self, vectors: list[str]) -> list[str]:
        """Each square of four by four on its own, which every CPU has instructions for."""
        width = self._width
        low = (np.arange(0, width, _TILE)[:, None] + [0, width, 1, width + 1]).ravel()
        for _ in range(2 if self._tile > 1 else 0):
            pairs = zip(vectors[:2], vectors[2:], strict=True)
            vectors = [self._shuffled(*x, width, low + half) for x in pairs for half in (0, 2)]
        return vectors

    def _shuffled(self, x: str, y: str, size: int, order: np.ndarray) -> str:
        kind, indices = f"<{size} x {self._outer}>", ", ".join(f"i32 {i}" for i in order)
        return self._code.add(
            f"shufflevector {kind} {x}, {kind} {y}, <{len(order)} x i32> <{indices}>"
        )
