"""A state in the host's memory, while the device is needed for something else."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.tree import is_key, key_words


@dataclasses.dataclass(frozen=True)
class _Parked:
    """One array's values, and what it takes to put them back as they were."""

    values: np.ndarray
    key_dtype: Any
    sharding: jax.sharding.Sharding
    is_committed: bool

    def restored(self, device: Any) -> jax.Array:
        # To jit, an array that is committed to its device is of another type than one that is not.
        target = device or (self.sharding if self.is_committed else None)
        with jax.enable_x64(jax.enable_x64.value or self.values.itemsize == 8):
            array: Any = self.values.copy()  # a CPU device adopts the memory, and may donate it
            if self.key_dtype is None:
                return jax.device_put(array, target)
            return jax.device_put(jax.random.wrap_key_data(array, dtype=self.key_dtype), target)


@dataclasses.dataclass(frozen=True, eq=False)
class Offloaded:
    """What `offload` returns, for `onload`. It holds nothing on any device."""

    _tree: Any = dataclasses.field(repr=False)


def offload(state: Any) -> Offloaded:
    """Copies a state, or any pytree, to the host, and deletes its arrays from their devices.

    The memory is free when this returns. Any further use of those arrays is an error, also
    through another state that shares them, as one from `state.replace(...)` does.
    """
    arrays = [leaf for leaf in jax.tree.leaves(state) if isinstance(leaf, jax.Array)]
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        raise TypeError("offload moves real arrays, so call it outside jit, scan and vmap.")
    if isinstance(state, Offloaded) or any(array.is_deleted() for array in arrays):
        raise ValueError("This state is offloaded or donated already: use the one from onload.")
    parked = jax.tree.map(lambda x: _park(x) if isinstance(x, jax.Array) else x, state)
    for array in arrays:  # only now, so that a failed copy loses nothing
        array.delete()
    return Offloaded(parked)


def onload(offloaded: Offloaded, device: jax.Device | jax.sharding.Sharding | None = None) -> Any:
    """The state again: sharded as it was, or else on `device`. `offloaded` stays usable."""
    if not isinstance(offloaded, Offloaded):
        raise TypeError(f"onload takes what offload returned, not {type(offloaded).__name__}.")
    if not isinstance(device, jax.Device | jax.sharding.Sharding | None):
        raise TypeError(f"device must be one such as jax.devices('cpu')[0], not {shown(device)}.")
    return jax.tree.map(
        lambda x: x.restored(device) if isinstance(x, _Parked) else x, offloaded._tree
    )


def _park(array: jax.Array) -> _Parked:
    values = np.array(key_words(array))  # a copy: on a CPU a view would keep the buffer alive
    return _Parked(values, array.dtype if is_key(array) else None, array.sharding, array.committed)
