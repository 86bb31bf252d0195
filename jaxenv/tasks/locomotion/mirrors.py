"""How a legged robot's actions and observations change when left and right swap."""

import numpy as np

from jaxenv.core.mirror import Mirror
from jaxenv.robots.description import Robot
from jaxenv.robots.mirror import mirrors_of

_SCALAR, _VECTOR, _SPIN = Mirror((1,)), Mirror((1, -1, 1)), Mirror((-1, 1, -1))


def body_mirrors(robot: Robot) -> dict[str, Mirror]:
    """Of the actions, and of the parts that describe the robot, by their names."""
    joints, feet = mirrors_of(robot)
    return {
        **dict.fromkeys(("action", "last_action", "joint_offsets", "joint_velocities"), joints),
        **dict.fromkeys(("foot_clearance", "foot_contacts", "air_time"), feet),
        **dict.fromkeys(("mass", "friction", "action_delay", "height"), _SCALAR),
        **dict.fromkeys(("up", "linear_velocity"), _VECTOR),
        "angular_velocity": _SPIN,
    }


def walking_mirrors(robot: Robot, scan_points: np.ndarray) -> dict[str, Mirror]:
    """`scan_points` (n, 2) are ahead and to the left of the base."""
    body = body_mirrors(robot)
    gaps = np.linalg.norm(scan_points[:, None] - scan_points * (1, -1), axis=-1)
    return body | {
        "command": Mirror((1, -1, -1)),
        "clock": _clock(robot, body["foot_contacts"]),
        "height_scan": Mirror([1] * len(gaps), gaps.argmin(axis=1).tolist()),
    }


def _clock(robot: Robot, feet: Mirror) -> Mirror:
    """The mirrored gait is the same gait, at the same phase or half a cycle later."""
    offsets = np.array(robot.gait_offsets)
    turns = np.cos(2 * np.pi * (offsets - offsets[list(feet.order)]))
    for sign in (1, -1):
        if np.allclose(turns, sign):
            return Mirror((sign, sign))
    raise ValueError(
        f"The gait of {robot.name} is not symmetric: each foot must step with its counterpart, or "
        "each half a cycle after it. Change the gait offsets, or train without symmetry."
    )
