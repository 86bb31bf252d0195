"""Random poses, and pools of the starts that are too expensive to find at every reset."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.draws import uniforms

POOL_SIZE = 4096

_MOST_REFUSALS = 1000  # in a row

Proposal = Callable[[mujoco.MjData, np.random.Generator], np.ndarray | None]
"""Writes a start into the data's qpos and qvel, and may return a target to go with it."""


@functools.lru_cache(maxsize=32)
def pose_ranges(model: mujoco.MjModel) -> np.ndarray:
    """(2, nq) bounds: a joint's range, a whole turn for a hinge with none, else no change."""
    ranges = np.stack([model.qpos0] * 2)
    for joint, slot in enumerate(model.jnt_qposadr):
        if model.jnt_limited[joint]:
            ranges[:, slot] = model.jnt_range[joint]
        elif model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE:
            ranges[:, slot] = -np.pi, np.pi
    return ranges


def random_pose(model: mujoco.MjModel, key: jax.Array) -> jax.Array:
    """(nq,) uniform within `pose_ranges`."""
    return uniforms(key, (*pose_ranges(model), (model.nq,)))[0]


def propose_pose(data: mujoco.MjData, rng: np.random.Generator) -> None:
    low, high = pose_ranges(data.model)
    data.qpos = low + (high - low) * rng.random(len(low))


def random_turn(key: jax.Array) -> jax.Array:
    """(4,) a quaternion, uniform over all rotations."""
    quat = jax.random.normal(key, (4,))
    return quat / jnp.linalg.norm(quat)


def pick(key: jax.Array, *pools: np.ndarray) -> list[jax.Array]:
    """The same random row of each pool."""
    index = uniforms(key, (0, len(pools[0])))[0].astype(int)
    return [jnp.asarray(pool)[index] for pool in pools]


def collision_free(
    model: mujoco.MjModel, key: jax.Array, propose: Proposal = propose_pose
) -> list[jax.Array]:
    """The qpos, qvel and target of one start from a pool of those in which nothing touches."""
    return pick(key, *_collision_free_pools(model, propose))


@functools.lru_cache(maxsize=16)
def _collision_free_pools(model: mujoco.MjModel, propose: Proposal) -> list[np.ndarray]:
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    starts: list[tuple[np.ndarray, ...]] = []
    refused = 0
    while len(starts) < POOL_SIZE:
        target = propose(data, rng)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        refused = refused + 1 if data.ncon else 0
        if refused > _MOST_REFUSALS:
            pair = " and ".join(repr(model.geom(i).name or int(i)) for i in data.contact.geom[0])
            raise ValueError(
                f"No start is free of contacts: the geoms {pair} touch. Part them, or give the "
                "task a begin of its own."
            )
        if not refused:
            starts.append(
                (data.qpos.copy(), data.qvel.copy(), np.empty(0) if target is None else target)
            )
            data.qvel = 0
    return [np.array(pool) for pool in zip(*starts, strict=True)]
