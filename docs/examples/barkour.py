"""The joystick task for Google's Barkour v0, whose MJCF comes with mujoco-mjx.

jaxenv train docs/examples/barkour.py:JOYSTICK
"""

from pathlib import Path

import mujoco

import jaxenv

FOLDER = Path(mujoco.__file__).parent / "mjx" / "test_data" / "barkour_v0" / "assets"
LEGS = ("front_left", "front_right", "hind_left", "hind_right")

BARKOUR = jaxenv.robots.from_mjcf(
    FOLDER / "barkour_v0_mjx.xml",
    name="barkour",
    home="standing",
    legs=[f"lower_leg_1to1_{leg}" for leg in LEGS],
    simplify="converged_solver",  # the file stops its solver after one iteration
)
JOYSTICK = jaxenv.tasks.Joystick(name="barkour-joystick", robot=BARKOUR)
