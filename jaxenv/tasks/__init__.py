"""The built-in tasks. Importing this package registers them."""

from jaxenv.core.registry import register
from jaxenv.tasks.control.acrobot import Acrobot
from jaxenv.tasks.control.ball_in_cup import BallInCup
from jaxenv.tasks.control.cartpole import Cartpole, ClassicCartpole
from jaxenv.tasks.control.cheetah import Cheetah
from jaxenv.tasks.control.finger import FingerSpin, FingerTurn
from jaxenv.tasks.control.fish import FishSwim, FishUpright
from jaxenv.tasks.control.hopper import Hopper
from jaxenv.tasks.control.humanoid import Humanoid
from jaxenv.tasks.control.manipulator import Manipulator
from jaxenv.tasks.control.pendulum import Pendulum
from jaxenv.tasks.control.point_mass import PointMass
from jaxenv.tasks.control.quadruped import Quadruped
from jaxenv.tasks.control.reacher import Reacher
from jaxenv.tasks.control.swimmer import Swimmer
from jaxenv.tasks.control.walker import Walker
from jaxenv.tasks.locomotion.catalogue import LEGGED
from jaxenv.tasks.locomotion.joystick import Joystick
from jaxenv.tasks.locomotion.legged import Legged
from jaxenv.tasks.locomotion.navigate import Navigate
from jaxenv.tasks.locomotion.postures import GetUp, Handstand
from jaxenv.tasks.locomotion.track import Track
from jaxenv.tasks.locomotion.walking import Walking
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.manipulation.bounce import Bounce
from jaxenv.tasks.manipulation.cabinet import Cabinet
from jaxenv.tasks.manipulation.catalogue import MANIPULATION
from jaxenv.tasks.manipulation.lift import Lift
from jaxenv.tasks.manipulation.peg import Peg
from jaxenv.tasks.manipulation.push import Push
from jaxenv.tasks.manipulation.reach import Reach
from jaxenv.tasks.manipulation.reorient import Reorient
from jaxenv.tasks.manipulation.scripted import scripted_policy
from jaxenv.tasks.manipulation.stewart import Stewart
from jaxenv.tasks.robot_task import RobotTask

__all__ = [
    "CONTROL_SUITE",
    "Acrobot",
    "ArmTask",
    "BallInCup",
    "Bounce",
    "Cabinet",
    "Cartpole",
    "Cheetah",
    "ClassicCartpole",
    "FingerSpin",
    "FingerTurn",
    "FishSwim",
    "FishUpright",
    "GetUp",
    "Handstand",
    "Hopper",
    "Humanoid",
    "Joystick",
    "Legged",
    "Lift",
    "Manipulator",
    "Navigate",
    "Peg",
    "Pendulum",
    "PointMass",
    "Push",
    "Quadruped",
    "Reach",
    "Reacher",
    "Reorient",
    "RobotTask",
    "Stewart",
    "Swimmer",
    "Track",
    "Walker",
    "Walking",
    "scripted_policy",
]

_CONTROL_SUITE = {
    "acrobot-swingup": Acrobot(sparse=False),
    "acrobot-swingup-sparse": Acrobot(sparse=True),
    "ball-in-cup-catch": BallInCup(),
    "cartpole-balance": Cartpole(swing_up=False),
    "cartpole-balance-sparse": Cartpole(swing_up=False, sparse=True),
    "cartpole-swingup": Cartpole(swing_up=True),
    "cartpole-swingup-sparse": Cartpole(swing_up=True, sparse=True),
    "cheetah-run": Cheetah(),
    "finger-spin": FingerSpin(),
    "finger-turn-easy": FingerTurn(target_radius=0.07),
    "finger-turn-hard": FingerTurn(target_radius=0.03),
    "fish-swim": FishSwim(),
    "fish-upright": FishUpright(),
    "hopper-hop": Hopper(speed=2.0),
    "hopper-stand": Hopper(speed=None),
    "humanoid-run": Humanoid(speed=10.0),
    "humanoid-stand": Humanoid(speed=None),
    "humanoid-walk": Humanoid(speed=1.0),
    "manipulator-bring-ball": Manipulator(),
    "pendulum-swingup": Pendulum(),
    "point-mass-easy": PointMass(),
    "quadruped-run": Quadruped(speed=5.0),
    "quadruped-walk": Quadruped(speed=0.5),
    "reacher-easy": Reacher(target_radius=0.05),
    "reacher-hard": Reacher(target_radius=0.015),
    "swimmer-swimmer15": Swimmer(links=15),
    "swimmer-swimmer6": Swimmer(links=6),
    "walker-run": Walker(speed=8.0),
    "walker-stand": Walker(speed=None),
    "walker-walk": Walker(speed=1.0),
}
CONTROL_SUITE = tuple(_CONTROL_SUITE)
"""The names of the tasks that are dm_control's."""

for _name, _task in (_CONTROL_SUITE | LEGGED | MANIPULATION).items():
    register(_name, _task)
register("cartpole-classic", ClassicCartpole())
