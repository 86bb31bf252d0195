"""A graph as the LLVM function `block`, in which each scalar is a vector of lanes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxenv.simd import memory
from jaxenv.simd.graph import BOOL, INDEX, Node, Region
from jaxenv.simd.instructions import Code, constant, element, vector
from jaxenv.simd.scalarize import Program
from jaxenv.simd.schedule import Assign, Output, Schedule
from jaxenv.simd.workspace import ALIGNMENT, Border, Run, Workspace, in_memory, test_at

_LONGEST_INLINE = 100  # steps in a run; a longer one is a function of its own


@dataclasses.dataclass(frozen=True)
class Port:
    """Where an operand or a result lies in the workspace, as (words, lanes)."""

    offset: int
    words: int
    dtype: np.dtype


@dataclasses.dataclass(frozen=True)
class Block:
    """`void @block(ptr workspace)`, with what its caller must know."""

    text: str
    width: int
    inputs: list[Port]
    outputs: list[Port]
    workspace_bytes: int
    operations: int


def emit(program: Program, vector_bytes: int) -> Block:
    outputs = [node for array in program.outputs for node in array.flat]
    width = vector_bytes // (8 if any(x.dtype == np.float64 for x in outputs) else 4)
    schedule = Schedule(program.graph, outputs)
    ports, offsets, size = [], [], 0
    for i, array in enumerate([*program.inputs, *program.outputs]):
        dtype = array.flat[0].dtype if array.size else INDEX
        is_used = i >= len(program.inputs) or not schedule.live.isdisjoint(array.flat)
        ports.append(Port(size, array.size * is_used, dtype))
        row = width * in_memory(dtype).itemsize
        offsets += [size + row * word for word in range(array.size)]
        size += row * ports[-1].words + -(row * ports[-1].words) % ALIGNMENT
    inputs = [node for array in program.inputs for node in array.flat]
    fixed = dict(zip(inputs, offsets, strict=False))
    workspace = Workspace(schedule, program.graph.top, width, fixed, size)
    text = _Module(schedule, workspace, width, offsets[len(inputs) :]).text()
    count = len(program.inputs)
    return Block(text, width, ports[:count], ports[count:], workspace.size, len(schedule.live))


class _Module:
    def __init__(
        self, schedule: Schedule, workspace: Workspace, width: int, outputs: Sequence[int]
    ) -> None:
        self.schedule, self.workspace, self.width, self.outputs = (
            schedule,
            workspace,
            width,
            outputs,
        )
        self.globals: set[str] = set()
        self.tables: dict[Node, str] = {}

    def text(self) -> str:
        main, functions = Code(self.globals), []
        starts: dict[Region, int] = {}
        parts = self.workspace.parts
        for time, part in enumerate(parts):
            if isinstance(part, Border):
                continue
            is_inline = len(part) <= _LONGEST_INLINE
            writer = _Writer(self, main if is_inline else Code(self.globals))
            writer.run(part)
            border = parts[time + 1] if time + 1 < len(parts) else None
            goes = writer.test(border) if isinstance(border, Border) else "false"
            if not is_inline:
                head = f"define internal i1 @run{time}(ptr noalias %w) noinline nounwind {{"
                functions += [head, *writer.code.lines, f"ret i1 {goes}", "}"]
                goes = main.add(f"call i1 @run{time}(ptr %w)")
            if isinstance(border, Border):
                name = starts.setdefault(border.region, time)
                branch = f"br i1 {goes}, label %in{name}, label %after{name}"
                main.lines.append(branch if test_at(border) else f"br label %after{name}")
                main.lines.append(f"in{name}:" if border.is_start else f"after{name}:")
        head = "define internal void @block(ptr noalias %w) noinline nounwind {"
        return "\n".join([head, *main.lines, "ret void", "}", *functions, *sorted(self.globals)])


class _Writer:
    """Writes one run. Within it values stay in registers, as far as LLVM can keep them there."""

    def __init__(self, module: _Module, code: Code) -> None:
        self.code, self._module, self._width = code, module, module.width
        self._schedule, self._offsets = module.schedule, module.workspace.offsets
        self._values: dict[Node | Region, str] = {}

    def run(self, steps: Run) -> None:
        for step in steps:
            if isinstance(step, Output):
                value = self._get(step.source, self._width)
                place = self._address(self._module.outputs[step.place])
                self._store(place, value, step.source.dtype, self._width)
            elif isinstance(step, Assign):
                self._assign(step)
            elif step.length:
                self._write_column(step)
            elif step.op == "load":
                self._set(step, self._read_column(*step.args))
            else:
                lanes = self._lanes(step)
                args = [self._get(x, lanes) for x in step.args]
                source = step.args[-1].dtype
                self._set(step, self.code.operation(step.op, args, source, step.dtype, lanes))

    def test(self, border: Border) -> str:
        """Whether to run the region: at all, or again."""
        region, test, width = border.region, test_at(border), self._width
        if test is None:
            return "false"
        if not self._schedule.is_masked(region):
            return self.code.add(f"extractelement <1 x i1> {self._get(test, 1)}, i32 0")
        so_far = self._mask(region.parent if border.is_start else region)
        mask = self.code.add(f"and <{width} x i1> {so_far}, {self._get(test, width)}")
        self._store(self._address(self._offsets[region]), mask, BOOL, width)
        bits = self.code.add(f"bitcast <{width} x i1> {mask} to i{width}")
        return self.code.add(f"icmp ne i{width} {bits}, 0")

    def _mask(self, region: Region | None) -> str:
        while region and not self._schedule.is_masked(region):
            region = region.parent
        if region is None:
            return constant(True, BOOL, self._width)
        if region not in self._values:
            place = self._address(self._offsets[region])
            self._values[region] = self._load(place, BOOL, self._width)
        return self._values[region]

    def _assign(self, step: Assign) -> None:
        target, lanes = step.target, self._lanes(step.target)
        if target.length:
            mask = self._widened(self._mask(step.masked_by), BOOL, lanes)
            kind = "fill" if step.source.value is not None else "copy"
            args = f"ptr {self._column(target)}, ptr {self._column(step.source)}"
            self._helper(kind, target.dtype, f"{args}, i32 {target.length}, <{lanes} x i32> {mask}")
            return
        value = self._get(step.source, lanes)
        if step.masked_by:
            place = self._address(self._offsets[self._schedule.home(target)])
            value = self._blended(self._mask(step.masked_by), value, place, target.dtype)
        self._set(target, value)

    def _write_column(self, column: Node) -> None:
        dtype, width = column.dtype, self._width
        if column.op == "table":
            row = width * in_memory(dtype).itemsize
            for i, node in enumerate(column.args):
                place = self._address(self._offsets[self._schedule.home(column)] + i * row)
                self._store(place, self._get(node, width), dtype, width)
        elif column.op == "store":
            _, index, node = column.args
            value, mask = self._get(node, width), self._mask(column.region)
            if index in self._schedule.varying:
                flags, value = self._widened(mask, BOOL, width), self._widened(value, dtype, width)
                args = f"<{width} x i32> {self._get(index, width)}, <{width} x i32> {flags}"
                stored = f"{vector(in_memory(dtype), width)} {value}"
                self._helper("scatter", dtype, f"ptr {self._column(column)}, {args}, {stored}")
            else:
                place = self._row(column, index)
                self._store(place, self._blended(mask, value, place, dtype), dtype, width)

    def _blended(self, mask: str, value: str, place: str, dtype: np.dtype) -> str:
        # A plain load would let LLVM make a masked store, which AMD's CPUs are slow at.
        old = self._load(place, dtype, self._width, "load volatile")
        return self.code.select(mask, value, old, dtype, self._width)

    def _read_column(self, column: Node, index: Node) -> str:
        if index not in self._schedule.varying:
            return self._load(self._row(column, index), column.dtype, self._lanes(column))
        start, rows = self._column(column), self._get(index, self._width)
        if column.value is None:
            args = f"ptr {start}, <{self._width} x i32> {rows}"
            value = self._helper("gather", column.dtype, args)
        else:
            value = self.code.look_up(start, rows, in_memory(column.dtype), self._width)
        return self._narrowed(value, column.dtype, self._width)

    def _row(self, column: Node, index: Node) -> str:
        row = self.code.add(f"extractelement <1 x i32> {self._get(index, 1)}, i32 0")
        kind = f"[{self._lanes(column)} x {element(in_memory(column.dtype))}]"
        return self.code.add(f"getelementptr {kind}, ptr {self._column(column)}, i32 {row}")

    def _column(self, column: Node) -> str:
        if column.value is None:
            return self._address(self._offsets[self._schedule.home(column)])
        tables = self._module.tables
        if column not in tables:
            tables[column] = f"@table{len(tables)}"
            values = -column.value.astype(INDEX) if column.dtype == BOOL else column.value
            self._module.globals.add(memory.table(tables[column], values))
        return tables[column]

    def _helper(self, name: str, dtype: np.dtype, args: str) -> str:
        callee, definition = memory.helper(name, in_memory(dtype), self._width)
        self._module.globals.add(definition)
        if callee.startswith("void"):
            self.code.lines.append(f"call {callee}({args})")
            return ""
        return self.code.add(f"call {callee}({args})")

    def _lanes(self, node: Node) -> int:
        return self._width if node in self._schedule.varying else 1

    def _get(self, node: Node, lanes: int) -> str:
        if node.value is not None:
            return constant(node.value, node.dtype, lanes)
        home, own = self._schedule.home(node), self._lanes(node)
        if home not in self._values:
            self._values[home] = self._load(self._address(self._offsets[home]), node.dtype, own)
        value = self._values[home]
        return value if own == lanes else self.code.spread(value, node.dtype, lanes)

    def _set(self, node: Node, value: str) -> None:
        home = self._schedule.home(node)
        self._values[home] = value
        if home in self._offsets:
            self._store(self._address(self._offsets[home]), value, node.dtype, self._lanes(node))

    def _address(self, offset: int) -> str:
        return self.code.add(f"getelementptr i8, ptr %w, i64 {offset}")

    def _load(self, place: str, dtype: np.dtype, lanes: int, how: str = "load") -> str:
        value = self.code.add(f"{how} {vector(in_memory(dtype), lanes)}, ptr {place}, align 1")
        return self._narrowed(value, dtype, lanes)

    def _store(self, place: str, value: str, dtype: np.dtype, lanes: int) -> None:
        value, kind = self._widened(value, dtype, lanes), vector(in_memory(dtype), lanes)
        self.code.lines.append(f"store {kind} {value}, ptr {place}, align 1")

    def _widened(self, value: str, dtype: np.dtype, lanes: int) -> str:
        if dtype != BOOL:
            return value
        return self.code.add(f"sext <{lanes} x i1> {value} to <{lanes} x i32>")

    def _narrowed(self, value: str, dtype: np.dtype, lanes: int) -> str:
        if dtype != BOOL:
            return value
        return self.code.add(f"icmp slt <{lanes} x i32> {value}, zeroinitializer")
