"""The pairs of geoms that can touch, in groups whose contacts have rows of one shape."""

import collections
import dataclasses

import mujoco
import numpy as np

from jaxenv.physics.mjx.compat import collision_driver
from jaxenv.physics.mjx.tree import subtrees

_MOST_TREE_PAIRS = 4  # with a group each, and so with code of their own
_CONTACT = mujoco.mjtSensor.mjSENS_CONTACT.value
_OFF = mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    condim: int
    geoms: np.ndarray  # (pairs, 2)
    explicit: np.ndarray  # (pairs,) the id of the model's <pair>, or -1
    dofs: np.ndarray  # those that move one geom of some pair and not the other


def geom_pairs(model: mujoco.MjModel) -> np.ndarray:
    """(pairs, 3) two geoms in the order of their types, and the id of their <pair> or -1."""
    pairs = [] if model.opt.disableflags & _OFF else list(collision_driver.geom_pairs(model))
    return np.array(pairs, int).reshape(-1, 3)


def margins(
    model: mujoco.MjModel, geoms: np.ndarray, explicit: np.ndarray, kind: str = "margin"
) -> np.ndarray:
    """(pairs,) their "margin" or their "gap", in m."""
    own = np.r_[getattr(model, f"pair_{kind}"), 0][explicit]
    return np.where(explicit < 0, getattr(model, f"geom_{kind}")[geoms].sum(axis=1), own)


def reaches(model: mujoco.MjModel, geoms: np.ndarray, explicit: np.ndarray) -> np.ndarray:
    """(pairs,) the distances within which they have contacts, though in the gap without force."""
    return margins(model, geoms, explicit) + margins(model, geoms, explicit, "gap")


def watched(model: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
    """(pairs, nsensor) 1 where a contact sensor matches a pair of `geoms`, and -1 if reversed."""
    bodies, below, parts = model.geom_bodyid[geoms][..., None], subtrees(model) > 0, mujoco.mjtObj
    first, second = (
        np.select(
            [kinds == x.value for x in (parts.mjOBJ_GEOM, parts.mjOBJ_BODY, parts.mjOBJ_XBODY)],
            [geoms[..., None] == ids, bodies == ids, below[ids % model.nbody, bodies]],
            True,
        )
        for kinds, ids in (
            (model.sensor_objtype, model.sensor_objid),
            (model.sensor_reftype, model.sensor_refid),
        )
    )
    forward, backward = np.moveaxis(first & second[:, ::-1], 1, 0)
    return np.select([forward, backward], [1, -1]) * (model.sensor_type == _CONTACT)


def groups(model: mujoco.MjModel, by_branch: bool) -> list[Group]:
    """One for each condim; or one for each branch of the tree too, so that rows are short."""
    pairs, moves = geom_pairs(model), subtrees(model)[model.dof_bodyid].T > 0
    first, second = (moves[model.geom_bodyid[pairs[:, side]]] for side in (0, 1))
    dofs, is_grounded = first ^ second, ~first.any(axis=1) | ~second.any(axis=1)
    condims = np.array([_condim(model, *pair) for pair in pairs], int)
    trees = np.sort(model.body_rootid[model.geom_bodyid[pairs[:, :2]]], axis=1)
    has_few_trees = len(np.unique(trees[~is_grounded], axis=0)) <= _MOST_TREE_PAIRS
    members = collections.defaultdict(list)
    for i in np.flatnonzero(dofs.any(axis=1)):
        branch: tuple[int, ...] = ()
        if by_branch and is_grounded[i]:  # it joins the longest chain that holds its own
            holds = is_grounded & (condims == condims[i]) & (dofs >= dofs[i]).all(axis=1)
            branch = (-1, int(np.where(holds, dofs.sum(axis=1), -1).argmax()))
        elif by_branch and has_few_trees:
            branch = tuple(trees[i])
        members[condims[i], branch].append(i)
    return [
        Group(int(condim), pairs[ids, :2], pairs[ids, 2], np.flatnonzero(dofs[ids].any(axis=0)))
        for (condim, _), ids in sorted(members.items())
    ]


def _condim(model: mujoco.MjModel, first: int, second: int, explicit: int) -> int:
    if explicit >= 0:
        return model.pair_dim[explicit]
    return max((model.geom_priority[geom], model.geom_condim[geom]) for geom in (first, second))[1]
