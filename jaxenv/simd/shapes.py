"""JAX's operations that only rearrange. They make no node, and so cost nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxenv.simd.algebra import Algebra
from jaxenv.simd.arithmetic import Rule
from jaxenv.simd.values import Value, as_array, as_nodes, checked_dtype, empty_table, is_constant


def _rearranging(function: Callable[..., Any]) -> Rule:
    def rule(graph: Algebra, *operands: Value, **params: Any) -> Any:
        convert = as_array if all(map(is_constant, operands)) else as_nodes
        return function(*(convert(graph, x) for x in operands), **params)

    return rule


def _broadcast(
    x: np.ndarray, *, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any
) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=False))
    words = x.shape[len(sizes) :]
    spread = x.reshape((*(sizes.get(axis, 1) for axis in range(len(shape))), *words))
    return np.broadcast_to(spread, (*shape, *words))


def _transposed(x: np.ndarray, permutation: Sequence[int]) -> np.ndarray:
    return x.transpose(*permutation, *range(len(permutation), x.ndim)) if permutation else x


def _reshaped(x: np.ndarray, *, new_sizes: Any, dimensions: Any, **_: Any) -> np.ndarray:
    words = (2,) if x.size == 2 * np.prod(new_sizes) > 0 else ()
    return _transposed(x, dimensions or ()).reshape((*new_sizes, *words))


def _sliced(x: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    place: Any = *map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...
    return x[place]


def _padded(x: np.ndarray, fill: np.ndarray, *, padding_config: Any) -> np.ndarray:
    for axis, (low, high, gap) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        places = low + np.arange(len(x)) * (gap + 1)
        size = low + high + len(x) + max(len(x) - 1, 0) * gap
        padded, is_kept = np.full((size, *x.shape[1:]), fill), (places >= 0) & (places < size)
        padded[places[is_kept]] = x[is_kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _iota(*, dtype: Any, shape: tuple[int, ...], dimension: int, **_: Any) -> np.ndarray:
    counts = np.arange(shape[dimension], dtype=checked_dtype(dtype))
    return _broadcast(counts, shape=shape, broadcast_dimensions=[dimension])


def _counters(*, shape: tuple[int, ...], **_: Any) -> list[np.ndarray]:
    """The high and the low words of a count through `shape`."""
    low = np.arange(np.prod(shape, dtype=int), dtype=np.uint32).reshape(shape)
    return [np.zeros_like(low), low]


def _empty(graph: Algebra, *, shape: tuple[int, ...], dtype: Any, **_: Any) -> Value:
    dtype = checked_dtype(jax.dtypes.canonicalize_dtype(dtype))
    return empty_table(graph, shape, dtype) if shape and shape[0] else np.zeros(shape, dtype)


def _same(graph: Algebra, *operands: Value, **_: Any) -> Any:
    return list(operands)


def _unstacked(x: np.ndarray, *, axis: int) -> list[np.ndarray]:
    return [part.squeeze(axis) for part in np.split(x, x.shape[axis], axis)]


_REARRANGING: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "iota": _iota,
    "iota_2x32_shape": _counters,
    "pad": _padded,
    "reshape": _reshaped,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _sliced,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "tile": lambda x, reps: np.tile(x, (*reps, *[1] * (x.ndim - len(reps)))),
    "transpose": _transposed,
    "unstack": _unstacked,
}
_IDENTITIES = (
    *("copy", "device_put", "name", "optimization_barrier", "pvary", "random_clone"),
    *("random_unwrap", "stop_gradient"),
)
RULES: dict[str, Rule] = {
    **{name: _rearranging(function) for name, function in _REARRANGING.items()},
    **dict.fromkeys(_IDENTITIES, _same),
}
RULES["empty"] = _empty
