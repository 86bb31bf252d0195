"""The G1's built-in clip: two squats, eight steps forward, four punches and a stretch.

The feet and the centre of mass follow curves that keep it in balance, and inverse kinematics finds
the legs' angles.
"""

import functools

import mujoco
import numpy as np

from jaxenv.robots import G1
from jaxenv.robots.scene import build_scene
from jaxenv.tasks.locomotion.motion.clip import MotionClip

_FPS, _DURATION = 25, 14.0
_SIDES = {"left": 1, "right": -1}
_WALK_START, _STEPS, _STEP_TIME, _STRIDE, _LIFT = 4.5, 8, 0.5, 0.3, 0.06
# How far an inverted pendulum of the robot's height sways when it steps at that pace, in m.
_SWAY = 0.04
_LEGS = np.arange(12)  # among the joints


@functools.cache
def routine() -> MotionClip:
    model = build_scene(G1, timestep=1 / _FPS).compile()
    data = mujoco.MjData(model)
    data.qpos[7:] = G1.home
    mujoco.mj_fwdPosition(model, data)
    feet = [model.body(f"{side}_ankle_roll_link").id for side in _SIDES]
    standing = data.xpos[feet].copy(), data.subtree_com[1, :2].copy()
    poses = []
    for time in np.arange(_DURATION * _FPS + 1) / _FPS:
        squat = _pulse(time, 0.5, 1.7) + _pulse(time, 2.2, 1.7)
        lean = 0.35 * squat
        data.qpos[2:7] = G1.height - 0.16 * squat, np.cos(lean / 2), 0, np.sin(lean / 2), 0
        for joint, angle in _upper_body(time, squat).items():
            data.joint(f"{joint}_joint").qpos = (
                G1.home[G1.joint_names.index(f"{joint}_joint")] + angle
            )
        steps, centre = _walk(time)
        _solve_legs(model, data, feet, standing[0] + steps, standing[1] + centre)
        poses.append(data.qpos.copy())
    return MotionClip(np.array(poses), _FPS)


def _ramp(time: float, start: float, duration: float) -> float:
    """Smoothly from 0 to 1."""
    return (1 - np.cos(np.pi * np.clip((time - start) / duration, 0, 1))) / 2


def _pulse(time: float, start: float, duration: float) -> float:
    """Smoothly from 0 to 1 and back."""
    return _ramp(time, start, duration / 2) - _ramp(time, start + duration / 2, duration / 2)


def _sway(time: float) -> float:
    """1 where the weight is on the right foot, -1 on the left, and 0 outside the walk."""
    end = _WALK_START + _STEPS * _STEP_TIME
    walking = _ramp(time, _WALK_START - 0.2, 0.4) - _ramp(time, end - 0.2, 0.4)
    return walking * np.sin(np.pi * (time - _WALK_START) / _STEP_TIME)


def _walk(time: float) -> tuple[np.ndarray, np.ndarray]:
    """How far the feet (2, 3) and the centre of mass (2,) are from where they stood."""
    feet, forward = np.zeros((2, 3)), 0.0
    for step in range(_STEPS):
        start, length = _WALK_START + step * _STEP_TIME, _STRIDE / (1 + (step in (0, _STEPS - 1)))
        swing = start + 0.1 * _STEP_TIME, 0.8 * _STEP_TIME
        feet[step % 2] += length * _ramp(time, *swing), 0, _LIFT * _pulse(time, *swing)
        forward += length / 2 * _ramp(time, start - _STEP_TIME / 2, 2 * _STEP_TIME)
    return feet, np.array([forward, -_SWAY * _sway(time)])


def _upper_body(time: float, squat: float) -> dict[str, float]:
    """Angles from home, in rad."""
    angles, stretch = {"waist_yaw": 0.0}, _pulse(time, 12.0, 2.0)
    for index, (side, sign) in enumerate(_SIDES.items()):
        punch = sum(_pulse(time, 9.0 + 0.7 * turn, 0.9) for turn in (index, index + 2))
        guard = _ramp(time, 8.5, 0.6) - _ramp(time, 11.8, 0.6)
        swing = 0.3 * sign * _sway(time + _STEP_TIME / 2)
        angles["waist_yaw"] -= 0.45 * sign * punch
        angles[f"{side}_shoulder_pitch"] = -1.5 * squat - swing - 0.5 * guard - 1.1 * punch
        angles[f"{side}_shoulder_roll"] = 1.8 * sign * stretch
        angles[f"{side}_elbow"] = 0.4 * (squat + stretch) - 1.5 * guard + 1.9 * punch
    return angles


def _solve_legs(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    feet: list[int],
    places: np.ndarray,
    centre: np.ndarray,
) -> None:
    """Newton's method on the base's x and y and the legs, for level feet and a centre of mass."""
    jacobian, error = np.zeros((15, model.nv)), np.zeros(15)
    for _ in range(4):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        for row, foot, place in zip((0, 6), feet, places, strict=True):
            mujoco.mj_jacBody(
                model, data, jacobian[row : row + 3], jacobian[row + 3 : row + 6], foot
            )
            error[row : row + 6] = *(place - data.xpos[foot]), *(-2 * data.xquat[foot, 1:])
        mujoco.mj_jacSubtreeCom(model, data, jacobian[12:], 1)
        error[12:14] = centre - data.subtree_com[1, :2]
        change = np.linalg.solve(jacobian[:14, [0, 1, *(6 + _LEGS)]], error[:14])
        data.qpos[[0, 1, *(7 + _LEGS)]] += change
