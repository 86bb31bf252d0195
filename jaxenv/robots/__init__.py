"""Robots as data, and the builder that turns one into a scene."""

from jaxenv.robots.anymal import ANYMAL_C
from jaxenv.robots.franka_panda import PANDA
from jaxenv.robots.legs import Leg
from jaxenv.robots.menagerie_files import menagerie
from jaxenv.robots.mjcf import from_mjcf
from jaxenv.robots.own_arm import arm_from_mjcf
from jaxenv.robots.realman_rm65 import RM65
from jaxenv.robots.shadow_hand import SHADOW_HAND
from jaxenv.robots.unitree_g1 import G1
from jaxenv.robots.unitree_go import GO1, GO2

__all__ = [
    "ANYMAL_C",
    "ARMS",
    "G1",
    "GO1",
    "GO2",
    "PANDA",
    "RM65",
    "ROBOTS",
    "SHADOW_HAND",
    "Leg",
    "arm_from_mjcf",
    "from_mjcf",
    "menagerie",
]

ROBOTS = {robot.name: robot for robot in (ANYMAL_C, G1, GO1, GO2)}
"""The legged robots, by name."""
ARMS = {arm.name: arm for arm in (PANDA, RM65)}
