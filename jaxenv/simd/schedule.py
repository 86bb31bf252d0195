"""Puts a graph in order for a block of lanes, and finds which values can share their memory.

A region runs while any lane wants it, under a mask of those lanes. What it computes in the other
lanes is never kept.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

from jaxenv.simd.graph import Graph, Node, Region


@dataclasses.dataclass(eq=False)
class Assign:
    """Writes a variable: in all lanes, or in those that run `masked_by`."""

    target: Node
    source: Node
    masked_by: Region | None = None


@dataclasses.dataclass(eq=False)
class Output:
    place: int
    source: Node


Step = Node | Region | Assign | Output


def _common(one: Region, other: Region) -> Region:
    """The innermost region that holds both."""
    while one is not other:
        deeper, other = (one, other) if one.depth > other.depth else (other, one)
        one = deeper.parent or deeper
    return one


class Schedule:
    """Attributes:
    steps: what each region does, in order.
    varying: the nodes that can differ from lane to lane. The others are computed once.
    """

    def __init__(self, graph: Graph, outputs: list[Node]) -> None:
        self._graph = graph
        self.steps: dict[Region, list[Step]] = collections.defaultdict(list)
        self.live = self._reachable(outputs)
        self.varying = self._varying()
        self._sink(outputs)
        self._homes: dict[Node, Node] = {}
        self._order(outputs)
        self._share_memory(graph.top)

    def home(self, node: Node) -> Node:
        """The node that stands for all that lie where this one does."""
        while node in self._homes:
            node = self._homes[node]
        return node

    def is_masked(self, region: Region) -> bool:
        return region.enter in self.varying or region.again in self.varying

    def _sources(self, node: Node) -> Iterable[Node]:
        if node not in self._graph.carry_of:
            return node.args
        region, carry = self._graph.carry_of[node]
        if node is carry.inside:
            return carry.first, carry.next
        return [x for x in (carry.inside, region.enter, region.again) if x]

    def _reachable(self, outputs: list[Node]) -> set[Node]:
        live, pending = set(), list(outputs)
        while pending:
            if (node := pending.pop()) not in live:
                live.add(node)
                pending += self._sources(node)
        return live

    def _varying(self) -> set[Node]:
        users = collections.defaultdict(list)
        for node in self.live:
            for source in self._sources(node):
                users[source].append(node)
            if node.op == "result":  # it lies where the variable does
                users[node].append(self._graph.carry_of[node][1].inside)
        pending = [x for x in self.live if x.op == "input" or (x.length and x.value is None)]
        varying = set()
        while pending:
            if (node := pending.pop()) not in varying:
                varying.add(node)
                pending += users[node]
        return varying

    def _sink(self, outputs: list[Node]) -> None:
        """Moves a value under a condition if nothing else uses it."""
        uses: dict[Node, Region] = dict.fromkeys(outputs, self._graph.top)

        def use(node: Node | None, region: Region | None) -> None:
            if node and region:
                uses[node] = _common(uses.get(node, region), region)

        for node in self.live:
            if node.op == "carry":
                region, carry = self._graph.carry_of[node]
                for source in (carry.first, region.enter):
                    use(source, region.parent)
                for source in (carry.next, region.again):
                    use(source, region)
        for node in sorted(self.live, key=lambda x: -x.serial):
            is_memory = node.length or (
                node.op == "load" and node.args[0].op not in ("constant", "table")
            )
            if node.args and not is_memory and uses[node] is not node.region:
                place = region = uses[node]
                while region is not node.region and region.parent:  # but into no loop
                    place, region = region.parent if region.is_loop else place, region.parent
                node.region = place
            for source in node.args:
                use(source, node.region)

    def _order(self, outputs: list[Node]) -> None:
        """Depth first, so that values are used soon after they are made."""
        readers = collections.defaultdict(list)
        for node in sorted((x for x in self.live if x.op == "load"), key=lambda x: x.serial):
            readers[node.args[0]].append(node)

        def needs(step: Node | Region) -> Iterable[Node | Region | None]:
            if isinstance(step, Region):
                step.carries = [x for x in step.carries if x.inside in self.live]
                firsts, nexts = [x.first for x in step.carries], [x.next for x in step.carries]
                return [*firsts, step.enter, *nexts, step.again]
            if step.op == "result":
                return [self._graph.carry_of[step][0]]
            if step.op == "store":  # after the reads of the old column, it can overwrite that
                earlier = [x for x in readers[step.args[0]] if x.serial < step.serial]
                return [*step.args, *(x for x in earlier if x.region is step.region)]
            # The oldest first: a long sum's earlier terms are then done with before the next.
            return sorted(step.args, key=lambda x: x.serial)

        done: set[Node | Region | None] = {None}
        for place, output in sorted(enumerate(outputs), key=lambda x: x[1].serial):
            stack: list[tuple[Node | Region | None, Iterator]] = [(None, iter([output]))]
            while stack:
                for need in stack[-1][1]:
                    if need not in done:
                        done.add(need)
                        stack.append((need, iter(needs(need))))
                        break
                else:
                    step = stack.pop()[0]
                    if isinstance(step, Region) and step.parent:
                        self.steps[step.parent].append(step)
                    elif isinstance(step, Node) and (step.args or step.op == "empty"):
                        self.steps[step.region].append(step)
            self.steps[self._graph.top].append(Output(place, output))

    def _share_memory(self, region: Region) -> set[Node]:
        """Adds the region's assignments. Returns the nodes from outside it that it reads."""
        steps = self.steps[region]
        inner = {x: self._share_memory(x) for x in steps if isinstance(x, Region)}
        last: dict[Node, int] = {}
        for i, step in enumerate(steps):
            if isinstance(step, Region):
                assert step.enter
                reads = [*inner[step], *(x.first for x in step.carries), step.enter]
            else:
                reads = list(step.args) if isinstance(step, Node) else [step.source]
            last.update(dict.fromkeys(reads, i))
        kept = {x.next for x in region.carries} | {region.again}

        def is_spent(node: Node, i: int) -> bool:
            return (
                node.region is region
                and node.value is None
                and last[node] == i
                and node not in kept
            )

        made: dict[Node, int] = {}
        before: dict[int, list[Step]] = collections.defaultdict(list)
        for i, step in enumerate(steps):
            if isinstance(step, Node):
                made[step] = i
                if step.op == "store" and is_spent(step.args[0], i):
                    self._homes[step] = step.args[0]
                elif step.op == "store":
                    before[i].append(Assign(step, step.args[0]))
            elif isinstance(step, Region):
                taken = set()
                for carry in step.carries:
                    first, made[carry.result] = carry.first, i
                    self._homes[carry.result] = carry.inside
                    is_read = first in inner[step] and (step.is_loop or bool(first.length))
                    is_alike = (first in self.varying) and (carry.inside in self.varying)
                    is_guarded = bool(first.length) or self.is_masked(step)
                    is_free = is_spent(first, i) and not is_read and first not in taken
                    if is_free and is_alike and is_guarded:
                        self._homes[carry.inside] = first
                        taken.add(first)
                    elif first.op != "empty":
                        before[i].append(Assign(carry.inside, first))

        self._assign_carries(region, made, last, before)
        self.steps[region] = [
            x for i in range(len(steps) + 1) for x in (*before[i], *steps[i : i + 1])
        ]
        return {x for x in (*last, *kept) if x and x.region is not region}

    def _assign_carries(
        self,
        region: Region,
        made: dict[Node, int],
        last: dict[Node, int],
        before: dict[int, list[Step]],
    ) -> None:
        """Each as soon as its next value is there and its old one is done with."""
        owners = {x.inside: x for x in region.carries}
        if not region.is_loop:  # its variables may come to lie where their first values do
            owners |= {x.first: x for x in region.carries}
        busy_until: dict[Node, int] = collections.defaultdict(lambda: -1)
        for node, i in (*last.items(), *made.items()):
            busy_until[self.home(node)] = max(busy_until[self.home(node)], i)

        def detached(node: Node) -> Node:
            """A copy, if an assignment could overwrite the node before it is read."""
            if self.home(node) not in owners or node.value is not None:
                return node
            copy = Node("copy", node.dtype, (), region, length=node.length)
            if node in self.varying:
                self.varying.add(copy)
            made[copy] = made.get(node, -1)
            before[made[copy] + 1].insert(0, Assign(copy, node))
            busy_until[self.home(node)] = max(busy_until[self.home(node)], made[copy])
            return copy

        region.again = region.again and detached(region.again)
        changed = [x for x in region.carries if self.home(x.next) is not x.inside]
        for carry, source in [(x, detached(x.next)) for x in changed]:
            first = -1 if region.is_loop else busy_until[carry.first]
            i = max(made.get(source, -1), busy_until[carry.inside], first)
            is_masked = carry.inside in self.varying and (source.length or self.is_masked(region))
            before[i + 1].append(Assign(carry.inside, source, region if is_masked else None))
