"""An endless supply of whole episodes, a batch at a time."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.tree import strongly_typed
from jaxenv._util.version import __version__
from jaxenv.core.env import Env, with_layers
from jaxenv.parallel.capacity import nbytes
from jaxenv.rollouts.policy import Actors, Policy, act, jitted
from jaxenv.training import env_config

MOST_EPISODE_BYTES = 2**30
_BATCH_BYTES, _MOST_ENVS = 2**27, 64
_SEEDS = 2**31


class Demonstration(NamedTuple):
    """An episode of T steps on the host, which began with `env.reset(jax.random.key(seed))`."""

    seed: int
    obs: dict[str, np.ndarray]  # (T + 1, ...) each
    action: np.ndarray  # (T, action_size), clipped
    reward: np.ndarray  # (T,), as are the flags
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray
    success: np.ndarray | None = None


def source(env: Env) -> dict[str, Any]:
    """What the episodes come from, in the keys of a run's config."""
    return {"jaxenv_version": __version__} | env_config.describe(with_layers(env, autoreset=False))


def batch_size(env: Env, wanted: int) -> int:
    size = env.episode_length * (nbytes(env.observation_spec) + 4 * env.action_size + 8)
    if size > MOST_EPISODE_BYTES:
        raise ValueError(
            f"One episode would take {size / 2**30:.1f} GiB, and the limit is 1. Use a smaller "
            "episode_length, or smaller pictures."
        )
    return max(1, min(wanted, _MOST_ENVS, _BATCH_BYTES // size))


def demonstrations(
    env: Env, policy: Policy, key: jax.Array, memory: Any, count: int
) -> Iterator[Demonstration]:
    """`count` at a time. They have successive seeds, from one that `key` decides."""
    run, given = jitted(_batch, policy)
    env, first = with_layers(env, autoreset=False), int(jax.random.bits(key, dtype=jnp.uint32))
    for start in itertools.count(first, count):
        seeds = (start + np.arange(count)) % _SEEDS
        obs, steps = jax.device_get(run(*given, env, key, memory, seeds.astype(np.int32)))
        lengths = (steps["terminated"] | steps["truncated"]).argmax(axis=0) + 1
        for index, length in enumerate(lengths):
            own = {name: x[:length, index] for name, x in steps.items() if name != "obs"}
            seen = {
                k: np.r_[x[index][None], steps["obs"][k][:length, index]] for k, x in obs.items()
            }
            yield Demonstration(int(seeds[index]), seen, **own)


def _batch(policy: Policy, env: Env, key: jax.Array, memory: Any, seeds: jax.Array) -> Any:
    def start(seed: jax.Array) -> Actors:
        state = env.reset(jax.random.key(seed))
        return Actors(state, strongly_typed(memory), jax.random.fold_in(key, seed))

    def step(before: Actors, _: None) -> tuple[Actors, dict[str, Any]]:
        is_over = before.state.done.all()
        actors = jax.lax.cond(is_over, lambda: before, lambda: act(env, policy, before, memory)[0])
        state, names = (
            actors.state,
            ("obs", "action", "reward", "terminated", "truncated", "diverged"),
        )
        seen = {name: getattr(state, name) for name in names}
        if "success" in state.metrics:
            seen["success"] = state.metrics["success"].reshape(len(seeds), -1).any(axis=1)
        return actors, seen

    actors = jax.vmap(start)(seeds)
    return actors.state.obs, jax.lax.scan(step, actors, length=env.episode_length)[1]
