"""Markers: goals and commands that are drawn but not simulated."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.tree import Struct

_GREEN = (0.2, 0.75, 0.35)
_UNTURNED = (1.0, 0.0, 0.0, 0.0)


class Marker(Struct):
    """A shape for `Task.markers`, made by `sphere`, `box` or `arrow`. Size zero hides it.

    Lengths are in metres, in the world's frame or in that of `body`; `rgb` is in [0, 1].
    """

    pos: jax.Array
    size: jax.Array
    quat: jax.Array
    rgb: jax.Array
    shape: Literal["sphere", "box", "arrow"] = struct.field(pytree_node=False)
    body: str = struct.field(pytree_node=False)

    @classmethod
    def sphere(cls, pos: Any, radius: Any, *, rgb: Any = _GREEN, body: str = "world") -> Self:
        return cls._of("sphere", body, pos, (radius,) * 3, _UNTURNED, rgb)

    @classmethod
    def box(
        cls, pos: Any, size: Any, quat: Any = _UNTURNED, *, rgb: Any = _GREEN, body: str = "world"
    ) -> Self:
        """`size` (3,) holds half-lengths, and `quat` (4,) is wxyz."""
        return cls._of("box", body, pos, size, quat, rgb)

    @classmethod
    def arrow(cls, tail: Any, vector: Any, *, rgb: Any = _GREEN, body: str = "world") -> Self:
        """An arrow from `tail` (3,) to `tail + vector`."""
        return cls._of("arrow", body, tail, vector, _UNTURNED, rgb)

    @classmethod
    def _of(cls, shape: Any, body: str, *values: Any) -> Self:
        pos, size, quat, rgb = (jnp.asarray(value, float) for value in values)
        if (pos.shape, size.shape, quat.shape, rgb.shape) != ((3,), (3,), (4,), (3,)):
            raise ValueError("A marker's position, size and colour have 3 values, its quat 4.")
        return cls(pos, size, quat, rgb, shape, body)
