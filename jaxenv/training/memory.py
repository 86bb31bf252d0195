"""Whether an algorithm's samples fit in memory."""

from jax.sharding import Mesh

from jaxenv.algorithms.base import Algorithm
from jaxenv.core.env import Env
from jaxenv.parallel.capacity import capacity, too_large
from jaxenv.parallel.mesh import size_of

_SHARE_TO_SUGGEST = 1 / 8


def check_samples_fit(algorithm: Algorithm, env: Env, mesh: Mesh | None) -> None:
    """Raises MemoryError for the settings that count samples and not envs."""
    room, devices = capacity(mesh), size_of(mesh)
    for name, size in algorithm.sample_bytes(env).items():
        count = getattr(algorithm, name)
        if (needed := count * size / devices) > room:
            fitting = max(1, int(_SHARE_TO_SUGGEST * room / size)) * devices
            raise too_large(name, count, needed, room, f"{name}={fitting:_} would fit")
