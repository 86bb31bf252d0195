"""Cuts a schedule into short runs of code, and places what passes between them in memory.

LLVM's time grows faster than a function's length, so it is given many short ones.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from jaxenv.simd.graph import BOOL, INDEX, Node, Region
from jaxenv.simd.schedule import Assign, Output, Schedule

ALIGNMENT = 64
_LONGEST_RUN = 400


@dataclasses.dataclass(frozen=True)
class Border:
    region: Region
    is_start: bool


Run = list[Node | Assign | Output]


def in_memory(dtype: np.dtype) -> np.dtype:
    """A flag is kept as an integer of all ones, which is how most CPUs hold it in a register."""
    return INDEX if dtype == BOOL else dtype


class Workspace:
    """Attributes:
    parts: the runs, and between them the borders of regions. The run before a border holds the
        test that is made there.
    offsets: in bytes, by a node's home or for a region's mask.
    size: in bytes.
    """

    def __init__(
        self, schedule: Schedule, top: Region, width: int, fixed: dict[Node, int], start: int
    ) -> None:
        self._schedule, self._width = schedule, width
        self.parts = list(self._cut(top))
        self.offsets: dict[Node | Region, int] = dict(fixed.items())
        self.size = start
        free: dict[int, list[int]] = collections.defaultdict(list)
        ending: dict[int, list[Node | Region]] = collections.defaultdict(list)
        now = 0
        for home, (first, last) in self._lifetimes().items():
            for ended in (x for time in range(now, first) for x in ending.pop(time, ())):
                free[self._bytes(ended)].append(self.offsets[ended])
            now, size = first, self._bytes(home)
            if home not in fixed and first < last:
                self.offsets[home] = free[size].pop() if free[size] else self._grow(size)
                ending[last].append(home)

    def _grow(self, size: int) -> int:
        offset = self.size + -self.size % min(size & -size, ALIGNMENT)
        self.size = offset + size
        return offset

    def _bytes(self, home: Node | Region) -> int:
        if isinstance(home, Region):
            return self._width * INDEX.itemsize
        lanes = self._width if home in self._schedule.varying else 1
        # With an odd length, the rows of like columns fall into different sets of the cache.
        return (home.length | 1) * lanes * in_memory(home.dtype).itemsize

    def _cut(self, region: Region) -> Iterator[Run | Border]:
        run: Run = []
        for step in self._schedule.steps[region]:
            if isinstance(step, Region):
                yield from (run, Border(step, True), *self._cut(step), Border(step, False))
                run = []
            else:
                if len(run) >= _LONGEST_RUN:
                    yield run
                    run = []
                run.append(step)
        yield run

    def _lifetimes(self) -> dict[Node | Region, list[int]]:
        """The first and last part in which each home is needed, in order of the first."""
        spans: dict[Node | Region, list[int]] = {}
        loops: list[tuple[int, set[Node | Region]]] = []
        for time, part in enumerate(self.parts):
            touched: Iterable[Node | Region]
            if isinstance(part, Border):
                touched, region = [part.region], part.region
                if region.is_loop and part.is_start:
                    loops.append((time, set()))
                elif region.is_loop:  # what a pass has read from before the loop, the next will too
                    touched = [region, *loops.pop()[1]]
            else:
                border = self.parts[time + 1] if time + 1 < len(self.parts) else None
                touched = [self._schedule.home(x) for x in _nodes(part, border) if x.value is None]
            for home in touched:
                span = spans.setdefault(home, [time, time])
                is_column = isinstance(home, Node) and home.length
                span[1] = time + 1 if is_column else time
                if loops and span[0] < loops[-1][0]:
                    loops[-1][1].add(home)
        return spans


def test_at(border: Border) -> Node | None:
    return border.region.enter if border.is_start else border.region.again


def _nodes(run: Run, after: Run | Border | None) -> Iterator[Node]:
    for step in run:
        if isinstance(step, Node):
            yield from (step, *step.args)
        else:
            yield from (step.source, step.target) if isinstance(step, Assign) else (step.source,)
    if isinstance(after, Border):
        if after.is_start:  # a variable that starts empty has had no assignment
            yield from (carry.inside for carry in after.region.carries)
        if test := test_at(after):
            yield test
