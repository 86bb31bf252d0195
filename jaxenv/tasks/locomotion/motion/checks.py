"""What every clip must satisfy, whatever its file."""

import math
from collections.abc import Callable

import mujoco
import numpy as np

from jaxenv.tasks.locomotion.motion.clip import MotionClip

MOST_BYTES = 64 * 10**6
MOST_SECONDS = 600
XYZW_TO_WXYZ = [3, 0, 1, 2]

_UNIT_TOLERANCE = 0.02
_RANGE_TOLERANCE = 0.5  # rad; retargeted clips overshoot a little
_FURTHEST, _HIGHEST = 5000.0, 5.0  # m


class Unfit(Exception):
    """What is wrong with a file, without its name."""


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Unfit(f"it holds {size / 1e6:.0f} MB, over {MOST_BYTES // 10**6}. Cut it shorter.")


def check_timing(frames: int, fps: float) -> None:
    if not 0 < fps < math.inf:
        raise Unfit(f"its frame rate must be above zero, not {fps:g}.")
    if frames < 2:
        raise Unfit(f"it needs at least 2 frames, and has {frames}.")
    if (frames - 1) / fps > MOST_SECONDS:
        raise Unfit(f"at {fps:g} frames a second it lasts over {MOST_SECONDS} s. Cut it shorter.")


def checked(
    qpos: np.ndarray, fps: float, model: mujoco.MjModel, place: Callable[[int], str]
) -> MotionClip:
    check_timing(len(qpos), fps)
    is_astray = (np.abs(qpos[:, :2]) > _FURTHEST).any(axis=1) | (np.abs(qpos[:, 2]) > _HIGHEST)
    for frame in np.flatnonzero(is_astray)[:1]:
        raise Unfit(
            f"{place(frame)} has the base at {qpos[frame, :3].tolist()}. Give metres, with z up."
        )
    norms = np.linalg.norm(qpos[:, 3:7], axis=1)
    for frame in np.flatnonzero(np.abs(norms - 1) > _UNIT_TOLERANCE)[:1]:
        raise Unfit(
            f"{place(frame)} has a quaternion of length {norms[frame]:.3g}, not 1. Check the "
            "order of the columns."
        )
    low, high = model.jnt_range[1:].T
    excess = np.abs(qpos[:, 7:] - np.clip(qpos[:, 7:], low, high))
    for frame, joint in np.argwhere(excess > _RANGE_TOLERANCE)[:1]:
        raise Unfit(
            f"{place(frame)} has {qpos[frame, 7 + joint]:g} for {joint_names(model)[joint]}, "
            f"whose range is {low[joint]:g} to {high[joint]:g}. Give radians, in the robot's "
            "order of joints."
        )
    qpos[:, 3:7] /= norms[:, None]
    return MotionClip(qpos, fps)


def joint_names(model: mujoco.MjModel) -> list[str]:
    return [model.joint(index).name for index in range(1, model.njnt)]
