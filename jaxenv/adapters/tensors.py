"""Arrays between JAX and torch, by DLPack, so that they stay on their device and are not copied."""

from typing import Any

import jax
import jax.numpy as jnp
import torch


def torch_device(array: jax.Array) -> torch.device:
    (device,) = array.devices()
    if device.platform not in ("cpu", "gpu"):
        raise ValueError(f"torch cannot share arrays on a {device.platform}: use a JAX trainer.")
    return torch.from_dlpack(array).device


def to_torch(tree: Any) -> Any:
    """Floats become 32-bit, as torch's networks are."""

    def share(array: jax.Array) -> torch.Tensor:
        tensor = torch.from_dlpack(array)
        return tensor.float() if tensor.is_floating_point() else tensor

    return jax.tree.map(share, tree)


def to_jax(tensor: torch.Tensor) -> jax.Array:
    return jnp.from_dlpack(tensor.detach().contiguous())
