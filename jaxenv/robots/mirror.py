"""Which joints and feet of a legged robot are each other's mirror images."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np

from jaxenv.core.mirror import Mirror
from jaxenv.robots.description import Robot
from jaxenv.robots.scene import build_scene

_FLIP = np.array([1, -1, 1])
_PARALLEL = 0.995  # the cosine between two joints' axes
_NEAR = 0.03  # in standing heights


class RobotMirrors(NamedTuple):
    joints: Mirror  # of offsets from home, velocities, torques and actions
    feet: Mirror


@functools.lru_cache(maxsize=16)
def mirrors_of(robot: Robot) -> RobotMirrors:
    """From the robot at home, reflected in its base's x-z plane. Refuses one that is lopsided."""
    timestep = robot.source.spec.option.timestep if robot.source else 0.01
    model = build_scene(robot, timestep).compile()
    data = mujoco.MjData(model)
    for name, angle in robot.pose(robot.home).items():
        data.joint(name).qpos = angle
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)

    def lopsided(what: str) -> ValueError:
        return ValueError(
            f"{robot.name} is not symmetric at its home pose: {what} has no mirror image. "
            "Train it without symmetry."
        )

    # A joint's counterpart hangs from its parent's, and carries the nearest mirrored mass.
    ids = [model.joint(name).id for name in robot.joint_names]
    parents = [_parent_joint(model, joint, ids) for joint in ids]
    centres, axes = data.subtree_com[model.jnt_bodyid[ids]], data.xaxis[ids]
    order: list[int] = []
    signs: list[int] = []
    for i, joint in enumerate(robot.joints):
        parent = -1 if parents[i] < 0 else order[parents[i]]
        distances = np.linalg.norm(centres - _FLIP * centres[i], axis=1)
        distances[np.not_equal(parents, parent)] = np.inf
        other = int(distances.argmin())
        cosine = axes[other] @ (_FLIP * axes[i]) * (1 if joint.slides else -1)
        is_alike = joint.mobility == robot.joints[other].mobility and abs(cosine) > _PARALLEL
        if not (is_alike and distances[other] < _NEAR * robot.height):
            raise lopsided(f"the joint {joint.name!r}")
        order.append(other)
        signs.append(int(np.sign(cosine)))

    feet = np.array([np.mean([data.geom(x).xpos for x in foot], axis=0) for foot in robot.feet])
    gaps = np.linalg.norm(feet[:, None] - _FLIP * feet, axis=-1)
    if gaps.min(axis=1).max() > _NEAR * robot.height:
        raise lopsided(f"the foot {robot.feet[gaps.min(axis=1).argmax()][0]!r}")
    return RobotMirrors(Mirror(signs, order), Mirror([1] * len(feet), gaps.argmin(axis=1).tolist()))


def _parent_joint(model: mujoco.MjModel, joint: int, ids: list[int]) -> int:
    """The index in `ids` of the nearest of those joints above this one, or -1."""
    dof = model.dof_parentid[model.jnt_dofadr[joint]]
    while dof >= 0 and model.dof_jntid[dof] not in ids:
        dof = model.dof_parentid[dof]
    return -1 if dof < 0 else ids.index(model.dof_jntid[dof])
