"""The walking tasks' settings by a robot's build: the Go2's or the G1's, scaled to its size."""

from typing import Any

from jaxenv.robots import G1, GO2
from jaxenv.robots.description import Robot

WEIGHTS = {
    "track_velocity": 1.5,
    "track_yaw_rate": 0.75,
    "gait": 0.5,
    "foot_height": -0.4,
    "knees": -1.0,
    "air_time": 2.0,
    "height": -2.5,
    "tilt": -5.0,
    "bounce": -0.5,
    "wobble": -0.03,
    "pose": -0.1,
    "upper_body": -1.0,
    "torque": -0.06,
    "action_rate": -0.01,
    "alive": 0.2,
    "fall": -10.0,
}
QUADRUPED: dict[str, Any] = {
    "gait_frequency": 2.0,
    "swing_share": 0.5,
    "swing_height": 0.07,
    "arm_swing": None,
    "recovery_speed": None,
    "fall_tilt": 1.0,
    "fall_height": 0.3,
    "push_speed": (0.1, 0.6),
    "tracking_width": 0.4,
}
BIPED: dict[str, Any] = {
    "gait_frequency": 1.4,
    "swing_share": 0.42,
    "swing_height": 0.08,
    "arm_swing": 1.0,
    "recovery_speed": 0.25,
    "fall_tilt": 0.8,
    "fall_height": 0.65,
    "push_speed": (0.1, 0.4),
    "tracking_width": 0.35,
    "weights": {
        "track_velocity": 3.0,
        "track_yaw_rate": 2.4,  # with less it pivots as it sets off
        "gait": 2.5,
        "foot_height": -3.0,
        "knees": -3.0,
        "height": -10.0,
        "pose": -0.06,
        "alive": 1.5,
    },
}


def is_biped(robot: Robot) -> bool:
    return len(robot.feet) <= 2


def options_for(robot: Robot) -> dict[str, Any]:
    """A taller robot steps slower and higher, as the ANYmal does beside the Go2."""
    like, options = (G1, BIPED) if is_biped(robot) else (GO2, QUADRUPED)
    size = robot.height / like.height
    return options | {
        "gait_frequency": round(options["gait_frequency"] * size**-0.35, 2),
        "swing_height": round(options["swing_height"] * size**0.6, 3),
    }
