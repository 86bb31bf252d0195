"""The transforms around a task's step. From the inside: repeats, observation filters, resets."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxenv._util.tree import any_env, fields, select, zeros_like
from jaxenv.core import lifecycle
from jaxenv.core.state import Arrays, Final, State
from jaxenv.core.task import Task
from jaxenv.physics import Engine

# What a step reports about its transition. It survives the reset that `autoreset` adds.
_REPORT = ("reward", "reward_terms", "metrics", "terminated", "truncated", "diverged", "final")


class Filter(abc.ABC):
    """Rewrites the observation. Its only memory is the observation that it last wrote."""

    obstacle: ClassVar[str | None] = None
    """Why it is known beforehand to be too large for a `simd` kernel."""
    creates: ClassVar[str | None] = None
    """The entry that it adds."""

    @abc.abstractmethod
    def apply(
        self, task: Task, engine: Engine, state: State, last: Arrays | None, is_step: bool
    ) -> Arrays:
        """The outer observation for `state`. `last` is None at an episode's start."""

    @abc.abstractmethod
    def undo(self, obs: Arrays) -> Arrays:
        """The inner observation from which `obs` was last written."""

    def copies(self, entry: str) -> int:
        """How many of the inner entry's values lie side by side in the outer one."""
        return 1


@dataclasses.dataclass(frozen=True)
class Layers:
    """All of an env but its task: the engine, and the transforms that were applied."""

    engine: Engine
    repeats: int = 1
    filters: tuple[Filter, ...] = ()
    autoreset: bool = False
    has_time_limit: bool = True  # off where another library counts the steps
    # The task before any options, by which a run tells an edit from an option. No step reads it.
    given: Task | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def obstacle(self) -> str | None:
        return next((layer.obstacle for layer in self.filters if layer.obstacle), None)

    def copies(self, entry: str) -> int:
        return math.prod(layer.copies(entry) for layer in self.filters_of(entry))

    def filters_of(self, entry: str) -> list[Filter]:
        """Those that make or change an entry of the observation."""
        first = next((i for i, x in enumerate(self.filters) if x.creates == entry), 0)
        return [x for x in self.filters[first:] if x.creates == entry or x.copies(entry) > 1]

    def reset(self, task: Task, key: jax.Array) -> State:
        return self._begin(task, key, lifecycle.first_persistent(task, key), jnp.ones((), bool))

    def restart(
        self, task: Task, state: State, where: jax.Array, keep: tuple[str, ...] = ()
    ) -> State:
        """Where `where` holds, what `reset(state.key)` would draw with `state.persistent`."""

        def restarted() -> State:
            fresh = self._begin(task, state.key, state.persistent, where)
            if set(fresh.model_params) != set(state.model_params):
                raise ValueError(
                    f"A new episode has the model_params {sorted(fresh.model_params)}, but this "
                    f"state has {sorted(state.model_params)}. Return all from the task's randomize."
                )
            return select(where, fresh.replace(**fields(state, keep)), state)

        return jax.lax.cond(any_env(where), restarted, lambda: state)

    def step(self, task: Task, state: State, action: jax.Array) -> State:
        stepped = self._filtered(
            task, state, lambda inner: self._repeat(task, inner, action), is_step=True
        )
        if self.filters:
            stepped = stepped.replace(obs=select(state.is_over, state.obs, stepped.obs))
        return self.reset_if_done(task, _with_final(stepped))

    def reset_if_done(self, task: Task, state: State) -> State:
        return self.restart(task, state, state.done, keep=_REPORT) if self.autoreset else state

    def faults(self, task: Task, state: State, action: jax.Array) -> dict[str, jax.Array]:
        """Which of a step's values would be invalid, each flagged under a name for people."""

        def once(state: State, _: None) -> tuple[State, dict[str, jax.Array]]:
            found = lifecycle.faults(task, self.engine, state, action)
            return self._once(task, state, action), found

        inner = state.replace(
            obs=self._unfiltered(state.obs)[0],
            episode_steps=state.episode_steps * self.repeats,
            final=None,
        )
        return jax.tree.map(jnp.any, jax.lax.scan(once, inner, length=self.repeats)[1])

    def refresh(self, task: Task, state: State) -> State:
        def refreshed(inner: State) -> State:
            inner = inner.replace(episode_steps=state.episode_steps * self.repeats)
            return lifecycle.refresh(task, self.engine, inner)

        edited = self._filtered(task, state, refreshed, is_step=False)
        return state.replace(obs=edited.obs, physics=edited.physics)

    def _begin(self, task: Task, key: jax.Array, persistent: Any, where: jax.Array) -> State:
        state = lifecycle.begin(task, self.engine, key, persistent, where)
        for layer in self.filters:
            state = state.replace(obs=layer.apply(task, self.engine, state, None, False))
        return _with_final(state)

    def _filtered(
        self, task: Task, state: State, change: Callable[[State], State], is_step: bool
    ) -> State:
        """Applies `change` to the state as the task knows it, and the filters to the result."""
        observations = self._unfiltered(state.obs)
        state = change(state.replace(obs=observations[0], final=None))
        for layer, last in zip(self.filters, observations[1:], strict=True):
            state = state.replace(obs=layer.apply(task, self.engine, state, last, is_step))
        return state

    def _unfiltered(self, obs: Arrays) -> list[Arrays]:
        """The task's own observation, and then that after each filter."""
        observations = [obs]
        for layer in reversed(self.filters):
            observations.insert(0, layer.undo(observations[0]))
        return observations

    def _once(self, task: Task, state: State, action: jax.Array) -> State:
        return lifecycle.step(task, self.engine, state, action, self.has_time_limit)

    def _repeat(self, task: Task, start: State, action: jax.Array) -> State:
        """Holds the action. An episode that ends midway absorbs the remaining steps."""
        if self.repeats == 1:
            return self._once(task, start, action)

        def once(state: State, _: None) -> tuple[State, Any]:
            state = self._once(task, state, action)
            return state, (state.reward, state.reward_terms, state.metrics.get("success"))

        inner = start.replace(episode_steps=start.episode_steps * self.repeats)
        state, (*earnings, successes) = jax.lax.scan(once, inner, length=self.repeats)
        earned = jax.tree.map(jnp.sum, earnings)
        reward, terms = select(state.diverged, zeros_like(earned), earned)
        if successes is not None:
            state = state.replace(metrics=state.metrics.copy({"success": successes.max(axis=0)}))
        return state.replace(
            reward=reward,
            reward_terms=terms,
            episode_return=start.episode_return + reward,
            episode_terms=jax.tree.map(jnp.add, start.episode_terms, terms),
            episode_steps=-(-state.episode_steps // self.repeats),
        )


def _with_final(state: State) -> State:
    return state.replace(final=Final(**fields(state, Final.__dataclass_fields__)))
