"""A kernel's name, from all that decides its code. With it the cache spares every later pass."""

import functools
import hashlib
import itertools
import re
from pathlib import Path
from typing import Any

import jax
import llvmlite
import numpy as np
from jax.extend.core import Literal

from jaxenv.simd.native import Target
from jaxenv.simd.scalarize import constant_of, operation_of

# No rule calls a function among an operation's parameters, so which one it is does not matter.
_ADDRESS = re.compile(" at 0x[0-9a-f]+")


def kernel_name(jaxpr: Any, target: Target) -> str:
    config: Any = jax.config
    settings = config.jax_threefry_partitionable, config.jax_enable_x64
    content = _compiler(), target, settings, _Digests().of(jaxpr)
    return f"simd_{_hashed(repr(content).encode())[:32]}"


def _hashed(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def _compiler() -> tuple[str, ...]:
    paths = sorted(x for x in Path(__file__).parent.iterdir() if x.suffix in (".py", ".ll"))
    return jax.__version__, llvmlite.__version__, *(_hashed(path.read_bytes()) for path in paths)


class _Digests:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}  # with the object, lest its id be reused

    def of(self, value: Any) -> Any:
        if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
            return [self.of(x) for x in value]
        if id(value) not in self._known:
            if hasattr(value, "eqns"):
                text = self._program(value)
            elif hasattr(value, "jaxpr"):  # an inner kernel's plan
                text = self.of(value.jaxpr)
            elif isinstance(value, np.ndarray | jax.Array):
                text = self._array(value, value)
            else:
                text = _ADDRESS.sub("", repr(value))
            self._known[id(value)] = value, text
        return self._known[id(value)][1]

    def _array(self, value: Any, aval: Any) -> str:
        array = constant_of(value, aval)
        return f"{array.dtype.str}{array.shape}{_hashed(array.tobytes())}"

    def _program(self, closed: Any) -> str:
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = zip(getattr(closed, "consts", ()), jaxpr.constvars, strict=True)
        lines: list[Any] = [self._array(value, var.aval) for value, var in consts]
        numbers: dict[Any, int] = {}
        counter = itertools.count()

        def made(variables: Any) -> list[Any]:
            numbers.update(zip(variables, counter, strict=False))
            return [self.of(var.aval) for var in variables]

        def used(variables: Any) -> list[Any]:
            return [
                self._array(x.val, x.aval) if isinstance(x, Literal) else numbers[x]
                for x in variables
            ]

        lines.append(made([*jaxpr.constvars, *jaxpr.invars]))
        for eqn in jaxpr.eqns:
            name, params = operation_of(eqn)
            read = [(key, self.of(value)) for key, value in params.items()]
            lines.append((name, read, used(eqn.invars), made(eqn.outvars)))
        return _hashed(repr([*lines, used(jaxpr.outvars)]).encode())
