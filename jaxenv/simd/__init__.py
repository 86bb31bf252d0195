"""A compiler from JAX functions of small arrays to vector code, with a `vmap` along the lanes.

It imports nothing else of jaxenv. docs/simd.md describes its passes.
"""

from jaxenv.simd.graph import UnsupportedError
from jaxenv.simd.native import Target
from jaxenv.simd.transform import kernel, obstacle, relaxed

__all__ = ["Target", "UnsupportedError", "kernel", "obstacle", "relaxed"]
