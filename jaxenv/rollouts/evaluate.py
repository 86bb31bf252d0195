"""Scoring a policy on whole episodes."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxenv._util.config import check_count
from jaxenv._util.tree import Struct, select, zeros_like
from jaxenv.core.env import Env, as_key, with_layers
from jaxenv.core.state import Arrays
from jaxenv.parallel.capacity import check_fits
from jaxenv.rollouts.policy import Actors, Policy, Program, act, initial_memory, start_actors


class Scores(Struct):
    """How a policy did.

    Attributes:
        mean_return: () the mean of `returns`.
        mean_length: () the mean of `lengths`.
        success_rate: () the share of episodes in which `metrics["success"]` ever held; None for
            a task without that metric.
        termination_rate: () the share of episodes that terminated, such as by a fall.
        divergence_rate: () the share of episodes that diverged.
        term_sums: () each; every reward term's sum over an episode, averaged over the episodes.
        metrics: every metric's mean over all steps.
        returns: (episodes,) each episode's return.
        lengths: (episodes,) each episode's steps.
    """

    mean_return: jax.Array
    mean_length: jax.Array
    success_rate: jax.Array | None
    termination_rate: jax.Array
    divergence_rate: jax.Array
    term_sums: Arrays
    metrics: Arrays
    returns: jax.Array
    lengths: jax.Array


def evaluate(
    env: Env, policy: Policy, key: jax.Array, *, episodes: int = 32, memory: Any = None
) -> Scores:
    """Runs `episodes` envs, each to the end of one episode, so that no length is favoured.

    `policy` and `memory` are as for `rollout`. It makes no difference whether `env` resets itself.
    """
    env, episodes = with_layers(env, autoreset=False), check_count("episodes", episodes)
    memory = initial_memory(policy, memory)
    program = Program(_evaluate, policy, env, as_key(key), memory, episodes=episodes)
    check_fits(env, "episodes", episodes, program.lower)
    return program.run()


def _evaluate(policy: Policy, env: Env, key: jax.Array, memory: Any, *, episodes: int) -> Scores:
    def step(carry: tuple[Actors, Arrays]) -> tuple[Actors, Arrays]:
        before, totals = carry
        actors, *_ = act(env, policy, before, memory)
        added = jax.tree.map(jnp.add, totals, actors.state.metrics)
        return actors, jax.vmap(select)(before.state.done, totals, added)

    actors = start_actors(env, key, episodes, memory)
    actors, totals = jax.lax.while_loop(
        lambda carry: ~carry[0].state.done.all(), step, (actors, zeros_like(actors.state.metrics))
    )
    state = actors.state
    return Scores(
        mean_return=state.episode_return.mean(),
        mean_length=state.episode_steps.mean(),
        success_rate=(totals["success"] > 0).mean() if "success" in totals else None,
        termination_rate=state.terminated.mean(),
        divergence_rate=state.diverged.mean(),
        term_sums=jax.tree.map(jnp.mean, state.episode_terms),
        metrics=jax.tree.map(lambda total: total.sum(axis=0) / state.episode_steps.sum(), totals),
        returns=state.episode_return,
        lengths=state.episode_steps,
    )
