"""An env: a task on an engine, as a frozen pytree with pure methods."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
from flax.core import FrozenDict
from jax.typing import ArrayLike

from jaxenv import simd
from jaxenv._util.checks import shown
from jaxenv._util.config import check_count
from jaxenv._util.tree import conform, is_key, zeros_like
from jaxenv.core import lifecycle
from jaxenv.core.assembly import assemble
from jaxenv.core.layers import Layers
from jaxenv.core.layout import Part, parts_by_entry
from jaxenv.core.state import State
from jaxenv.core.task import Task
from jaxenv.physics import make_engine
from jaxenv.physics.scene import JointValues


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Env:
    """Made by `jaxenv.make`. The methods act on one env: batch them with `jax.vmap`.

    Pass an env to a jitted function as an argument, and its task's float fields can change
    without another compile.
    """

    task: Task
    _layers: Layers = dataclasses.field(metadata={"static": True})

    @property
    def engine(self) -> str:
        """The engine's name: "simd", "mujoco", "mjx" or "warp"."""
        return self._layers.engine.name

    @property
    def action_size(self) -> int:
        return self.task.action_size

    @property
    def observation_spec(self) -> FrozenDict[str, jax.ShapeDtypeStruct]:
        """The shape and dtype of each entry of `state.obs`."""
        return jax.eval_shape(_reset, self, jax.random.key(0)).obs

    @property
    def observation_layout(self) -> dict[str, dict[str, slice]]:
        """For each entry of `state.obs`, the slice of each named part; in a stack, the newest."""
        layout: dict[str, dict[str, slice]] = {entry: {} for entry in self.observation_spec}
        for entry, parts in observation_parts(self).items():
            older = (self._layers.copies(entry) - 1) * sum(part.size for part in parts)
            for name, start, size in parts:
                if name is not None:
                    layout[entry][name] = slice(older + start, older + start + size)
        return layout

    @property
    def dt(self) -> float:
        """The control period, in seconds."""
        return self.task.dt * self._layers.repeats

    @property
    def episode_length(self) -> int:
        """The time limit, in control steps."""
        return math.ceil(self.task.episode_length / self._layers.repeats)

    @property
    def mj_model(self) -> mujoco.MjModel:
        """A copy of the nominal model; editing it leaves the env as it is."""
        return copy.copy(self.task.model)

    def replace(self, *, engine: str | None = None, **options: Any) -> Self:
        """A copy with another engine or other task fields. Float fields may be traced.

        The transforms stay, so under `repeat_action`, `episode_length=` counts the task's steps.
        """
        task, scene = assemble(self.task, options)
        chosen = make_engine(self.engine if engine is None else engine, scene, task.substeps)
        env = type(self)(task, dataclasses.replace(self._layers, engine=chosen))
        if "extra_observations" in options:
            check_extra_observations(env)
        return env

    def reset(self, key: jax.Array) -> State:
        """A first episode, drawn from `key`."""
        return _reset(self, as_key(key))

    def step(self, state: State, action: ArrayLike) -> State:
        """The state one control period later. `action` (action_size,) is clipped to [-1, 1]."""
        refuse_batch("env.step", state)
        action = jnp.asarray(action)
        if action.shape != (self.action_size,):
            raise ValueError(
                f"The action must have shape ({self.action_size},), not {action.shape}. "
                "For a batch of envs use jax.vmap(env.step)."
            )
        return _step(self, self._checked_params(state), action.astype(float))

    def restart(self, state: State, where: ArrayLike = True) -> State:
        """A new episode where the scalar `where` holds. It keeps `state.persistent`."""
        refuse_batch("env.restart", state)
        if jnp.shape(where) != ():
            raise ValueError("where must be one flag. For a batch use jax.vmap(env.restart).")
        return _restart(self, self._checked_params(state), jnp.asarray(where, bool))

    def set_state(
        self,
        state: State,
        *,
        qpos: JointValues | None = None,
        qvel: JointValues | None = None,
        buffers: Any = None,
        model_params: Mapping[str, ArrayLike] | None = None,
    ) -> State:
        """Edits the episode in progress. Readings and observations follow; forces read zero.

        Args:
            state: the state to edit. Its counters, flags and key stay as they are.
            qpos: the whole (nq,) array, or positions for some joints by name.
            qvel: the whole (nv,) array, or velocities for some joints by name.
            buffers: a whole `Buffers`, such as `state.buffers.replace(...)`.
            model_params: whole `MjModel` fields, merged into `state.model_params`. An env that
                resets takes only the fields that its task randomises.
        """
        refuse_batch("env.set_state", state)
        physics = self._layers.engine.scene.assign(state.physics, qpos=qpos, qvel=qvel)
        if qpos is not None or qvel is not None:
            physics = physics.replace(qacc_warmstart=zeros_like(physics.qacc_warmstart))
        if buffers is not None:
            state = state.replace(buffers=conform("buffers", buffers, like=state.buffers))
        state = self._checked_params(
            state.replace(
                physics=physics, model_params={**state.model_params, **(model_params or {})}
            )
        )
        # A step copies the fields into `final`, and `scan` needs them there beforehand.
        final = state.final.replace(model_params=state.model_params.copy(state.final.model_params))
        return _refresh(self, state.replace(final=final))

    def _checked_params(self, state: State) -> State:
        return state.replace(
            model_params=self._layers.engine.scene.model_params(state.model_params)
        )

    def __repr__(self) -> str:
        name = task_name(self)
        return f"Env({name!r}, engine={self.engine!r}, episode_length={self.episode_length})"


