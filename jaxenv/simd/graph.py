"""A program of scalars, for one element of a batch. It knows nothing of lanes or of JAX.

Besides arithmetic there are columns, the one kind of memory: `table(*values)`, `empty()`,
`store(column, index, value)`, which gives a new column, and `load(column, index)`.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)

MOST_OPERATIONS = 500_000
"""In a whole function, with each loop's body counted once."""
MOST_IN_ONE_ARRAY = 60_000
"""Elements in an array that is computed, or terms in a matrix product."""

_SERIALS = itertools.count()


class UnsupportedError(ValueError):
    """The function holds something that the compiler cannot take."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"A kernel cannot hold {cause}. Leave that part of the function to XLA.")
        self.cause = cause


class Node:
    """One scalar, or a column of `length` of them."""

    __slots__ = ("args", "dtype", "length", "op", "region", "serial", "value")

    def __init__(
        self,
        op: str,
        dtype: np.dtype,
        args: tuple["Node", ...],
        region: "Region",
        value: Any = None,
        length: int = 0,
    ) -> None:
        self.op, self.dtype, self.args, self.region = op, dtype, args, region
        self.value = value  # of a constant; None in every other node
        self.length = length
        self.serial = next(_SERIALS)


@dataclasses.dataclass(eq=False)
class Carry:
    """A variable that a region updates."""

    first: Node  # before the region
    inside: Node
    next: Node  # after a pass
    result: Node


@dataclasses.dataclass(eq=False)
class Region:
    """Code that runs if `enter` holds, and in a loop, again for as long as `again` does."""

    parent: "Region | None"
    enter: Node | None = None
    is_loop: bool = False
    again: Node | None = None
    carries: list[Carry] = dataclasses.field(default_factory=list)
    depth: int = 0
    is_open: bool = True


class Graph:
    """Makes nodes. Equal ones are made once, and those that a loop does not change, before it."""

    def __init__(self) -> None:
        self.top = self.region = Region(None)
        self.carry_of: dict[Node, tuple[Region, Carry]] = {}
        """By the carry's `inside` and `result`."""
        self.is_relaxed = False
        """Whether values may be taken to be finite; see `jaxenv.simd.relaxed`."""
        self._known: dict[Any, Node] = {}
        self._count = 0

    def input(self, dtype: np.dtype) -> Node:
        return Node("input", dtype, (), self.top)

    def constant(self, value: Any, dtype: np.dtype) -> Node:
        """A scalar, or from a vector, a column."""
        value = np.asarray(value, dtype)
        key = dtype, value.shape, value.tobytes()
        if key not in self._known:
            length = value.size if value.ndim else 0
            self._known[key] = Node("constant", dtype, (), self.top, value[()], length)
        return self._known[key]

    def empty(self, dtype: np.dtype, length: int) -> Node:
        return Node("empty", dtype, (), self.region, length=length)

    def node(self, op: str, dtype: np.dtype, args: tuple[Node, ...], length: int = 0) -> Node:
        key = op, dtype, args
        node = self._known.get(key)
        if node is None or not node.region.is_open:
            self._count += 1
            if self._count > MOST_OPERATIONS:
                raise UnsupportedError(f"more than {MOST_OPERATIONS:,} scalar operations")
            node = self._known[key] = Node(op, dtype, args, self._place(op, args), None, length)
        return node

    def _place(self, op: str, args: tuple[Node, ...]) -> Region:
        region = place = self.region
        depth = max([arg.region.depth for arg in args])
        # Work stays under its condition, or skipping would save nothing. A table is filled for
        # the sake of a loop around the condition.
        while region.depth > depth and op != "store" and (region.is_loop or op == "table"):
            assert region.parent
            place, region = region.parent if region.is_loop else place, region.parent
        return place

    @contextlib.contextmanager
    def within(self, enter: Node, is_loop: bool) -> Iterator[Region]:
        outer = self.region
        self.region = region = Region(outer, enter, is_loop, depth=outer.depth + 1)
        yield region
        self.region, region.is_open = outer, False

    def carry(self, first: Node) -> Node:
        """A variable of the region in hand, as it is at the start of a pass."""
        region = self.region
        assert region.parent
        inside = Node("carry", first.dtype, (), region, length=first.length)
        result = Node("result", first.dtype, (), region.parent, length=first.length)
        region.carries.append(carry := Carry(first, inside, inside, result))
        self.carry_of[inside] = self.carry_of[result] = region, carry
        return inside

    def update(self, inside: Node, value: Node) -> Node:
        """Sets what a pass leaves in a variable. Returns the variable after the region."""
        _, carry = self.carry_of[inside]
        carry.next = value
        return carry.first if value is inside or value is carry.first else carry.result
