"""The least memory that an algorithm's samples take."""

from typing import Any

from jax.sharding import Mesh

from jaxenv.core.env import Env
from jaxenv.parallel.capacity import capacity, nbytes, too_large
from jaxenv.parallel.mesh import size_of
from jaxenv.training.update import name_of

_SHARE_TO_SUGGEST = 1 / 8


def learning_bytes(algorithm: Any, env: Env) -> int:
    """Of one step that a network learns from."""
    return _step_bytes(algorithm, env) + 4 * sum(algorithm.hidden)


def check_samples_fit(algorithm: Any, env: Env, mesh: Mesh | None) -> None:
    """Raises MemoryError for the settings that count samples and not envs."""
    bytes_each = {}
    if name_of(algorithm) == "sac":
        bytes_each["buffer_size"] = stored = 2 * _step_bytes(algorithm, env)
        drawn = algorithm.gradient_steps * stored  # all of an update's batches at once
        bytes_each["batch_size"] = drawn + learning_bytes(algorithm, env)
    elif name_of(algorithm) == "grpo":
        bytes_each["batch_size"] = 4 * algorithm.gradient_steps + learning_bytes(algorithm, env)
    room, devices = capacity(mesh), size_of(mesh)
    for name, size in bytes_each.items():
        count = getattr(algorithm, name)
        if (needed := count * size / devices) > room:
            fitting = max(1, int(_SHARE_TO_SUGGEST * room / size)) * devices
            raise too_large(name, count, needed, room, f"{name}={fitting:_} would fit")


def _step_bytes(algorithm: Any, env: Env) -> int:
    read = {algorithm.actor_obs, getattr(algorithm, "critic_obs", algorithm.actor_obs)}
    return nbytes([env.observation_spec[name] for name in read]) + 4 * env.action_size
