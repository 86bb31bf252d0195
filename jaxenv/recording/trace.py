"""The transform beneath `record`: a step function that also returns what a video needs."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxenv._util.checks import shown
from jaxenv._util.config import check_count
from jaxenv._util.tree import Struct, key_words
from jaxenv.core.state import Arrays, Final, State
from jaxenv.physics.poses import Placement


class Moment(Struct):
    """What one frame is drawn from: the pose, and the buffers that place the task's markers."""

    placement: Placement
    buffers: Any


class Steps(Struct):
    """What videos need of the steps of the kept envs.

    Attributes:
        before, after: the moments around the step; `after` precedes any reset.
        is_live: whether the step happened, as it does not in a finished env.
        is_one_step: false if frames went unseen, to a restart or to further steps.
        reward, reward_terms, metrics, terminated, truncated: as in `State`.
        episode_steps, episode_return: the episode's totals, this step included.
    """

    before: Moment
    after: Moment
    is_live: jax.Array
    is_one_step: jax.Array
    reward: jax.Array
    reward_terms: Arrays
    metrics: Arrays
    terminated: jax.Array
    truncated: jax.Array
    episode_steps: jax.Array
    episode_return: jax.Array


class Trace(Struct):
    """`Steps` in one array for each dtype, since a scan pays for each array that it returns.

    Attributes:
        blocks: (envs, values) each, and after a scan (steps, envs, values).
        envs: the kept envs' indices in their batch.
    """

    blocks: dict[str, jax.Array]
    envs: tuple[int, ...] = struct.field(pytree_node=False)
    _structure: Any = struct.field(pytree_node=False, repr=False)
    _leaves: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False, repr=False)

    @classmethod
    def pack(cls, steps: Steps, envs: tuple[int, ...]) -> Self:
        leaves, structure = jax.tree.flatten(steps)
        columns = collections.defaultdict(list)
        for leaf in leaves:
            columns[leaf.dtype.name].append(leaf.reshape(len(envs), math.prod(leaf.shape[1:])))
        blocks = {dtype: jnp.concatenate(parts, axis=1) for dtype, parts in columns.items()}
        return cls(blocks, envs, structure, tuple((x.dtype.name, x.shape[1:]) for x in leaves))

    def unpack(self) -> Steps:
        """On the host, with the blocks' leading axes."""
        rest, leaves = jax.device_get(self.blocks), []
        for dtype, shape in self._leaves:
            leaf, rest[dtype] = np.split(rest[dtype], [math.prod(shape)], axis=-1)
            leaves.append(leaf.reshape(leaf.shape[:-1] + shape))
        return jax.tree.unflatten(self._structure, leaves)

    @property
    def is_one_row(self) -> bool:
        return self.blocks["bool"].ndim == 2


def with_recording(
    step_fn: Callable[[Any, Any], Any],
    *,
    envs: Sequence[int] | None = None,
    max_envs: int | None = None,
) -> Callable[[Any, Any], tuple[Any, Any]]:
    """Turns a function that steps an env once into a scan body that also returns a trace.

    `step_fn(state, x) -> state` becomes `body(state, x) -> (state, trace)`. A scan body
    `step_fn(carry, x) -> (carry, y)`, whose carry holds one `State` anywhere, becomes
    `body(carry, x) -> (carry, (y, trace))`. The state is one env's or a batch. Give the scanned
    trace to `Recording(env, trace)` or to a `Recorder`.

    Args:
        step_fn: the function to wrap, which calls `env.step` once and does not restart.
        envs: the indices of the envs to keep; by default all.
        max_envs: keep only the first so many of those.
    """

    @functools.wraps(step_fn)
    def body(carry: Any, x: Any) -> tuple[Any, Any]:
        before, result = _state_in(carry), step_fn(carry, x)
        kept = tuple(choose_envs(len(jnp.atleast_1d(before.reward)), envs, max_envs))
        if isinstance(result, State):
            return result, trace_step(before, result, kept)
        carry, output = result
        return carry, (output, trace_step(before, _state_in(carry), kept))

    return body


def choose_envs(count: int, envs: Sequence[int] | None, max_envs: int | None) -> Sequence[int]:
    kept: Sequence[int] = range(count)
    if envs is not None:
        if np.ndim(envs) != 1:
            raise TypeError(
                f"envs must be a list of indices, not {shown(envs)}. For a count use max_envs."
            )
        kept = [check_count("An index in envs", index, least=0) for index in envs]
        if not kept or max(kept) >= count or len(set(kept)) < len(kept):
            raise ValueError(f"envs must be different indices from 0 to {count - 1}, not {envs}.")
    return kept[: None if max_envs is None else check_count("max_envs", max_envs)]


def trace_step(before: State, after: State, envs: tuple[int, ...]) -> Trace:
    return Trace.pack(kept_step(before, after, envs), envs)


def kept_step(before: State, after: State, envs: tuple[int, ...]) -> Steps:
    if before.reward.ndim > 1:
        raise ValueError(
            f"Recording takes one batch axis, not {before.reward.shape}: flatten the batch."
        )
    final = after.final
    step = Steps(
        before=_moment(before),
        after=_moment(final),
        is_live=~before.is_over,
        is_one_step=final.episode_steps == before.episode_steps + ~before.is_over,
        reward=after.reward,
        reward_terms=after.reward_terms,
        metrics=after.metrics,
        terminated=after.terminated,
        truncated=after.truncated,
        episode_steps=final.episode_steps,
        episode_return=final.episode_return,
    )
    is_leading = envs == tuple(range(len(envs)))
    rows = None if not before.reward.ndim else slice(len(envs)) if is_leading else np.array(envs)
    return jax.tree.map(lambda array: array[rows], step)


def _moment(source: State | Final) -> Moment:
    return Moment(source.physics.placement, jax.tree.map(key_words, source.buffers))


def _state_in(carry: Any) -> State:
    nodes = jax.tree.leaves(carry, is_leaf=lambda node: isinstance(node, State))
    states = [node for node in nodes if isinstance(node, State)]
    if len(states) != 1:
        raise TypeError(f"with_recording needs exactly one State in the carry, not {len(states)}.")
    return states[0]
