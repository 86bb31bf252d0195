"""The manipulation tasks by name."""

from jaxenv.core.task import Task
from jaxenv.robots import PANDA, RM65
from jaxenv.tasks.manipulation.bounce import Bounce
from jaxenv.tasks.manipulation.cabinet import Cabinet
from jaxenv.tasks.manipulation.lift import Lift
from jaxenv.tasks.manipulation.peg import Peg
from jaxenv.tasks.manipulation.push import Push
from jaxenv.tasks.manipulation.reach import Reach
from jaxenv.tasks.manipulation.reorient import Reorient
from jaxenv.tasks.manipulation.stewart import Stewart

MANIPULATION: dict[str, Task] = {
    "panda-cabinet": Cabinet(robot=PANDA),
    "panda-lift": Lift(robot=PANDA),
    "panda-push": Push(robot=PANDA),
    "panda-reach": Reach(robot=PANDA),
    "rm65-bounce": Bounce(robot=RM65),
    "rm65-cabinet": Cabinet(
        robot=RM65,
        episode_length=200,
        handle_position=(0.61, 0.0, 0.45),
        action_delay=(3, 4),
        speed_limit=(0.95, 1.35),
        acceleration_limit=(8.5, 12.0),
        handle_bias=(0.015, 0.03),
        noise={"to_grip": 0.015, "handle_direction": 0.03},
    ),
    "rm65-peg": Peg(robot=RM65),
    "shadow-reorient": Reorient(),
    "stewart-balance": Stewart(),
    "stewart-disturbed": Stewart(shake_amplitude=(0.02, 0.05)),
}
