"""A task's own reset and step for one env: the order of the hooks, and how an episode ends.

The states here have no `final` yet; `layers` adds it, around the transforms.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.tree import fields, is_valid, select, strongly_typed, without_invalid, zeros_like
from jaxenv.core import hooks
from jaxenv.core.state import Arrays, State
from jaxenv.core.task import Task
from jaxenv.core.view import View
from jaxenv.physics import Physics
from jaxenv.physics.engine import Engine, Inputs, full_precision

_STRIDE = np.array([0x9E3779B9, 0x7F4A7C15, 0xF39CC061, 0x5CEDC835], np.uint32)  # odd, patternless
_VIEWED = ("physics", "buffers", "model_params", "persistent", "action")


class _Keys(NamedTuple):
    """All the keys that one call needs.

    They are steps of a fixed stride from the state's key, not `jax.random.split`, which on a CPU
    costs more than the rest of a small task's step. JAX's generators are keyed hashes, so any
    distinct keys give independent draws (Salmon et al., 2011).
    """

    next: jax.Array
    buffers: jax.Array
    model: jax.Array
    observe: jax.Array
    persistent: jax.Array
    refresh: jax.Array

    @classmethod
    def of(cls, key: jax.Array) -> Self:
        words, impl = jax.random.key_data(key), jax.random.key_impl(key)
        strides = (
            np.arange(len(cls._fields), 0, -1, dtype=np.uint32)[:, None] * _STRIDE[: len(words)]
        )
        return cls(*(jax.random.wrap_key_data(words + stride, impl=impl) for stride in strides))


@full_precision()
def first_persistent(task: Task, key: jax.Array) -> Any:
    return strongly_typed(task.first_persistent(_Keys.of(key).persistent))


@full_precision()
def begin(task: Task, engine: Engine, key: jax.Array, persistent: Any, where: jax.Array) -> State:
    """A new episode. Where `where` is false it is not to be used."""
    keys = _Keys.of(key)
    now = hooks.begin(task, engine.scene, keys.buffers, keys.model, persistent)
    now = now.replace(physics=engine.read(now.physics, now.model_params, where))
    terms, metrics = hooks.blank_terms_and_metrics(task, now)
    return State(
        **fields(now, _VIEWED),
        obs=without_invalid(hooks.observe(task, now, keys.observe)),
        reward=jnp.zeros(()),
        reward_terms=terms,
        metrics=metrics,
        terminated=jnp.zeros((), bool),
        truncated=jnp.zeros((), bool),
        diverged=jnp.zeros((), bool),
        episode_steps=now.steps,
        episode_return=jnp.zeros(()),
        episode_terms=terms,
        key=keys.next,
        final=None,  # type: ignore[arg-type]
    )


class _Attempt(NamedTuple):
    """What a step computes, before anything is checked."""

    is_fit: jax.Array  # whether the action and the state that it met were valid
    inputs: Inputs
    start: Physics
    now: View
    terms: Arrays
    reward: jax.Array
    metrics: Arrays
    obs: Arrays


@full_precision()
def _attempt(task: Task, engine: Engine, state: State, action: jax.Array) -> _Attempt:
    keys, before = _Keys.of(state.key), view(engine, state)
    is_fit = is_valid((action, state.physics.qpos, state.physics.qvel, state.buffers))
    action = jnp.clip(jnp.where(is_fit, action, 0.0), -1.0, 1.0)

    inputs = hooks.inputs(task, engine.scene, before, action)
    start = hooks.disturbed(task, engine.scene, before, action)
    physics = engine.step(start, inputs, state.model_params, where=is_fit & ~state.is_over)
    now = before.replace(physics=physics, action=action, steps=before.steps + 1)
    now = now.replace(buffers=hooks.advance(task, before, now, keys.buffers))
    now = now.replace(terminated=hooks.terminated(task, now))
    terms = hooks.weighted_terms(task, before, now)
    reward = sum(terms.values(), jnp.zeros(()))
    metrics = hooks.metrics(task, before, now)
    obs = hooks.observe(task, now, keys.observe)
    return _Attempt(is_fit, inputs, start, now, terms, reward, metrics, obs)


def faults(task: Task, engine: Engine, state: State, action: jax.Array) -> dict[str, jax.Array]:
    """Flags the first values of a step that are invalid, and not those that they spoil in turn."""
    _, inputs, start, now, terms, reward, _, obs = _attempt(task, engine, state, action)
    shortages = engine.shortages(start, inputs, state.model_params)
    stages: list[dict[str, Any]] = [
        {"the action": action, "the start": (state.physics.qpos, state.physics.qvel)},
        {"the control": inputs.ctrl, "the applied forces": inputs.xfrc_applied},
        {"the mocap poses": start.mocap},
        {name: jnp.where(flag, jnp.nan, 0) for name, flag in shortages.items()},
        {"the physics": now.physics},
        {"the buffers": (state.buffers, now.buffers)},
        {f"the reward term {name!r}": term for name, term in terms.items()}
        | {f"the observation {name!r}": entry for name, entry in obs.items()},
        {"the reward": reward},
    ]
    found: dict[str, jax.Array] = {}
    is_explained = state.is_over
    for stage in stages:
        flags = {name: ~is_valid(x) & ~is_explained for name, x in stage.items()}
        is_explained |= jnp.array(list(flags.values()), bool).any()
        found |= flags
    return found


@full_precision()
def step(
    task: Task, engine: Engine, state: State, action: jax.Array, has_time_limit: bool = True
) -> State:
    keys, before, is_over = _Keys.of(state.key), view(engine, state), state.is_over
    is_fit, inputs, _, now, terms, reward, metrics, obs = _attempt(task, engine, state, action)
    diverged = ~(is_fit & is_valid((inputs, now.physics, now.buffers, terms, reward, obs)))
    # A diverged or finished env stays where it was, and earns nothing.
    is_void = diverged | is_over
    now = select(is_void, before.replace(steps=now.steps, terminated=diverged), now)
    obs = select(is_void, without_invalid(state.obs), obs)
    reward, terms = select(is_void, zeros_like((reward, terms)), (reward, terms))

    truncated = has_time_limit & (now.steps >= task.episode_length)
    ended = now.terminated | truncated
    progress = {
        "key": keys.next,
        "metrics": select(diverged, zeros_like(metrics), metrics),
        "terminated": now.terminated,
        "truncated": truncated,
        "diverged": diverged,
        "episode_steps": now.steps,
        "persistent": select(ended, hooks.next_persistent(task, now), state.persistent),
    }
    return state.replace(
        **fields(now, ("physics", "action", "buffers")),
        **select(is_over, fields(state, progress), progress),
        obs=obs,
        reward=reward,
        reward_terms=terms,
        episode_return=state.episode_return + reward,
        episode_terms=jax.tree.map(jnp.add, state.episode_terms, terms),
    )


@full_precision()
def refresh(task: Task, engine: Engine, state: State) -> State:
    """Makes the readings and observations follow a state that was edited."""
    physics = engine.read(state.physics, state.model_params, where=jnp.ones((), bool))
    state = state.replace(physics=physics)
    obs = hooks.observe(task, view(engine, state), _Keys.of(state.key).refresh)
    return state.replace(obs=without_invalid(obs))


def view(engine: Engine, state: State) -> View:
    return View(
        **fields(state, _VIEWED),
        steps=state.episode_steps,
        terminated=jnp.zeros((), bool),
        _scene=engine.scene,
    )
