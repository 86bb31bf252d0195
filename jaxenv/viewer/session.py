"""Envs that are stepped one call at a time, and can be interfered with between steps."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.tree import Struct
from jaxenv.core.env import Env, with_layers
from jaxenv.core.state import State
from jaxenv.physics.poses import Placement, place
from jaxenv.rollouts.policy import Actors, Policy, act, initial_memory, jitted, start_actors


class Held(Struct):
    """A policy that always takes one action."""

    action: Any

    def __call__(self, obs: Any, key: jax.Array) -> jax.Array:
        return jnp.asarray(self.action)


class Session:
    """An episode's last state is shown for a step, and then the next episode begins.

    Attributes:
        held: fields of the task's buffers, which all envs get before each step.
        persistent: if not None, what all envs begin their episodes with.
        seconds: the simulated time so far.
    """

    def __init__(self, env: Env, policy: Policy, key: jax.Array, num_envs: int) -> None:
        self.env, self.num_envs, self.seconds = with_layers(env, autoreset=False), num_envs, 0.0
        self.held: dict[str, Any] = {}
        self.persistent: Any = None
        self.use(policy)
        self._actors = _start(self.env, key, num_envs, self._memory)
        self._blank_memories = self._actors.memory

    @property
    def state(self) -> State:
        return self._actors.state

    def use(self, policy: Policy) -> None:
        self._memory = initial_memory(policy)
        self._step, self._given = jitted(_step, policy)

    def step(self) -> None:
        done = np.asarray(self.state.terminated) | np.asarray(self.state.truncated)
        if done.any():
            self._restart(done)
        self.apply_held()
        self._actors = self._step(*self._given, self.env, self._actors, self._memory)
        self.seconds += self.env.dt

    def reset(self) -> None:
        self._restart(np.ones(self.num_envs, bool))
        self._actors = self._actors.replace(memory=self._blank_memories)
        self.apply_held()

    def apply_held(self) -> None:
        if self.held:
            buffers = self.state.buffers
            fields = {name: _like(getattr(buffers, name), x) for name, x in self.held.items()}
            self._edit(buffers=buffers.replace(**fields))

    def push(self, index: int, body: int, velocity: np.ndarray) -> None:
        """Strikes a body with the impulse that would give it and all it carries `velocity` (3,)."""
        model, physics = self.env.task.model, jax.device_get(self.state.physics)
        data = self._posed(index, mujoco.MjData(model))
        mujoco.mj_fwdPosition(model, data)
        jacobian, change = np.zeros((3, model.nv)), np.zeros((1, model.nv))
        mujoco.mj_jac(model, data, jacobian, None, data.subtree_com[body], body)
        mujoco.mj_solveM(
            model, data, change, model.body_subtreemass[body] * velocity[None] @ jacobian
        )
        qvel = np.array(physics.qvel)
        qvel[index] += change[0]
        self._edit(physics=self.state.physics.replace(qvel=jnp.asarray(qvel)))

    def contacts(self, index: int, data: mujoco.MjData) -> np.ndarray:
        """(n, 3) where shapes touch in one env, as MuJoCo finds it. `data` is overwritten."""
        mujoco.mj_collision(data.model, self._posed(index, data))
        return np.array(data.contact.pos[data.contact.dist < data.contact.includemargin])

    def _posed(self, index: int, data: mujoco.MjData) -> mujoco.MjData:
        placement: Placement = jax.tree.map(
            lambda x: np.asarray(x)[index], self.state.physics.placement
        )
        place(data.model, data, placement)
        return data

    def _restart(self, where: np.ndarray) -> None:
        if self.persistent is not None:
            self._edit(persistent=_like(self.state.persistent, self.persistent))
        self._actors = self._actors.replace(state=_restart(self.env, self.state, where))

    def _edit(self, **fields: Any) -> None:
        self._actors = self._actors.replace(state=self.state.replace(**fields))


def _like(batch: Any, one: Any) -> Any:
    return jax.tree.map(lambda xs, x: np.full(xs.shape, x, xs.dtype), batch, one)


def _step(policy: Policy, env: Env, actors: Actors, memory: Any) -> Actors:
    return act(env, policy, actors, memory)[0]


_start = jax.jit(start_actors, static_argnames="count")


@jax.jit
def _restart(env: Env, state: State, where: jax.Array) -> State:
    return jax.vmap(env.restart)(state, where)
