"""Running a policy in one scan, and keeping what its videos need."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxenv._util.config import check_count
from jaxenv.core.env import Env, as_key, check_env
from jaxenv.parallel.capacity import check_fits, nbytes
from jaxenv.recording.recording import Recording
from jaxenv.recording.trace import Trace, choose_envs, kept_step, trace_step
from jaxenv.rollouts.policy import Actors, Policy, Program, act, initial_memory, start_actors
from jaxenv.transforms.autoreset import autoreset

MOST_RECORDED_BYTES = 2**30


def record(
    env: Env,
    policy: Policy,
    key: jax.Array,
    *,
    num_envs: int = 1,
    episodes_per_env: int | None = None,
    num_steps: int | None = None,
    envs: Sequence[int] | None = None,
    max_envs: int | None = None,
    memory: Any = None,
) -> Recording:
    """Records poses in one scan; nothing is drawn until the recording is saved or shown.

    A key gives the same episodes here as in `rollout` and `evaluate`.

    Args:
        env, policy, key, num_envs, memory: as for `rollout`.
        episodes_per_env: how many whole episodes to record in each env; 1 by default.
        num_steps: instead, record so many steps, exactly as `rollout` would take them.
        envs: the indices of the envs to keep; by default all.
        max_envs: keep only the first so many of those.
    """
    check_env(env)
    num_envs = check_count("num_envs", num_envs)
    if num_steps is None:
        quota = check_count("episodes_per_env", 1 if episodes_per_env is None else episodes_per_env)
        env = autoreset(env)
        num_steps = quota * env.episode_length
    elif episodes_per_env is None:
        quota = num_steps = check_count("num_steps", num_steps)
    else:
        raise ValueError("Give episodes_per_env or num_steps, not both.")
    kept = choose_envs(num_envs, envs, max_envs)
    remedy = "Keep fewer envs with max_envs=, or record in chunks with a Recorder"
    refuse_oversize(env, num_steps, len(kept), remedy)
    sizes = {"num_envs": num_envs, "num_steps": num_steps, "quota": quota, "kept": tuple(kept)}
    program = Program(_record, policy, env, as_key(key), initial_memory(policy, memory), **sizes)
    check_fits(env, "num_envs", num_envs, program.lower)
    return Recording(env, program.run())


def from_the_start(env: Env) -> Env:
    """So that a motion clip is shown whole."""
    return env.replace(start_time=0.0) if getattr(env.task, "start_time", 0) is None else env


def refuse_oversize(env: Env, num_steps: int, num_kept: int, remedy: str) -> None:
    state = jax.eval_shape(env.reset, jax.random.key(0))
    step = jax.eval_shape(lambda state: trace_step(state, state, (0,)), state)
    size = num_steps * num_kept * nbytes(step)
    if size > MOST_RECORDED_BYTES:
        raise ValueError(
            f"{num_steps:,} steps of {num_kept:,} envs would take {size / 2**30:.1f} GiB, and the "
            f"limit is 1. {remedy}."
        )


def _record(
    policy: Policy,
    env: Env,
    key: jax.Array,
    memory: Any,
    *,
    num_envs: int,
    num_steps: int,
    quota: int,
    kept: tuple[int, ...],
) -> Trace:
    def step(carry: tuple[Actors, jax.Array], _: None) -> tuple[tuple[Actors, jax.Array], Trace]:
        before, episodes = carry
        is_wanted = episodes < quota
        # Episodes that end early leave steps to spare, which cost no physics.
        actors = jax.lax.cond(
            is_wanted.any(), lambda: act(env, policy, before, memory)[0], lambda: before
        )
        seen = kept_step(before.state, actors.state, kept)
        episodes += seen.terminated | seen.truncated
        seen = seen.replace(is_live=seen.is_live & is_wanted, is_one_step=jnp.ones_like(is_wanted))
        return (actors, episodes), Trace.pack(seen, kept)

    start = start_actors(env, key, num_envs, memory), jnp.zeros(len(kept), jnp.int32)
    return jax.lax.scan(step, start, length=num_steps)[1]
