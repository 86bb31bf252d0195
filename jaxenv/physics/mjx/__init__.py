"""The dynamics in JAX: one program, which XLA compiles for `mjx` and we do for `simd`."""
