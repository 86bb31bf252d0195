"""From a jaxpr to a call that XLA knows: by the compiler's passes in turn, or from the cache."""

import dataclasses
import functools
import json
import threading
from typing import Any, NamedTuple

from jaxenv.simd import cache, handler, native
from jaxenv.simd.emit import emit
from jaxenv.simd.fingerprint import kernel_name
from jaxenv.simd.graph import UnsupportedError
from jaxenv.simd.native import Target
from jaxenv.simd.scalarize import scalarize


class Call(NamedTuple):
    name: str
    read: list[int]  # the operands that the code reads
    written: list[int]  # the results that it writes
    sources: list[int]  # for each result, its first equal among the operands and then the results


_calls: dict[str, Call] = {}
_lock = threading.RLock()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Compiles a jaxpr once, for every batch size and every program that it is part of."""

    jaxpr: Any
    or_xla: bool
    target: Target
    carried: int | None  # the operand whose place the first result may take, and so on

    @functools.cached_property
    def call(self) -> Call | None:
        try:
            name = kernel_name(self.jaxpr, self.target)
            with _lock:
                if name not in _calls:
                    if not (entry := cache.read(name)):
                        cache.write(name, entry := self._compiled())
                    header, code = entry.split(b"\n", 1)
                    native.register(name, code)
                    _calls[name] = Call(name, *json.loads(header))
        except UnsupportedError:
            if self.or_xla:
                return None
            raise
        return _calls[name]

    def _compiled(self) -> bytes:
        program = scalarize(self.jaxpr)
        for array, aval in zip(program.outputs, self.jaxpr.out_avals, strict=True):
            if any(node.dtype != aval.dtype for node in array.flat):
                raise UnsupportedError(f"this way to a result of type {aval.dtype}")
        # An array that is passed through, or returned twice, is not moved through the lanes again.
        keys = [(x.shape, *x.flat) for x in (*program.inputs, *program.outputs)]
        firsts, count = {key: i for i, key in reversed(list(enumerate(keys)))}, len(program.inputs)
        sources = [firsts[key] for key in keys[count:]]
        written = [i for i, x in enumerate(program.outputs) if x.size and sources[i] == count + i]
        program = dataclasses.replace(program, outputs=[program.outputs[i] for i in written])
        block = emit(program, self.target.vector_bytes)
        read = [i for i, port in enumerate(block.inputs) if port.words]
        header = json.dumps([read, written, sources]).encode()
        return header + b"\n" + self.target.compile(handler.module(block))

    def __repr__(self) -> str:
        return self.target.cpu
