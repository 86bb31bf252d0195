"""Running a policy on a batch of envs for a number of steps."""

from typing import Any

import jax
from flax.core import FrozenDict
from jax.sharding import Mesh

from jaxenv._util.config import check_count
from jaxenv._util.tree import Struct, conform
from jaxenv.core.env import Env, as_key, check_env
from jaxenv.core.state import Arrays, State
from jaxenv.parallel.capacity import check_fits, nbytes
from jaxenv.parallel.mesh import Devices, along, check_divides, mesh_of, on_each, size_of, split
from jaxenv.rollouts.policy import Actors, Policy, Program, act, initial_memory, start_actors


class Transitions(Struct):
    """What happened in a rollout. Every array begins with the axes (num_steps, num_envs).

    Attributes:
        obs: the observation acted on.
        action: the policy's action, before clipping.
        final_obs: the observation that the action led to, before any reset.
        reward, reward_terms, metrics, terminated, truncated, diverged: as in `State`.
        episode_steps, episode_return: the episode's totals, this step included.
        memory: the policy's memory after the step, or None.
        extras: the mapping that the policy returned beside its action; empty if it returned none.
    """

    obs: Arrays
    action: jax.Array
    final_obs: Arrays
    reward: jax.Array
    reward_terms: Arrays
    metrics: Arrays
    terminated: jax.Array
    truncated: jax.Array
    diverged: jax.Array
    episode_steps: jax.Array
    episode_return: jax.Array
    memory: Any
    extras: Arrays = FrozenDict()

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


def rollout(
    env: Env,
    policy: Policy,
    key: jax.Array,
    *,
    num_steps: int,
    num_envs: int | None = None,
    state: State | None = None,
    memory: Any = None,
    resume_memory: Any = None,
    devices: Devices = None,
) -> tuple[State, Transitions]:
    """Steps a batch of envs in one scan, and returns the last state and the transitions.

    Args:
        env: with `autoreset`, episodes follow one another; without, a finished env stays so.
        policy: `policy(obs, key) -> action` for one env; `obs` is the whole of `state.obs`. It
            may return `(action, extras)`, with a dict of arrays to keep in the transitions.
        key: draws the starts and the policy's keys.
        num_steps: steps per env.
        num_envs: how many envs to reset; 1 if neither this nor `state` is given.
        state: a batched state to go on from.
        memory: one env's memory at the start of each episode. If given, the policy is called as
            `policy(obs, key, memory) -> (action, memory)`. A trained recurrent policy has its own.
        resume_memory: the batch of memories that goes with `state`: the last row of the previous
            `transitions.memory`.
        devices: a count, "all" or a `jax.sharding.Mesh`, to split the envs over. The results are
            sharded likewise, and hold the same episodes as on one device.
    """
    check_env(env)
    memory = initial_memory(policy, memory)
    if state is not None:
        if state.reward.ndim != 1 or num_envs not in (None, len(state.reward)):
            raise ValueError(
                f"state must be a batch of shape ({num_envs or 'num_envs'},), not "
                f"{state.reward.shape}. Make one with jax.vmap(env.reset)."
            )
        num_envs = len(state.reward)
    if resume_memory is not None and (state is None or memory is None):
        raise ValueError("resume_memory continues a rollout: give state= and memory= with it.")
    num_envs = check_count("num_envs", 1 if num_envs is None else num_envs)
    num_steps, mesh = check_count("num_steps", num_steps), mesh_of(devices)
    check_divides("num_envs", num_envs, mesh)
    sizes = {"num_envs": num_envs, "num_steps": num_steps, "mesh": mesh}
    program = Program(_rollout, policy, env, as_key(key), state, memory, resume_memory, **sizes)
    check_fits(
        env,
        "num_envs",
        num_envs,
        program.lower,
        kept_bytes=lambda state: num_steps * transition_bytes(state),
        mesh=mesh,
        other_remedy=". Fewer steps at a time take less",
    )
    return program.run()


def _rollout(
    policy: Policy,
    env: Env,
    key: jax.Array,
    state: State | None,
    memory: Any,
    resume_memory: Any,
    *,
    num_envs: int,
    num_steps: int,
    mesh: Mesh | None,
) -> tuple[State, Transitions]:
    count = num_envs // size_of(mesh)

    def run(state: State | None, resume_memory: Any) -> tuple[State, Transitions]:
        first = 0 if mesh is None else count * jax.lax.axis_index(mesh.axis_names)
        actors = start_actors(env, key, count, memory, state, first)
        if resume_memory is not None:
            actors = actors.replace(memory=conform("resume_memory", resume_memory, actors.memory))
        actors, transitions = jax.lax.scan(step, actors, length=num_steps)
        return actors.state, transitions

    def step(before: Actors, _: None) -> tuple[Actors, Transitions]:
        actors, action, extras = act(env, policy, before, memory)
        return actors, transition(before, actors, action, extras)

    by_env = along(mesh, 0)
    inputs = split(mesh, (state, resume_memory))
    return on_each(mesh, run, by_env, (by_env, along(mesh, 1)))(*inputs)


def transition_bytes(state: State) -> int:
    """Of one env's step, without a policy's memory and extras."""
    actors = Actors(state, None, state.key)
    return nbytes(transition(actors, actors, state.action, FrozenDict()))


def transition(before: Actors, after: Actors, action: jax.Array, extras: Arrays) -> Transitions:
    state = after.state
    return Transitions(
        obs=before.state.obs,
        action=action,
        final_obs=state.final.obs,
        reward=state.reward,
        reward_terms=state.reward_terms,
        metrics=state.metrics,
        terminated=state.terminated,
        truncated=state.truncated,
        diverged=state.diverged,
        episode_steps=state.final.episode_steps,
        episode_return=state.final.episode_return,
        memory=after.memory,
        extras=extras,
    )
