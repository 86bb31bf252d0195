"""Left and right swapped, as a signed permutation."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.checks import shown


@dataclasses.dataclass(frozen=True)
class Mirror:
    """Maps a vector to its mirror image: `mirror(x) = signs * x[..., order]`.

    Attributes:
        signs: 1 or -1 for each value.
        order: for each value, the index of its counterpart on the other side; by default its own.
    """

    signs: Sequence[int]
    order: Sequence[int] = ()

    def __post_init__(self) -> None:
        signs, places = np.asarray(self.signs), np.arange(np.size(self.signs))
        order = np.asarray(self.order) if len(self.order) else places
        is_signed = signs.ndim == 1 and np.isin(signs, (-1, 1)).all()
        is_permutation = is_signed and np.array_equal(np.sort(order), places)
        order = order.astype(int) if is_permutation else order
        if not (
            is_permutation and (order[order] == places).all() and (signs[order] == signs).all()
        ):
            raise ValueError(
                "A Mirror takes signs of 1 or -1 and an order that swaps pairs of equal sign, not "
                f"{shown(self.signs)} and {shown(self.order)}."
            )
        vars(self).update(signs=tuple(signs.astype(int).tolist()), order=tuple(order.tolist()))

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(x)[..., np.array(self.order)] * np.array(self.signs, np.int8)

    def unsigned(self) -> Self:
        """The mirror of magnitudes, such as standard deviations."""
        return type(self)((1,) * len(self.signs), self.order)

    @classmethod
    def concatenate(cls, mirrors: Iterable["Mirror"]) -> Self:
        """The mirror of the concatenated vectors."""
        signs: list[int] = []
        order: list[int] = []
        for mirror in mirrors:
            order += [len(signs) + index for index in mirror.order]
            signs += mirror.signs
        return cls(signs, order)
