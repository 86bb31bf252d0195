"""Several actions in one call, for policies that plan a chunk at a time."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxenv.core.env import Env, layers_of, refuse_batch, with_layers
from jaxenv.core.state import State


def step_chunk(env: Env, state: State, actions: ArrayLike) -> tuple[State, State]:
    """Takes `actions` (K, action_size) in one env, in one scan, with no reset between them.

    An episode that ends midway stays as it ended, and earns nothing more. With `autoreset`, a
    new one begins at the chunk's end, where the flags and `final` tell of the old one.

    Returns:
        The state to go on from, and the K states that the steps led to, stacked on a first axis.
    """
    refuse_batch("jaxenv.step_chunk", state)
    actions = jnp.asarray(actions)
    if actions.shape[1:] != (env.action_size,) or not len(actions):
        raise ValueError(
            f"The actions must have shape (K, {env.action_size}) with K at least 1, not "
            f"{actions.shape}. For a batch of envs use jax.vmap."
        )
    return _step_chunk(env, state, actions)


@jax.jit
def _step_chunk(env: Env, state: State, actions: jax.Array) -> tuple[State, State]:
    plain = with_layers(env, autoreset=False)
    state, steps = jax.lax.scan(lambda *x: (plain.step(*x),) * 2, state, actions)
    return layers_of(env).reset_if_done(env.task, state), steps
