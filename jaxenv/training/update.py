"""The algorithms behind one interface, and the guard around their updates.

Each is a module with a class of settings and five functions: `steps_per_update`, which also
checks that the settings fit together, `shard_multiple` on one device and why,
`create_agent`, `start` and `update`. On a mesh, each device runs the last two on its own envs.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from jaxenv._util.checks import check_name, shown
from jaxenv._util.config import annotations
from jaxenv._util.tree import Struct, select
from jaxenv.algorithms import grpo, ppo, sac
from jaxenv.algorithms.agents import Agent, Learner
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.gradients import Losses
from jaxenv.algorithms.presets import preset
from jaxenv.algorithms.replay import Replay
from jaxenv.core.env import Env
from jaxenv.parallel import collectives
from jaxenv.parallel.mesh import along, check_divides, on_each
from jaxenv.recording.trace import Trace

_SETTINGS: dict[str, type[Algorithm]] = {"ppo": ppo.PPO, "grpo": grpo.GRPO, "sac": sac.SAC}
_MODULES: dict[str, Any] = {"ppo": ppo, "grpo": grpo, "sac": sac}


class Report(Struct):
    """How an update went. `counts` and `sums` are a `Rollout`'s."""

    counts: dict[str, jax.Array]
    sums: dict[str, jax.Array]
    losses: Losses
    is_finite: jax.Array
    is_skipped: jax.Array


def name_of(algorithm: Any) -> str:
    for name, kind in _SETTINGS.items():
        if type(algorithm) is kind:
            return name
    raise TypeError(f"algorithm must be jaxenv.PPO(), GRPO() or SAC(), not {shown(algorithm)}.")


def from_table(table: Mapping[str, Any]) -> Algorithm:
    """Settings from a config's table, in which "name" picks the algorithm."""
    settings = dict(table)
    name = settings.pop("name", "ppo")
    check_name("algorithm", name, _SETTINGS)
    for key in settings:
        check_name(f"{name.upper()} setting", key, annotations(_SETTINGS[name]))
    return _SETTINGS[name](**settings)


def resolve(algorithm: Algorithm, env: Env, total_steps: int | None = None) -> tuple[Any, int]:
    """The settings and the step budget, with the preset's values where they have none."""
    spec = env.observation_spec
    actor_obs = algorithm.actor_obs or ("pixels" if "pixels" in spec else "policy")
    values = {name: getattr(algorithm, name) for name in annotations(type(algorithm))}
    given = {k: x for k, x in (values | {"total_steps": total_steps}).items() if x is not None}
    defaults = preset(name_of(algorithm), env.task.name, actor_obs == "pixels", given)
    defaults |= {"actor_obs": actor_obs, "critic_obs": "critic" if "critic" in spec else actor_obs}
    if isinstance(algorithm, grpo.GRPO):
        defaults["unroll"] = min(defaults.get("unroll", env.episode_length), env.episode_length)
        defaults["discount"] = 1.0 if algorithm.advantage == "episode" else defaults["discount"]
    unset = {name: defaults[name] for name in values if name not in given}
    return algorithm.replace(**unset), total_steps or defaults["total_steps"]


def steps_per_update(algorithm: Algorithm, env: Env) -> int:
    return _MODULES[name_of(algorithm)].steps_per_update(algorithm, env)


@jax.jit
def create_agent(algorithm: Algorithm, env: Env, key: jax.Array) -> Agent:
    return _MODULES[name_of(algorithm)].create_agent(algorithm, env, key)


def shard_multiple(algorithm: Algorithm) -> int:
    return _MODULES[name_of(algorithm)].shard_multiple(algorithm)[0]


def check_split(algorithm: Any, mesh: Mesh | None) -> None:
    unit, what = _MODULES[name_of(algorithm)].shard_multiple(algorithm)
    check_divides("num_envs", algorithm.num_envs, mesh, unit, f" into {what}" * (unit > 1))
    if hasattr(algorithm, "batch_size"):
        check_divides("batch_size", algorithm.batch_size, mesh)


def layout(algorithm: Algorithm, mesh: Mesh | None) -> Learner:
    """How a learner lies on the devices: a prefix of its tree, with `PartitionSpec`s as leaves."""
    whole: Any = PartitionSpec()
    experience: Any = along(mesh, 0)
    if isinstance(algorithm, sac.SAC):
        rows: Any = along(mesh, 1)
        experience = {"envs": experience, "replay": Replay(rows, whole, whole)}
    return Learner(whole, whole, experience, whole)


@functools.partial(jax.jit, static_argnames="mesh")
def start(
    algorithm: Algorithm,
    env: Env,
    key: jax.Array,
    agent: Agent | None = None,
    mesh: Mesh | None = None,
) -> Learner:
    agent_key, key = jax.random.split(key)
    agent = create_agent(algorithm, env, agent_key) if agent is None else agent
    begin = functools.partial(_MODULES[name_of(algorithm)].start, algorithm, env, agent, key)
    return on_each(mesh, begin, (), layout(algorithm, mesh))()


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
    new, rollout, losses = _MODULES[name_of(algorithm)].update(algorithm, env, old, step)
    losses = collectives.mean(jax.tree.map(jnp.mean, losses))
    leaves = jax.tree.leaves((new.agent, new.trainer, losses))
    is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in leaves]).all()
    is_skipped = ~is_finite | (2 * rollout.counts["diverged"] > rollout.counts["ended"])
    agent, trainer = select(is_skipped, (old.agent, old.trainer), (new.agent, new.trainer))
    report = Report(rollout.counts, rollout.sums, losses, is_finite, is_skipped)
    return new.replace(agent=agent, trainer=trainer), report, rollout.trace
