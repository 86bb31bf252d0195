"""Noticing that skipped updates persist, and finding what is at fault."""

from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.tree import select
from jaxenv.algorithms.agents import Learner
from jaxenv.core.env import Env, layers_of, with_layers
from jaxenv.core.state import State
from jaxenv.rollouts.policy import Actors, act, initial_memory, start_actors, with_noise_on
from jaxenv.training.log import Row
from jaxenv.training.update import Report

_PATIENCE = 10  # skipped updates
_PATIENCE_AT_THE_END = 2
_RECOVERY = 3  # kept updates in a row
_MOST_PROBED_ENVS = 64


class DivergenceMonitor:
    """Counts the updates skipped since the last recovery, and the episodes that diverged."""

    def __init__(self) -> None:
        self.streak = self._kept = 0
        self._episodes: Counter[str] = Counter()
        self._has_learned = False

    def verdict(self, num_envs: int, last_row: Row) -> str | None:
        """Why a run that has reached its end is worthless, if it is."""
        diverged, ended = self._episodes["diverged"], self._episodes["ended"]
        if 2 * diverged > max(ended, num_envs):  # the first to end are no fair sample
            return f"{diverged:,} of its {ended:,} episodes diverged"
        if (share := last_row.get("eval/divergence_rate", 0)) > 0.5:
            return f"{share:.0%} of its last evaluation's episodes diverged"
        return "all of its updates were skipped" if self.streak and not self._has_learned else None

    def gives_up(self, report: Report, is_last: bool) -> bool:
        self._episodes.update({name: int(count) for name, count in report.counts.items()})
        self._has_learned |= not report.is_skipped
        if report.is_skipped:
            self.streak, self._kept = self.streak + 1, 0
            return self.streak >= (_PATIENCE_AT_THE_END if is_last else _PATIENCE)
        self._kept += 1
        # One update in which no episode ends does not show that all is well again.
        if report.counts["ended"] or self._kept >= _RECOVERY:
            self.streak = 0
        return False


def diagnose(env: Env, learner: Learner, report: Report) -> str:
    """A sentence on why the update that `report` tells of was skipped, and a remedy."""
    if not report.is_finite:
        losses = [name for name, loss in sorted(report.losses.items()) if not np.isfinite(loss)]
        losses = [name for name in losses if name.endswith("loss")] or losses or ["the gradient"]
        return (
            f"Not finite: {', '.join(losses)}. Lower the learning rate, or scale the reward down."
        )
    nodes = jax.tree.leaves(learner.experience, is_leaf=lambda node: isinstance(node, State))
    state = next(node for node in nodes if isinstance(node, State))
    state = jax.tree.map(lambda array: array[:_MOST_PROBED_ENVS], state)
    found = _probe(with_layers(env, autoreset=False), learner.agent.policy, state, learner.key)
    names = [name for name, count in sorted(found.items(), key=lambda x: -x[1]) if count]
    cause = f"Not finite, or beyond 1e10: {', '.join(names)}." if names else "It did not recur."
    return f"Most episodes diverged. {cause} Fix the task; jaxenv.testing.check_task can help."


@jax.jit
def _probe(env: Env, policy: Any, state: State, key: jax.Array) -> dict[str, jax.Array]:
    """Runs a new episode in each env, and counts the causes of those that diverge."""
    policy, count, memory = with_noise_on(policy), len(state.reward), initial_memory(policy)

    def step(carry: tuple[Actors, Any]) -> tuple[Actors, Any]:
        before, last = carry
        actors, action, _ = act(env, policy, before, memory)
        return actors, jax.vmap(select)(before.state.is_over, last, (before.state, action))

    state = jax.vmap(env.restart)(state)
    start = start_actors(env, key, count, memory, state), (state, state.action)
    _, last_steps = jax.lax.while_loop(lambda carry: ~carry[0].state.done.all(), step, start)
    flags = jax.vmap(lambda *step: layers_of(env).faults(env.task, *step))(*last_steps)
    return jax.tree.map(jnp.sum, flags)
