"""The legged tasks by name: each robot's settings for the tasks that all robots share."""

from typing import Any

from jaxenv.core.task import Task
from jaxenv.robots import ANYMAL_C, G1, GO1, GO2
from jaxenv.tasks.locomotion.gaits import BIPED
from jaxenv.tasks.locomotion.joystick import Joystick
from jaxenv.tasks.locomotion.legged import DAMPING, RANDOMIZATION
from jaxenv.tasks.locomotion.navigate import Navigate
from jaxenv.tasks.locomotion.postures import GetUp, Handstand
from jaxenv.tasks.locomotion.track import Track

# The G1's joints have no damping but that of their servos, which "gains" covers.
_DAMPED: dict[str, Any] = {"randomization": RANDOMIZATION | DAMPING}
_WALKERS: dict[str, dict[str, Any]] = {
    "go1": _DAMPED | {"robot": GO1},
    "go2": _DAMPED | {"robot": GO2},
    "anymal": _DAMPED
    | {"robot": ANYMAL_C, "action_scale": 0.5, "gait_frequency": 1.6, "swing_height": 0.1},
    # Standing is a skill of its own for a biped, so it gets more practice.
    "g1": BIPED | {"robot": G1, "stand_probability": 0.25},
}
_BUMPS = {"g1": (0.01, 0.02, 0.035, 0.05)}
_QUADRUPED_BUMPS = (0.02, 0.04, 0.06, 0.08, 0.1)
_CLIMBING = {
    "track_velocity": 2.5,
    "tilt": -1.0,
    "pose": -0.03,
    "bounce": -0.3,
    "wobble": -0.015,
    "torque": -0.03,
    "knees": -0.4,
    "gait": 0.8,
}
_G1_LIMBS = ("hip_roll", "knee", "ankle_roll", "shoulder_roll", "elbow", "wrist_yaw")
_G1_LINKS = tuple(f"{side}_{part}_link" for side in ("left", "right") for part in _G1_LIMBS)

LEGGED: dict[str, Task] = {
    "anymal-navigate": Navigate(**_WALKERS["anymal"]),
    "g1-track": Track(robot=G1, links=("pelvis", "torso_link", *_G1_LINKS)),
    "go1-stairs": Joystick(
        **_WALKERS["go1"],
        terrain="stairs",
        terrain_heights=(0.02, 0.04, 0.06, 0.08, 0.1),
        height_scan=True,
        episode_length=750,
        action_scale=0.8,
        forward_speed=(0.4, 0.8),
        sideways_speed=(-0.1, 0.1),
        heading=0.0,  # or it would be rewarded in full for walking along a step
        stand_probability=0.05,
        swing_height=0.1,
        weights=_CLIMBING,
    ),
    "go2-getup": GetUp(**_WALKERS["go2"]),
    "go2-handstand": Handstand(**_WALKERS["go2"]),
    "go2-joystick-mixed": Joystick(
        **_WALKERS["go2"],
        terrain="mixed",
        terrain_heights=_QUADRUPED_BUMPS,
        height_scan=True,
        action_scale=0.8,
        swing_height=0.1,
        weights=_CLIMBING | {"track_yaw_rate": 1.0},
    ),
}
for _name, _settings in _WALKERS.items():
    LEGGED[f"{_name}-joystick"] = Joystick(**_settings)
    LEGGED[f"{_name}-joystick-rough"] = Joystick(
        **_settings, terrain="rough", terrain_heights=_BUMPS.get(_name, _QUADRUPED_BUMPS)
    )
# Even ground never upsets it, so it needs more pushes to learn to step when it stands.
LEGGED["g1-joystick"] = LEGGED["g1-joystick"].replace(
    push_interval=(1.5, 4.0), push_speed=(0.2, 0.55), recovery_speed=0.15
)
LEGGED["g1-joystick-rough"] = LEGGED["g1-joystick-rough"].replace(
    weights={"track_velocity": 3.7}  # or bumps slow it down
)
