"""The options that give a built-in task the definition that its older files were made with."""

from collections.abc import Collection
from typing import Any

_GRASP = {"squeeze_distance": None, "pays_progress": False}
# By options that a class of tasks has always had, since a user's subclass has a name of its own.
# A run's config holds all weights and older options itself.
_EARLIER: dict[str, dict[str, Any]] = {
    "gait_frequency swing_share fall_tilt": {"arm_swing": None, "recovery_speed": None},
    "motion_fps lost_height lost_tilt": {
        "odometry": False,
        "lost_heading": None,
        "lost_distance": None,
        "lost_lift": None,
    },
    "acceleration_limit ahead aside goal_height": _GRASP,
    "acceleration_limit handle_position handle_spread": _GRASP,
    "acceleration_limit socket_position peg_distance": _GRASP,
}
_HAND = {"action_scale": None, "homing_angle": None, "faces_alike": False}


def earlier_options(options: Collection[str]) -> dict[str, Any]:
    """For a task that has those options."""
    names = set(options)
    if names >= {"playback", "start_spread", "tolerance"} and "acceleration_limit" not in names:
        return _HAND
    return next((x for marks, x in _EARLIER.items() if names >= set(marks.split())), {})
