"""Markers: goals and commands that are drawn but not simulated."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.tree import Struct

_GREEN = (0.2, 0.75, 0.35)
_UNTURNED = (1.0, 0.0, 0.0, 0.0)


class Marker(Struct):
    """A shape for `Task.markers`, made by `sphere`, `box`, `arrow` or `ghost`. Size zero hides it.

    Lengths are in metres, in the world's frame or in that of `body`; `rgb` and `opacity` are in
    [0, 1].
    """

    pos: jax.Array
    size: jax.Array
    quat: jax.Array
    rgb: jax.Array
    shape: Literal["sphere", "box", "arrow", "ghost"] = struct.field(pytree_node=False)
    body: str = struct.field(pytree_node=False)
    opacity: float = struct.field(pytree_node=False, default=1.0)

    @classmethod
    def sphere(
        cls, pos: Any, radius: Any, *, rgb: Any = _GREEN, body: str = "world", opacity: float = 1.0
    ) -> Self:
        return cls._of("sphere", body, opacity, pos, (radius,) * 3, _UNTURNED, rgb)

    @classmethod
    def box(
        cls,
        pos: Any,
        size: Any,
        quat: Any = _UNTURNED,
        *,
        rgb: Any = _GREEN,
        body: str = "world",
        opacity: float = 1.0,
    ) -> Self:
        """`size` (3,) holds half-lengths, and `quat` (4,) is wxyz."""
        return cls._of("box", body, opacity, pos, size, quat, rgb)

    @classmethod
    def arrow(
        cls, tail: Any, vector: Any, *, rgb: Any = _GREEN, body: str = "world", opacity: float = 1.0
    ) -> Self:
        """An arrow from `tail` (3,) to `tail + vector`."""
        return cls._of("arrow", body, opacity, tail, vector, _UNTURNED, rgb)

    @classmethod
    def ghost(cls, xpos: Any, xquat: Any, *, rgb: Any = _GREEN, opacity: float = 0.35) -> Self:
        """All the model's moving shapes again, with its bodies at (nbody, 3) and (nbody, 4)."""
        return cls._of("ghost", "world", opacity, xpos, (1, 1, 1), xquat, rgb)

    @classmethod
    def _of(cls, shape: Any, body: str, opacity: float, *values: Any) -> Self:
        pos, size, quat, rgb = (jnp.asarray(value, float) for value in values)
        rows = pos.shape[:1] if shape == "ghost" else ()
        if (pos.shape, size.shape, quat.shape, rgb.shape) != ((*rows, 3), (3,), (*rows, 4), (3,)):
            raise ValueError("A marker's position, size and colour have 3 values, its quat 4.")
        if not (isinstance(opacity, int | float) and 0 < opacity <= 1):
            raise ValueError("A marker's opacity must be a plain number above 0, and at most 1.")
        return cls(pos, size, quat, rgb, shape, body, float(opacity))
