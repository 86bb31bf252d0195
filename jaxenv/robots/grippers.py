"""A gripper's travel and tool point, found by opening and closing it in MuJoCo."""

import copy
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from jaxenv.physics import build
from jaxenv.robots import simplifications, source
from jaxenv.robots.arm import Gripper

_STOPS, _SETTLING = 41, 0.4  # places along the travel, and the seconds spent at each
_TIP = 0.012  # m; a fingertip is what lies this near a finger's farthest point
_CUBE = 0.04  # m; the edge of the Panda's
# In edges of the cube: the gaps at which a gripper is shut, about to grasp, and wide open.
_SHUT, _GRASP, _OPEN = 0.25, 1.3, 2.25
_PAD = 0.035  # m; the length of a fitted fingertip


class Survey:
    """Runs the last actuator through its range. Points and axes are in the hand's frame."""

    def __init__(
        self, model: mujoco.MjModel, pose: np.ndarray, hinges: list[int], fingers: Sequence[str]
    ) -> None:
        self.model, self.fingers, self._hinges = model, fingers, hinges
        self.hand = _common_parent(model, *(model.body(finger).id for finger in fingers))
        self._controls, self._poses = _sweep(model, pose, hinges)
        self.geoms = [_solid_geoms(model, finger) for finger in fingers]
        self.clouds = [np.vstack([simplifications.points(model, x) for x in y]) for y in self.geoms]

        data = source.posed(model, pose)
        wrist = self._from_world(data, data.xanchor[hinges[-1]])
        middle = self._in_hand(_STOPS // 2, self.clouds)
        lengths = [np.linalg.norm(cloud - wrist, axis=1) for cloud in middle]
        ends = [y[x > x.max() - _TIP] for x, y in zip(lengths, self.clouds, strict=True)]
        tips = [self._in_hand(stop, ends) for stop in range(_STOPS)]
        lines = np.array([second.mean(axis=0) - first.mean(axis=0) for first, second in tips])
        if np.linalg.norm(lines[0]) > np.linalg.norm(lines[-1]):  # from closed to open
            self._controls, self._poses = self._controls[::-1], self._poses[::-1]
            tips, lines = tips[::-1], lines[::-1]
        self._tips, self.tip = tips, np.mean([x.mean(axis=0) for x in tips[0]], axis=0)
        self.along = _nearest_axis(self.tip - wrist)
        travel = lines[_STOPS // 2] - lines[0]
        travel -= self.along * (travel @ self.along)
        self._across = travel / (np.linalg.norm(travel) + 1e-12)

    def measure(self, size: float) -> tuple[Gripper, dict[str, Any], np.ndarray]:
        """For an arm of that size: the gripper, the tool's pose, and `qpos` with open fingers."""
        faces = np.array(
            [[(x @ self._across).max(), (y @ self._across).min()] for x, y in self._tips]
        )
        gaps = np.maximum.accumulate(faces[:, 1] - faces[:, 0])
        cube = round(min(_CUBE * np.sqrt(size), gaps[-1] / 1.9), 3)
        if not gaps[0] < cube / 2 or cube < 0.005:
            raise ValueError(
                f"The fingers' gap goes from {gaps[0]:.3f} to {gaps[-1]:.3f} m, so they cannot "
                "grasp. Check fingers=, and the gripper's ctrlrange."
            )
        shut, grasp, wide = (
            min(int(np.searchsorted(gaps, x * cube)), _STOPS - 1) for x in (_SHUT, _GRASP, _OPEN)
        )
        side = np.cross(self._across, self.along)
        depth = min((tip @ self.along).max() for tip in self._tips[grasp]) - cube / 4
        frame, quat = np.c_[side, self._across, self.along], np.zeros(4)
        mujoco.mju_mat2Quat(quat, frame.ravel())
        tool = {"pos": frame @ (self.tip @ side, faces[grasp].mean(), depth), "quat": quat}

        model = self.model
        moving = [
            x for name in self.fingers for x in source.joints_above(model, model.body(name).id)
        ]
        joint = model.joint(next(x for x in moving if x > self._hinges[-1]))
        narrow, far = source.floats(self._poses[[shut, wide], joint.qposadr[0]])
        closed, opened = source.floats(self._controls[[0, wide]])
        gripper = Gripper(tuple(self.fingers), joint.name, narrow, far, closed, opened, float(cube))
        return gripper, tool, self._poses[wide]

    def depths(self, finger: int, cloud: np.ndarray) -> np.ndarray:
        """How far along the closed gripper a finger's points lie."""
        return self._in_hand(0, [cloud, cloud])[finger] @ self.along

    def _in_hand(self, stop: int, clouds: Sequence[np.ndarray]) -> list[np.ndarray]:
        data = source.posed(self.model, self._poses[stop])
        bodies = map(data.body, self.fingers)
        placed = (y.xpos + x @ y.xmat.reshape(3, 3).T for x, y in zip(clouds, bodies, strict=True))
        return [self._from_world(data, x) for x in placed]

    def _from_world(self, data: mujoco.MjData, points: np.ndarray) -> np.ndarray:
        return (points - data.xpos[self.hand]) @ data.xmat[self.hand].reshape(3, 3)


def fit_fingertips(spec: mujoco.MjSpec, survey: Survey) -> None:
    """Boxes the end of each finger's mesh, since a box around it all would fill the gap."""
    model = spec.compile()
    geoms = list(spec.geoms)
    for finger, cloud in enumerate(survey.clouds):
        end = survey.depths(finger, cloud).max()
        for geom in (x for x in survey.geoms[finger] if model.geom_type[x] == simplifications.MESH):
            points = simplifications.points(model, geom)
            depths = survey.depths(finger, points)
            if (is_tip := depths > end - _PAD).sum() > 3:
                # As thin as the very tip, and as long as the pad.
                tip = points[depths > depths.max() - _TIP]
                axis = np.abs(np.linalg.lstsq(points - points[0], depths - depths[0])[0]).argmax()
                base = tip.copy()
                base[:, axis] = points[is_tip][depths[is_tip].argmin(), axis]
                simplifications.replace_geom(
                    geoms[geom], simplifications.box_around(np.r_[tip, base])
                )
            else:
                geoms[geom].contype = geoms[geom].conaffinity = 0


def _sweep(model: mujoco.MjModel, pose: np.ndarray, hinges: list[int]) -> tuple[Any, Any]:
    """The gripper's controls (stops,), and the `qpos` (stops, nq) in which each leaves it."""
    actuator = model.actuator(len(hinges))
    is_on_joint = actuator.trntype == mujoco.mjtTrn.mjTRN_JOINT.value
    if actuator.biasprm[1] < 0 and actuator.ctrllimited:
        low, high = actuator.ctrlrange
    elif is_on_joint and model.jnt_limited[actuator.trnid[0]]:
        low, high = model.jnt_range[actuator.trnid[0]]
    else:
        raise ValueError(f"The gripper's {actuator.name!r} must be a servo with a ctrlrange.")
    controls = np.linspace(low, high, _STOPS)
    model, slots, poses = copy.copy(model), model.jnt_qposadr[hinges], []
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    model.opt.gravity = 0
    data = source.posed(model, pose)
    for control in (controls[0], *controls):
        data.ctrl = [*pose[slots], control]
        mujoco.mj_step(model, data, round(_SETTLING / model.opt.timestep))
        poses.append(data.qpos.copy())
        poses[-1][slots] = pose[slots]
    return controls, np.array(poses[1:])


def _solid_geoms(model: mujoco.MjModel, finger: str) -> np.ndarray:
    is_solid = (model.geom_contype & source.ROBOT_BIT) != 0
    geoms = np.flatnonzero(is_solid & (model.geom_bodyid == model.body(finger).id))
    if not len(geoms):
        raise ValueError(
            f"The finger {finger!r} has no shape that collides. Name the body that has."
        )
    return geoms


def _common_parent(model: mujoco.MjModel, first: int, second: int) -> int:
    while first != second:  # a parent's id is below its children's
        first, second = min(first, second), int(model.body_parentid[max(first, second)])
    return first


def _nearest_axis(vector: np.ndarray) -> np.ndarray:
    index = np.abs(vector).argmax()
    return np.sign(vector[index]) * np.array([build.X, build.Y, build.Z][index], float)
