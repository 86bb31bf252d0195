"""The `simd` engine: the `mjx` engine's program, compiled to vector code for the CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxenv import simd
from jaxenv.physics.mjx.derivatives import with_derivative_of
from jaxenv.physics.mjx.engine import MjxEngine
from jaxenv.physics.mjx.loops import ROLLED
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics


class SimdEngine(MjxEngine):
    name = "simd"
    _loops = ROLLED

    def __init__(self, scene: Scene, substeps: int) -> None:
        super().__init__(scene, substeps)

        on_xla = functools.cache(lambda: MjxEngine(scene, substeps))

        def compiled(function: Callable[..., Physics], name: str) -> Any:
            def on_mjx(*args: Any) -> Physics:
                return getattr(on_xla(), name)(*args)

            return jax.jit(with_derivative_of(simd.kernel(simd.relaxed(function)), on_mjx))

        self._step = compiled(self._trace_step, "_step")
        self._read = compiled(self._trace_read, "_read")

    @property
    def working_bytes(self) -> tuple[int, int]:
        return 0, 0  # each thread has one workspace, whatever the batch
