"""The options that give a built-in task the definition that its older files were made with."""

import fnmatch
from typing import Any

# By patterns of names. A run's config holds all weights and older options itself.
_EARLIER: dict[str, dict[str, Any]] = {
    "g1-joystick*": {"arm_swing": None, "recovery_speed": None},
    "g1-track": {"odometry": False, "lost_distance": None, "lost_lift": None},
}


def earlier_options(task: str) -> dict[str, Any]:
    return next((x for name, x in _EARLIER.items() if fnmatch.fnmatchcase(task, name)), {})
