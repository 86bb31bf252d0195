"""Refusing a batch that memory cannot hold, before anything is allocated."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.sharding import Mesh

from jaxenv.core.env import Env, layers_of
from jaxenv.parallel.mesh import size_of
from jaxenv.physics.engine import default_platform

# What a program takes is at least the sum of its shapes. Above the share below that sum says too
# little, and the compiler is asked.
_SHARE_THAT_SURELY_FITS = 1 / 32
_MOST_TAKEN_PER_BYTE_OF_SHAPES = 8
_SHARE_TO_SUGGEST = 0.75


def nbytes(tree: Any) -> int:
    """Of arrays or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def check_fits(
    env: Env,
    name: str,
    count: int,
    lower: Callable[[], jax.stages.Lowered | None],
    *,
    kept_bytes: Callable[[Any], float] = lambda state: 0,
    mesh: Mesh | None = None,
    unit: int = 1,
    other_remedy: str = "",
) -> None:
    """Raises MemoryError, with a count that would fit, if `count` envs do not.

    Args:
        env, name, count: the env, and the argument that says how many there are.
        lower: the program.
        kept_bytes: what it keeps for one env beside the state, given that state's shapes.
        mesh: the devices that share the envs.
        unit: a suggested count gives each device a multiple of this.
        other_remedy: as in ", or fewer steps".
    """
    if isinstance(key := jax.random.key(0), jax.core.Tracer):
        return  # inside another program, from which XLA drops what is not used
    state, devices = jax.eval_shape(env.reset, key), size_of(mesh)
    on_device, on_host = layers_of(env).engine.working_bytes
    least = (2 * nbytes(state) + on_device + kept_bytes(state)) * count / devices
    room = capacity(mesh)
    if least < _SHARE_THAT_SURELY_FITS * room:
        return
    needed, most = least, _MOST_TAKEN_PER_BYTE_OF_SHAPES * least
    if least <= room and (program := lower()):
        stats: Any = program.compile().memory_analysis()
        needed = most = (
            stats.argument_size_in_bytes
            + stats.output_size_in_bytes
            - stats.alias_size_in_bytes
            + stats.temp_size_in_bytes
            + (on_host * count / devices if default_platform() == "cpu" else 0)
        )
    if needed > room:
        step = unit * devices
        fitting = int(count * _SHARE_TO_SUGGEST * room / most / step) * step
        remedy = f"{name}={fitting:_} would fit" if fitting else f"Not even {name}={step} fits"
        raise too_large(name, count, needed, room, remedy + other_remedy)


def too_large(name: str, count: int, needed: float, room: float, remedy: str) -> MemoryError:
    return MemoryError(
        f"{name}={count:_} needs at least {needed / 2**30:,.1f} GiB on a device, which has "
        f"{room / 2**30:,.1f}. {remedy}."
    )


def capacity(mesh: Mesh | None = None) -> float:
    """The bytes that one device can hold. Virtual CPU devices share their host's."""
    device = jax.local_devices(backend=default_platform())[0]
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    return _host_bytes() / (1 if mesh is None else len(mesh.local_devices))


@functools.cache
def _host_bytes() -> int:
    """The machine's memory, or less in a container or a cluster's job."""
    limits, groups = [psutil.virtual_memory().total], Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            for path in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                path = "/sys/fs/cgroup" / path
                if path.exists() and (text := path.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)
