"""Robots as data, and the builder that turns one into a scene."""

from jaxenv.robots.anymal import ANYMAL_C
from jaxenv.robots.unitree_g1 import G1
from jaxenv.robots.unitree_go import GO1, GO2

__all__ = ["ANYMAL_C", "G1", "GO1", "GO2", "ROBOTS"]

ROBOTS = {robot.name: robot for robot in (ANYMAL_C, G1, GO1, GO2)}
