"""The built-in tasks. Importing this package registers them."""

from jaxenv.core.registry import register
from jaxenv.robots.go2 import GO2
from jaxenv.tasks.control.cartpole import Cartpole, ClassicCartpole
from jaxenv.tasks.control.cheetah import Cheetah
from jaxenv.tasks.control.walker import Walker
from jaxenv.tasks.locomotion.joystick import Joystick

__all__ = ["Cartpole", "Cheetah", "ClassicCartpole", "Joystick", "Walker"]

register("cartpole-balance", Cartpole(swing_up=False))
register("cartpole-swingup", Cartpole(swing_up=True))
register("cartpole-classic", ClassicCartpole())
register("cheetah-run", Cheetah())
register("walker-stand", Walker(speed=None))
register("walker-walk", Walker(speed=1.0))
register("walker-run", Walker(speed=8.0))
register("go2-joystick", Joystick(robot=GO2))
