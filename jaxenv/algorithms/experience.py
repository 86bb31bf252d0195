"""Training rollouts: transitions to learn from, totals for the log, and a trace for videos."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Struct, strongly_typed
from jaxenv.core.env import Env, layers_of
from jaxenv.core.state import State
from jaxenv.parallel import collectives
from jaxenv.recording.trace import Trace, trace_step
from jaxenv.rollouts.policy import Actors, act, initial_memory, start_actors, with_noise_on
from jaxenv.rollouts.rollout import Transitions, transition

TRACED_ENVS = 16
"""Always traced, recorded or not: with one compiled program, videos cannot change a bit."""


class Envs(Struct):
    """A batch of envs in training, with what is carried along with each one's episode.

    Attributes:
        state: the envs' states; on a mesh, this device's.
        is_whole: (envs,) whether the episode ran from its first step, and so counts in the log.
        has_succeeded: (envs,) whether it has had a success.
        memory, critic_memory: (envs, ...) those of a recurrent policy and critic, or None.
    """

    state: State
    is_whole: jax.Array
    has_succeeded: jax.Array
    memory: Any = None
    critic_memory: Any = None

    @classmethod
    def of(cls, state: State, policy: Any = None) -> Self:
        """From a batch of states, with a blank memory for each if `policy` is recurrent."""
        memory = for_each_env(initial_memory(policy), state)
        return cls(state, state.episode_steps == 0, jnp.zeros_like(state.terminated), memory)

    @classmethod
    def staggered(cls, env: Env, count: int, key: jax.Array, policy: Any = None) -> Self:
        """`count` new envs. First episodes are cut short at random, to put them out of step."""
        reset_key, age_key = jax.random.split(key)
        state = first_states(env, count, reset_key)
        age = jax.random.randint(age_key, (count,), 0, env.episode_length, jnp.int32)
        return cls.of(state.replace(episode_steps=collectives.own_rows(age)), policy)


def shortened(env: Env, steps: int | None) -> Env:
    """With episodes of at most that many of its own steps; 0 or None for no such limit."""
    if not steps or steps >= env.episode_length:
        return env
    return env.replace(episode_length=steps * layers_of(env).repeats)


def for_each_env(tree: Any, state: State) -> Any:
    count = len(state.reward)
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), strongly_typed(tree))


def first_states(env: Env, count: int, key: jax.Array) -> State:
    """This device's share of `count` envs."""
    return jax.vmap(env.reset)(collectives.own_rows(jax.random.split(key, count)))


class Rollout(Struct):
    """What `collect` saw. The first two are this device's, and the rest are of all devices.

    Attributes:
        steps: (num_steps, num_envs) the transitions.
        is_live: (num_steps, num_envs) false once an env without `autoreset` has finished.
        counts: how many episodes `ended`, how many of them `diverged`, and how many were `whole`.
        sums: the whole episodes' returns, lengths, successes and terms.
        trace: the first `TRACED_ENVS` envs' poses.
    """

    steps: Transitions
    is_live: jax.Array
    counts: dict[str, jax.Array]
    sums: dict[str, jax.Array]
    trace: Trace


def collect(
    env: Env, policy: Any, envs: Envs, key: jax.Array, num_steps: int, **per_step: jax.Array
) -> tuple[Envs, Rollout]:
    """Takes `num_steps` steps in each env with the policy's noise on, for an algorithm's update.

    Give it `autoreset(env)`, unless an env is to stop at its episode's end. The policy gets each
    step's row of `per_step` (num_steps, envs, ...) as keyword arguments, such as `noise=`.
    """
    policy, count, blank = with_noise_on(policy), len(envs.is_whole), initial_memory(policy)
    traced = tuple(range(min(count, TRACED_ENVS)))

    def step(carry: tuple[Actors, Envs], per_env: dict[str, jax.Array]) -> tuple[Any, Any]:
        before, episodes = carry
        actors, action, extras = act(env, policy, before, blank, **per_env)
        state, is_live = actors.state, ~before.state.is_over
        has_succeeded = episodes.has_succeeded
        totals = {"return": state.final.episode_return, "length": state.final.episode_steps}
        if "success" in state.metrics:
            totals["success_rate"] = has_succeeded = has_succeeded | (state.metrics["success"] > 0)
        totals |= {f"term/{name}": total for name, total in state.final.episode_terms.items()}
        ended = state.done & is_live
        flags = {"ended": ended, "diverged": ended & state.diverged}
        flags["whole"] = ended & episodes.is_whole
        episodes = episodes.replace(
            is_whole=episodes.is_whole | ended, has_succeeded=has_succeeded & ~ended
        )
        return (actors, episodes), Rollout(
            transition(before, actors, action, extras),
            is_live,
            {name: flag.sum() for name, flag in flags.items()},
            {name: x.astype(float).sum(where=flags["whole"]) for name, x in totals.items()},
            trace_step(before.state, state, traced),
        )

    actors = start_actors(env, key, count, None, envs.state, collectives.first_of(count))
    actors = actors.replace(memory=envs.memory)
    (actors, envs), rollout = jax.lax.scan(
        step, (actors, envs.replace(state=None, memory=None)), per_step, num_steps
    )
    counts, sums = collectives.total(jax.tree.map(jnp.sum, (rollout.counts, rollout.sums)))
    blocks = {
        k: collectives.joined(x, axis=1)[:, :TRACED_ENVS] for k, x in rollout.trace.blocks.items()
    }
    trace = rollout.trace.replace(blocks=blocks, envs=tuple(range(blocks["bool"].shape[1])))
    envs = envs.replace(state=actors.state, memory=actors.memory)
    return envs, rollout.replace(counts=counts, sums=sums, trace=trace)


def flatten_time(tree: Any) -> Any:
    """(num_steps, num_envs, ...) as (num_steps * num_envs, ...)."""
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), tree)
