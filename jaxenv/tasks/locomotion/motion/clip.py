"""A motion as poses at a frame rate, and the velocities and link poses that follow from them."""

import dataclasses
from typing import NamedTuple, Self

import mujoco
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class MotionClip:
    """`qpos` (frames, nq): the base's position and wxyz quaternion, then the joints' angles."""

    qpos: np.ndarray
    fps: float

    @property
    def duration(self) -> float:
        return (len(self.qpos) - 1) / self.fps

    def resampled(self, fps: float) -> Self:
        """Linear in positions and angles, and along the shortest arc in the base's rotation."""
        places = np.arange(int(self.duration * fps + 1e-6) + 1) * (self.fps / fps)
        earlier = np.minimum(places.astype(int), len(self.qpos) - 2)
        first, second, shares = self.qpos[earlier], self.qpos[earlier + 1], places - earlier
        qpos, turn = first + shares[:, None] * (second - first), np.zeros(3)
        for pose, start, end, share in zip(qpos, first, second, shares, strict=True):
            mujoco.mju_subQuat(turn, end[3:7], start[3:7])
            pose[3:7] = start[3:7]
            mujoco.mju_quatIntegrate(pose[3:7], turn, share)
        return type(self)(qpos, fps)


class Frames(NamedTuple):
    """A clip's frames along the first axis. The links' values are in the world's frame."""

    qpos: np.ndarray
    qvel: np.ndarray
    link_position: np.ndarray
    link_quat: np.ndarray
    link_velocity: np.ndarray


def frames_of(model: mujoco.MjModel, clip: MotionClip, links: tuple[str, ...]) -> Frames:
    """In float32. Velocities are central differences."""
    data, count = mujoco.MjData(model), len(clip.qpos)
    ids = [model.body(link).id for link in links]
    qvel = np.zeros((count, model.nv))
    positions, quats = np.zeros((count, len(ids), 3)), np.zeros((count, len(ids), 4))
    for index, data.qpos[:] in enumerate(clip.qpos):
        mujoco.mj_kinematics(model, data)
        positions[index], quats[index] = data.xpos[ids], data.xquat[ids]
        start, end = max(index - 1, 0), min(index + 1, count - 1)
        span = (end - start) / clip.fps
        mujoco.mj_differentiatePos(model, qvel[index], span, clip.qpos[start], clip.qpos[end])
    velocities = np.asarray(np.gradient(positions, 1 / clip.fps, axis=0))
    return Frames(*(x.astype(np.float32) for x in (clip.qpos, qvel, positions, quats, velocities)))