def task_name(env: Env) -> str:
    return env.task.name or type(env.task).__name__


def check_env(env: Env) -> None:
    if not isinstance(env, Env):
        raise TypeError(f"Expected an env from jaxenv.make, not {shown(env)}.")


def layers_of(env: Env) -> Layers:
    check_env(env)
    return env._layers


def with_layers(env: Env, **changes: Any) -> Env:
    layers = dataclasses.replace(layers_of(env), **changes)
    return Env(env.task, layers)


def observation_parts(env: Env) -> dict[str, list[Part]]:
    """Of the task's own observation, before any transform."""
    found, key = {}, jax.random.key(0)

    def ask(state: State) -> None:
        found.update(parts_by_entry(env.task, lifecycle.view(env._layers.engine, state)))

    try:  # traced, since the parts only lend their sizes
        jax.eval_shape(lambda key: ask(env.reset(key)), key)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # `interface` need not allow that
        ask(env.reset(key))
    return found


def check_extra_observations(env: Env) -> None:
    """A robot's program finds the policy's parts by their names, so no two may share one."""
    names = [part.name for part in observation_parts(env).get("policy", ())]
    for name in env.task.extra_observations:
        if names.count(name) > 1:
            raise ValueError(f"The policy observes {name!r} already: rename the extra observation.")


def obstacle_to_one_kernel(env: Env) -> str | None:
    """What in its hooks or transforms leaves all but the physics of a `simd` env to XLA."""
    layers = layers_of(env)

    def episode(task: Task, key: jax.Array, action: jax.Array) -> State:
        return layers.step(task, layers.reset(task, key), action)

    args = env.task, jax.random.key(0), jnp.zeros(env.action_size)
    return layers.obstacle or simd.obstacle(episode, *args)


def as_key(key: Any) -> jax.Array:
    """One typed random key, from one in either of JAX's forms."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.ndim:
        key = jax.random.wrap_key_data(key)
    if not is_key(key):
        raise TypeError(f"Expected a random key such as jax.random.key(0), not {shown(key)}.")
    if key.shape:
        raise ValueError(f"Expected one random key, not {key.shape}. For a batch use jax.vmap.")
    return key


def seed_key(seed: int) -> jax.Array:
    # In 32-bit mode JAX drops a seed's higher bits, so two seeds would give one key.
    if check_count("seed", seed, least=0) >= 2**32:
        raise ValueError(f"seed must be less than 2**32, not {seed}.")
    return jax.random.key(int(seed))


def refuse_batch(method: str, state: State) -> None:
    if not isinstance(state, State):
        raise TypeError(f"{method} takes a State, not {type(state).__name__}.")
    if state.reward.shape:
        raise ValueError(
            f"{method} takes one env's state, not a batch of shape {state.reward.shape}. "
            f"Use jax.vmap({method})."
        )


def _compiled(function: Callable[..., State]) -> Callable[..., State]:
    """Jitted, so that plain calls are fast and every enclosing program shares one trace.

    On `simd` the whole of it is one kernel, if the hooks allow.
    """
    by_xla, by_simd = jax.jit(function), simd.kernel(function, or_xla=True)

    def call(env: Env, *args: Any) -> State:
        is_kernel = env.engine == "simd" and not env._layers.obstacle
        return (by_simd if is_kernel else by_xla)(env, *args)

    return call


@_compiled
def _reset(env: Env, key: jax.Array) -> State:
    return env._layers.reset(env.task, key)


@_compiled
def _step(env: Env, state: State, action: jax.Array) -> State:
    return env._layers.step(env.task, state, action)


@_compiled
def _restart(env: Env, state: State, where: jax.Array) -> State:
    return env._layers.restart(env.task, state, where)


@_compiled
def _refresh(env: Env, state: State) -> State:
    return env._layers.refresh(env.task, state)
