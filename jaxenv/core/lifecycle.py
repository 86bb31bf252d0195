"""Reset, step and restart for one env: all that happens at an episode's boundaries."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxenv.core import hooks
from jaxenv.core.state import Final, State
from jaxenv.core.task import Task
from jaxenv.core.tree import any_env, is_sound, select, strongly_typed, without_unsound, zeros_like
from jaxenv.core.view import View
from jaxenv.physics import Engine

# What a step reports about its transition. It survives the reset that `autoreset` adds.
_REPORT = ("reward", "reward_terms", "metrics", "terminated", "truncated", "diverged", "final")
_FINAL = tuple(field.name for field in dataclasses.fields(Final))


def reset(task: Task, engine: Engine, key: jax.Array) -> State:
    persistent = strongly_typed(task.first_persistent(_split(key)[3]))
    return _new_episode(task, engine, key, persistent, where=jnp.ones((), bool))


def restart(
    task: Task, engine: Engine, state: State, where: jax.Array, keep_report: bool = False
) -> State:
    """Where `where` holds, the episode that `reset(state.key)` draws, given `state.persistent`."""

    def restarted() -> State:
        fresh = _new_episode(task, engine, state.key, state.persistent, where)
        if keep_report:
            fresh = fresh.replace(**_fields(state, _REPORT))
        if set(fresh.model_params) != set(state.model_params):
            raise ValueError(
                f"A new episode has the model_params {sorted(fresh.model_params)}, but this state "
                f"has {sorted(state.model_params)}. Return them all from the task's randomize."
            )
        return select(where, fresh, state)

    return jax.lax.cond(any_env(where), restarted, lambda: state)


def step(task: Task, engine: Engine, state: State, action: jax.Array) -> State:
    key, advance_key, observe_key, _ = _split(state.key)
    before, is_over = _view(engine, state), state.is_over

    is_fit = is_sound((action, state.physics, state.buffers, state.model_params))
    action = jnp.clip(jnp.where(is_fit, action, 0.0), -1.0, 1.0)
    ctrl = hooks.control(task, before, action)
    physics = engine.step(state.physics, ctrl, state.model_params, where=is_fit & ~is_over)
    now = before.replace(physics=physics, action=action, steps=before.steps + 1)
    now = now.replace(buffers=hooks.advance(task, before, now, advance_key))
    now = now.replace(terminated=hooks.terminated(task, now))
    terms = hooks.weighted_terms(task, before, now)
    reward = sum(terms.values(), jnp.zeros(()))
    metrics = hooks.metrics(task, before, now)
    obs = hooks.observe(task, now, observe_key)

    diverged = ~(is_fit & is_sound((ctrl, physics, now.buffers, terms, reward, obs)))
    # A diverged or finished env stays where it was, and earns nothing.
    is_void = diverged | is_over
    now = select(is_void, before.replace(steps=now.steps, terminated=diverged), now)
    obs = select(is_void, without_unsound(state.obs), obs)
    reward, terms = select(is_void, zeros_like((reward, terms)), (reward, terms))

    truncated = now.steps >= task.episode_length
    ended = now.terminated | truncated
    progress = {
        "key": key,
        "metrics": select(diverged, zeros_like(metrics), metrics),
        "terminated": now.terminated,
        "truncated": truncated,
        "diverged": diverged,
        "episode_steps": now.steps,
        "persistent": select(ended, hooks.next_persistent(task, now), state.persistent),
    }
    state = state.replace(
        obs=obs,
        reward=reward,
        reward_terms=terms,
        physics=now.physics,
        action=now.action,
        buffers=now.buffers,
        episode_return=state.episode_return + reward,
        episode_terms=jax.tree.map(jnp.add, state.episode_terms, terms),
        **select(is_over, _fields(state, tuple(progress)), progress),
    )
    return state.replace(final=Final(**_fields(state, _FINAL)))


def refresh(task: Task, engine: Engine, state: State) -> State:
    """Makes the readings and observations follow a state that was edited."""
    physics = engine.read(state.physics, state.model_params, where=jnp.ones((), bool))
    state = state.replace(physics=physics)
    return state.replace(obs=hooks.observe(task, _view(engine, state), _split(state.key)[3]))


def _new_episode(
    task: Task, engine: Engine, key: jax.Array, persistent: Any, where: jax.Array
) -> State:
    key, begin_key, observe_key, _ = _split(key)
    now = hooks.begin(task, engine.scene, begin_key, persistent)
    now = now.replace(physics=engine.read(now.physics, now.model_params, where))
    terms, metrics = hooks.blank_terms_and_metrics(task, now)
    episode = Final(
        obs=hooks.observe(task, now, observe_key),
        physics=now.physics,
        buffers=now.buffers,
        model_params=now.model_params,
        episode_steps=now.steps,
        episode_return=jnp.zeros(()),
        episode_terms=terms,
    )
    return State(
        **_fields(episode, _FINAL),
        final=episode,
        reward=jnp.zeros(()),
        reward_terms=terms,
        metrics=metrics,
        terminated=jnp.zeros((), bool),
        truncated=jnp.zeros((), bool),
        diverged=jnp.zeros((), bool),
        action=now.action,
        persistent=persistent,
        key=key,
    )


def _view(engine: Engine, state: State) -> View:
    return View(
        **_fields(state, ("physics", "buffers", "model_params", "persistent", "action")),
        steps=state.episode_steps,
        terminated=jnp.zeros((), bool),
        _scene=engine.scene,
    )


def _split(key: jax.Array) -> jax.Array:
    return jax.random.split(key, 4)


def _fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
