"""An algorithm's calls, compiled for a mesh, and the guard around its updates."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from jaxenv._util.tree import Struct, is_key, select, strongly_typed
from jaxenv.algorithms.agents import Agent, Learner
from jaxenv.algorithms.base import Algorithm, Losses
from jaxenv.algorithms.experience import Rollout
from jaxenv.core.env import Env
from jaxenv.parallel import collectives
from jaxenv.parallel.mesh import along, on_each
from jaxenv.recording.trace import Trace

_LOGGED = ("episodes", "diverged", "skipped_updates", "steps_per_second")  # by the run itself


class Report(Struct):
    """How an update went. `counts` and `sums` are a `Rollout`'s."""

    counts: dict[str, jax.Array]
    sums: dict[str, jax.Array]
    losses: Losses
    is_finite: jax.Array
    is_skipped: jax.Array


@jax.jit
def create_agent(algorithm: Algorithm, env: Env, key: jax.Array) -> Agent:
    agent = algorithm.create_agent(env, key)
    if not isinstance(agent, Agent):
        raise TypeError(f"{type(algorithm).__name__}.create_agent must return an Agent.")
    return strongly_typed(agent)


def layout(algorithm: Algorithm, mesh: Mesh | None) -> Learner:
    """How a learner lies on the devices: a prefix of its tree, with `PartitionSpec`s as leaves."""
    whole: Any = PartitionSpec()
    axes = algorithm.experience_axes()
    experience = jax.tree.map(lambda axis: along(mesh, axis), axes, is_leaf=lambda x: x is None)
    return Learner(whole, whole, experience, whole)


@functools.partial(jax.jit, static_argnames="mesh")
def start(
    algorithm: Algorithm,
    env: Env,
    key: jax.Array,
    parts: dict[str, Any] | None = None,
    mesh: Mesh | None = None,
) -> Learner:
    """`parts` replace those of a new agent: its "policy", and perhaps its "critic"."""
    agent_key, key = jax.random.split(key)
    agent = create_agent(algorithm, env, agent_key).replace(**parts or {})

    def init() -> Learner:
        return strongly_typed(algorithm.init(env, agent, key))

    return on_each(mesh, init, (), layout(algorithm, mesh))()


@functools.partial(jax.jit, donate_argnames="old", static_argnames="mesh")
def update(
    algorithm: Algorithm, env: Env, old: Learner, step: jax.Array, mesh: Mesh | None = None
) -> tuple[Learner, Report, Trace]:
    """One rollout and its learning, after `step` env steps. It uses up `old`.

    The learning is undone if it is not finite, or if most of the episodes that ended diverged.
    """
    learner, whole = layout(algorithm, mesh), PartitionSpec()
    guarded = functools.partial(_guarded_update, algorithm, env, step)
    return on_each(mesh, guarded, (learner,), (learner, whole, whole))(old)


def _guarded_update(
    algorithm: Algorithm, env: Env, step: jax.Array, old: Learner
) -> tuple[Learner, Report, Trace]:
    new, rollout, losses = _checked(algorithm, old, algorithm.update(env, old, step))
    losses = collectives.mean({name: jnp.mean(x) for name, x in losses.items()})
    before, after = ((x.agent, x.opt_state) for x in (old, new))
    # An optimiser may begin with an infinity, such as the least loss so far.
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    flags = [(jnp.isfinite(y) | (jnp.isinf(x) & (x == y))).all() for x, y in pairs if not is_key(x)]
    is_finite = jnp.array([*flags, *map(jnp.isfinite, losses.values())]).all()
    is_skipped = ~is_finite | (2 * rollout.counts["diverged"] > rollout.counts["ended"])
    agent, opt_state = select(is_skipped, before, after)
    report = Report(rollout.counts, rollout.sums, losses, is_finite, is_skipped)
    return new.replace(agent=agent, opt_state=opt_state), report, rollout.trace


def _checked(algorithm: Algorithm, old: Learner, result: Any) -> tuple[Learner, Rollout, Losses]:
    name, kinds = f"{type(algorithm).__name__}.update", (Learner, Rollout, dict)
    if not isinstance(result, tuple) or len(result) != 3 or not all(map(isinstance, result, kinds)):
        raise TypeError(f"{name} must return a Learner, the Rollout and a dict of losses.")
    new, rollout, losses = result
    for part in ("agent", "opt_state", "experience", "key"):
        try:
            chex.assert_trees_all_equal_shapes_and_dtypes(getattr(old, part), getattr(new, part))
        except AssertionError as error:
            raise TypeError(
                f"{name} must keep the structure, shapes and dtypes of learner.{part}."
            ) from error
    for key in losses:
        if not isinstance(key, str) or key in (*rollout.sums, *_LOGGED):
            raise ValueError(f"{name} cannot log a value as {key!r}: choose another name.")
    if new.key is old.key:
        raise ValueError(f"{name} must return a new key, or each update would draw the same.")
    steps = collectives.total(1) * rollout.is_live.size
    if steps != algorithm.steps_per_update:
        raise ValueError(
            f"{name} takes {steps:,} steps, but steps_per_update is "
            f"{algorithm.steps_per_update:,}. Collect unroll steps, or override that property."
        )
    return strongly_typed(new), rollout, losses
