"""How high a robot lifts each foot over its lowest one, beside how high its clip does."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.robots.description import Robot

_LEAST_STEP = 0.03  # m; a lower lift may be an error of retargeting
_LEAST_JUMP = 0.1  # m; likewise, for a clip that floats
_LEEWAY = 0.06  # s by which a step may be early or late


class Lifts(NamedTuple):
    """Each is (feet + 1,), in m, with the lowest foot's own height last.

    `lasting` is the clip's least within the leeway.
    """

    robot: jax.Array
    clip: jax.Array
    lasting: jax.Array

    @classmethod
    def of(
        cls, model: mujoco.MjModel, robot: Robot, dt: float, frame: jax.Array, soles: jax.Array
    ) -> Self:
        """At a frame of the clip in `model`, for the robot's `soles` (n, 3)."""
        rows = (
            jnp.take(x, frame, 0, mode="clip").astype(float) for x in _of_clip(model, robot, dt)
        )
        return cls(_lifts(robot, soles), *rows)

    @property
    def error(self) -> jax.Array:
        return (self.clip - self.robot)[:-1]

    def fall_short(self, share: Any) -> jax.Array:
        least = np.append(np.full(len(self.robot) - 1, _LEAST_STEP), _LEAST_JUMP)
        return jnp.any((self.lasting > least) & (self.robot < share * self.lasting))


def _lifts(robot: Robot, soles: Any) -> Any:
    """By each foot's lowest point, so that a dragged toe is no step."""
    heights = soles[:, 2].reshape(len(robot.feet), -1).min(axis=1)
    xp = np if isinstance(soles, np.ndarray) else jnp
    return xp.append(heights - heights.min(), heights.min())


@functools.lru_cache(maxsize=16)
def _of_clip(model: mujoco.MjModel, robot: Robot, dt: float) -> tuple[np.ndarray, np.ndarray]:
    data, rows, reach = mujoco.MjData(model), [], round(_LEEWAY / dt)
    for data.qpos[:] in model.numeric("clip").data.reshape(-1, model.nq):
        mujoco.mj_kinematics(model, data)
        rows.append(_lifts(robot, np.array([data.geom(name).xpos for name in robot.soles])))
    lifts = np.array(rows, np.float32)
    padded = np.pad(lifts, [(reach, reach), (0, 0)], "edge")
    return lifts, np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, 0).min(axis=-1)
