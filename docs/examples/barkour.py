"""The joystick task for Google's Barkour v0, whose MJCF comes with mujoco-mjx.

jaxenv train docs/examples/barkour.py:JOYSTICK
"""

from pathlib import Path

import mujoco

import jaxenv
from jaxenv.robots import Leg

FOLDER = Path(mujoco.__file__).parent / "mjx" / "test_data" / "barkour_v0" / "assets"
TROT = {"front_left": 0.0, "front_right": 0.5, "hind_left": 0.5, "hind_right": 0.0}

BARKOUR = jaxenv.robots.from_mjcf(
    FOLDER / "barkour_v0_mjx.xml",
    name="barkour",
    home="standing",
    legs=[
        Leg(foot=f"lower_leg_1to1_{leg}", knee=f"knee_{leg}", flexion=-0.35, gait_offset=offset)
        for leg, offset in TROT.items()
    ],
)

# A name that ends in "-joystick" brings that task's training preset.
JOYSTICK = jaxenv.tasks.Joystick(
    name="barkour-joystick", robot=BARKOUR, action_scale=0.4, swing_height=0.05
)
