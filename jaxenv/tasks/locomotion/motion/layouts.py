"""Telling from a clip's poses that its file has a neighbouring layout."""

from collections.abc import Iterator

import mujoco
import numpy as np

from jaxenv.tasks.locomotion.motion.checks import Unfit, joint_names

_FRAMES = 64
_LOWEST, _HIGHEST = -0.1, 0.3  # m, for the lowest link in half of the frames
_NEAR_THE_FLOOR = 0, 0.08  # m
_MOST_LASTING_EXCESS = 0.1  # rad; a retargeted clip overshoots only now and then
_NOTABLE, _BETTER = 0.03, 0.5  # a misfit, and the share of it that another reading must be under
_PLAUSIBLE = 0.2


def check_layout(qpos: np.ndarray, model: mujoco.MjModel) -> None:
    """Refuses a clip that is off the floor, or that fits the robot far better if read otherwise."""
    qpos = qpos[np.linspace(0, len(qpos) - 1, min(len(qpos), _FRAMES)).astype(int)]
    misfit, height = _misfit(qpos, model)
    best, cause = min((_misfit(other, model)[0], cause) for other, cause in _readings(qpos, model))
    if misfit > _NOTABLE and best < min(_BETTER * misfit, _PLAUSIBLE):
        raise Unfit(f"its poses show that {cause}.")
    if not _LOWEST < height < _HIGHEST:
        side = "under" if height < 0 else "over"
        raise Unfit(
            f"its lowest link is mostly {abs(height):.2f} m {side} the floor. Give heights along z "
            "from the floor, and check the order of the columns."
        )
    if (excess := np.median(_excess(qpos, model), axis=0)).max() > _MOST_LASTING_EXCESS:
        raise Unfit(
            f"its {joint_names(model)[excess.argmax()]} is mostly {excess.max():.2f} rad beyond "
            "its range. Give the robot's order of joints, or name the columns in a header."
        )


def _excess(qpos: np.ndarray, model: mujoco.MjModel) -> np.ndarray:
    return np.abs(qpos[:, 7:] - np.clip(qpos[:, 7:], *model.jnt_range[1:].T))


def _readings(qpos: np.ndarray, model: mujoco.MjModel) -> Iterator[tuple[np.ndarray, str]]:
    position, quat, angles = np.split(qpos, [3, 7], axis=1)
    remedy = "or name the columns in a header"
    yield (
        np.hstack([position, np.roll(quat, -1, axis=1), angles]),
        f"its quaternions are wxyz. Give xyzw, {remedy}",
    )
    raised, turned = position[:, [0, 2, 1]], np.zeros_like(quat)
    for result, each in zip(turned, quat, strict=True):
        mujoco.mju_mulQuat(result, np.sqrt([0.5, 0.5, 0, 0]), each)
    for rotation in (quat, turned, quat[:, [0, 1, 3, 2]] * (1, 1, -1, 1)):
        yield np.hstack([raised, rotation, angles]), "y is up. Turn it, so that z is"
    depths = np.zeros(model.nbody)
    for body in range(1, model.nbody):
        depths[body] = depths[model.body_parentid[body]] + 1
    by_depth = np.argsort(depths[model.jnt_bodyid[1:]], kind="stable")
    yield (
        np.hstack([position, quat, angles[:, np.argsort(by_depth)]]),
        f"its joints go by depth in the tree, as in Isaac Lab. Give the robot's order, {remedy}",
    )


def _misfit(qpos: np.ndarray, model: mujoco.MjModel) -> tuple[float, float]:
    """How unlike a robot on a floor the poses are, and the lowest link's usual height."""
    data, heights, tilts = mujoco.MjData(model), [], []
    for data.qpos[:] in qpos:
        mujoco.mj_kinematics(model, data)
        lowest = 1 + data.xpos[1:, 2].argmin()
        heights.append(data.xpos[lowest, 2])
        tilts.append(np.arccos(np.clip(data.xmat[lowest, 8], -1, 1)))
    height, excess = float(np.median(heights)), _excess(qpos, model).sum(axis=1).mean()
    gap = abs(height - np.clip(height, *_NEAR_THE_FLOOR))
    return float(gap + excess + 0.1 * np.median(tilts)), height
