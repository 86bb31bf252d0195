"""Splitting a batch of envs over the devices of a mesh."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxenv._util.checks import shown
from jaxenv._util.config import check_count
from jaxenv.physics.engine import default_platform

Devices = int | Literal["all"] | Mesh | None
"""How many devices to use, or which. With None there is one, and no mesh."""


def mesh_of(devices: Devices) -> Mesh | None:
    if devices is None or isinstance(devices, Mesh):
        return devices
    if isinstance(devices, str) and devices != "all":
        raise ValueError(
            f"devices must be a count, 'all' or a jax.sharding.Mesh, not {shown(devices)}."
        )
    found = jax.devices(platform := default_platform())
    count = len(found) if devices == "all" else check_count("devices", devices)
    if count > len(found):
        raise ValueError(
            f"devices is {count}, but JAX finds {len(found)} on the platform {platform}. Use "
            "fewer, or 'all'."
        )
    if count < len(found) and jax.process_count() > 1:
        raise ValueError(
            f"devices is {count}, but the {jax.process_count()} processes have {len(found)} and "
            "must use them together. Use 'all'."
        )
    return Mesh(np.array(found[:count]), ("envs",)) if count > 1 else None


def size_of(mesh: Mesh | AbstractMesh | None) -> int:
    return 1 if mesh is None else mesh.size


def check_divides(
    name: str, value: int, mesh: Mesh | AbstractMesh | None, unit: int = 1, why: str = ""
) -> None:
    """Refuses a `value` that does not give each device a whole number of `unit`."""
    if value % (least := size_of(mesh) * unit):
        nearest = sorted({max(least, value // least * least), -(-value // least) * least})
        raise ValueError(
            f"{name} ({value}) cannot be split evenly over {size_of(mesh)} devices{why}. "
            f"Use {' or '.join(map(str, nearest))}, or other devices."
        )


def along(mesh: Mesh | None, axis: int | None) -> PartitionSpec:
    """Arrays whose `axis` counts envs; with None, arrays that every device holds whole."""
    if mesh is None or axis is None:
        return PartitionSpec()
    return PartitionSpec(*[None] * axis, mesh.axis_names)


def split(mesh: Mesh | None, tree: Any) -> Any:
    """Batches as `on_each` takes them. Over axes that are not explicit, it splits them itself."""
    if mesh is None or not mesh.explicit_axes:
        return tree
    return jax.sharding.reshard(tree, NamedSharding(mesh, PartitionSpec(mesh.explicit_axes)))


def on_each(
    mesh: Mesh | None, function: Callable[..., Any], inputs: Any, outputs: Any
) -> Callable[..., Any]:
    """`function` run by each device on its own part of the arguments.

    A sharded `jit` would instead hand the whole batch to every device's host callback.
    """
    if mesh is None:
        return function
    # MJX's loops begin with constants, which the check of varying axes refuses.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
