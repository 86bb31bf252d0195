"""Calls a task's hooks, checks what they return and gives it the state's types."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax.core import FrozenDict

from jaxenv._util.tree import conform, strongly_typed, zeros_like
from jaxenv.core.state import Arrays
from jaxenv.core.task import Task
from jaxenv.core.view import Start, View
from jaxenv.physics import Physics, Scene
from jaxenv.physics.engine import Inputs


def begin(
    task: Task, scene: Scene, start_key: jax.Array, model_key: jax.Array, persistent: Any
) -> View:
    """A new episode, its readings not yet computed."""
    start = task.begin(start_key, persistent)
    if not isinstance(start, Start):
        raise _wrong(task, "begin", "a jaxenv.Start", type(start).__name__)
    buffers_type = getattr(task, "Buffers", None)
    if buffers_type is not None and not isinstance(start.buffers, buffers_type):
        raise _wrong(task, "begin", "Start(buffers=self.Buffers(...))", repr(start.buffers))
    physics = scene.at_rest() if start.keyframe is None else scene.at_keyframe(start.keyframe)
    physics = scene.activated(scene.assign(physics, qpos=start.qpos, qvel=start.qvel), start.act)
    now = View(
        physics=scene.moved(physics, _optional(task, "begin's mocap", start.mocap)),
        buffers=strongly_typed(start.buffers),
        model_params=scene.model_params(
            _mapping(task, "randomize", task.randomize(model_key, persistent))
        ),
        persistent=persistent,
        action=jnp.zeros(task.action_size),
        steps=jnp.zeros((), jnp.int32),
        terminated=jnp.zeros((), bool),
        _scene=scene,
    )
    is_moved = type(task).mocap_poses is not Task.mocap_poses and scene.model.nmocap
    return now.replace(physics=scene.moved(now.physics, {})) if is_moved else now


def inputs(task: Task, scene: Scene, before: View, action: jax.Array) -> Inputs:
    ctrl = _array(task, "control", task.control(before, action), float, (task.model.nu,))
    forces = _optional(task, "applied_forces", task.applied_forces(before, action))
    return Inputs(ctrl, scene.xfrc_applied(forces), before.steps.astype(float) * task.dt)


def disturbed(task: Task, scene: Scene, before: View, action: jax.Array) -> Physics:
    """The physics that the step starts from."""
    poses = _optional(task, "mocap_poses", task.mocap_poses(before, action))
    physics, push = scene.moved(before.physics, poses or None), task.disturb(before)
    if push is None:
        return physics
    return physics.replace(qvel=physics.qvel + scene.assign(zeros_like(physics), qvel=push).qvel)


def advance(task: Task, before: View, now: View, key: jax.Array) -> Any:
    return conform("buffers", task.advance(before, now, key), like=before.buffers)


def next_persistent(task: Task, now: View) -> Any:
    return conform("persistent", task.next_persistent(now), like=now.persistent)


def terminated(task: Task, now: View) -> jax.Array:
    return _array(task, "terminated", task.terminated(now), bool, ())


def raw_terms(task: Task, before: View, now: View) -> dict[str, jax.Array]:
    terms = dict(_mapping(task, "reward_terms", task.reward_terms(before, now)))
    for name, term in task.extra_terms.items():
        if name in terms:
            raise ValueError(f"The task has a reward term {name!r}: rename the extra term.")
        terms[name] = term.function(before, now)
    return {k: _array(task, f"reward_terms[{k!r}]", terms[k], float, ()) for k in sorted(terms)}


def weighted_terms(task: Task, before: View, now: View) -> Arrays:
    terms = raw_terms(task, before, now)
    return FrozenDict({name: task.weights[name] * value for name, value in terms.items()})


def metrics(task: Task, before: View, now: View) -> Arrays:
    values = _mapping(task, "metrics", task.metrics(before, now))
    return FrozenDict({name: jnp.asarray(values[name]).astype(float) for name in values})


def blank_terms_and_metrics(task: Task, now: View) -> tuple[Arrays, Arrays]:
    return zeros_like((weighted_terms(task, now, now), metrics(task, now, now)))


def observe(task: Task, now: View, key: jax.Array) -> Arrays:
    own = own_observation(task, now, key)
    obs = dict(own)
    for _, entry, values in extra_observations(task, now, own):
        obs[entry] = jnp.append(obs[entry], values) if entry in obs else values
    return FrozenDict(obs)


def extra_observations(task: Task, now: View, own: Arrays) -> Iterator[tuple[str, str, jax.Array]]:
    """The name, entry and values (n,) of each, in the order in which they are appended."""
    # Sorted, as mappings that differ only in their order are equal, and share compiled programs.
    for name, extra in sorted(task.extra_observations.items()):
        values = jnp.asarray(extra.function(now)).astype(float).ravel()
        for entry in extra.entries or [x for x in ("policy", "critic") if x in own]:
            if entry in own and own[entry].ndim != 1:
                raise ValueError(
                    f"obs[{entry!r}] is no vector, so {name!r} cannot be appended to it. Give that "
                    "Observation other entries."
                )
            yield name, entry, values


def own_observation(task: Task, now: View, key: jax.Array) -> Arrays:
    obs = task.observe(now, key)
    groups = dict(obs) if isinstance(obs, Mapping) else {"policy": obs}
    if "policy" not in groups or any(isinstance(group, Mapping) for group in groups.values()):
        expected = "an array, or a flat mapping of arrays with 'policy'"
        raise _wrong(task, "observe", expected, str(jax.tree.map(jnp.shape, groups)))
    return FrozenDict(strongly_typed({name: jnp.asarray(x) for name, x in groups.items()}))


def _array(task: Task, hook: str, value: Any, dtype: type, shape: tuple[int, ...]) -> jax.Array:
    array = jnp.asarray(value).astype(dtype)
    if array.shape != shape:
        raise _wrong(task, hook, f"shape {shape}", f"shape {array.shape}")
    return array


def _mapping(task: Task, hook: str, values: Any) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        raise _wrong(task, hook, "a mapping from names to values", type(values).__name__)
    return values


def _optional(task: Task, hook: str, values: Any) -> Mapping[str, Any] | None:
    return None if values is None else _mapping(task, hook, values)


def _wrong(task: Task, hook: str, expected: str, found: str) -> TypeError:
    return TypeError(f"{type(task).__name__}.{hook} must give {expected}, not {found}.")
