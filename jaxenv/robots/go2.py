"""The Unitree Go2. Frames, inertias and limits are the figures of MuJoCo Menagerie's model.

Its joints' dry friction (0.2 N m) is left out: it is small beside their damping, and it would add
twelve constraints that the solver is slow to converge on.
"""

from jaxenv.physics.build import BOX, CAPSULE, CHARCOAL, CYLINDER, SILVER, SPHERE, X, Y
from jaxenv.robots.description import Joint, Link, Robot, Shape, Vector

_LEGS = {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}  # signs of x and y
_SEGMENT = 0.213

_BASE = Link(
    name="base",
    mass=6.921,
    centre_of_mass=(0.021112, 0, -0.005366),
    inertia=(0.107027, 0.0980771, 0.0244531),
    inertia_quat=(-0.000543471, 0.713435, -0.00173769, 0.700719),
    shapes=(
        Shape(CAPSULE, (0.057,), SILVER, fromto=(-0.2, 0, 0, 0.27, 0, 0), name="trunk"),
        Shape(BOX, (0.14, 0.075, 0.052), SILVER, pos=(0, 0, 0.008)),
        Shape(CAPSULE, (0.036,), CHARCOAL, fromto=(0.3, -0.012, 0.012, 0.3, 0.012, 0.012)),
        Shape(SPHERE, (0.036,), CHARCOAL, pos=(0.285, 0, -0.058)),
    ),
)


def _mirrored(quat: Vector, x: int, y: int) -> Vector:
    """Principal axes reflected front to back where `x` is -1, and left to right where `y` is."""
    return (quat[0], y * quat[1], x * quat[2], x * y * quat[3])


def _leg(name: str, x: int, y: int) -> tuple[Link, ...]:
    thigh_range = (-1.5708, 3.4907) if x > 0 else (-0.5236, 4.5379)
    hip = Link(
        name=f"{name}_hip",
        parent="base",
        pos=(0.1934 * x, 0.0465 * y, 0),
        joint=Joint(f"{name}_hip_joint", X, (-1.0472, 1.0472), home=0, torque_limit=23.7),
        mass=0.678,
        centre_of_mass=(-0.0054 * x, 0.00194 * y, -0.000105),
        inertia=(0.00088403, 0.000596003, 0.000479967),
        inertia_quat=_mirrored((0.497014, 0.499245, 0.505462, 0.498237), x, y),
        shapes=(Shape(CYLINDER, (0.046,), CHARCOAL, fromto=(0, 0.015 * y, 0, 0, 0.07 * y, 0)),),
    )
    thigh = Link(
        name=f"{name}_thigh",
        parent=hip.name,
        pos=(0, 0.0955 * y, 0),
        joint=Joint(f"{name}_thigh_joint", Y, thigh_range, home=0.9, torque_limit=23.7),
        mass=1.152,
        centre_of_mass=(-0.00374, -0.0223 * y, -0.0327),
        inertia=(0.00594973, 0.00584149, 0.000878787),
        inertia_quat=_mirrored((0.829533, 0.0847635, -0.0200632, 0.551623), 1, y),
        shapes=(
            Shape(CYLINDER, (0.048,), SILVER, fromto=(0, -0.025, 0, 0, 0.025, 0)),
            Shape(CAPSULE, (0.021,), SILVER, fromto=(0, 0, 0, 0, 0, -_SEGMENT)),
        ),
    )
    calf = Link(
        name=f"{name}_calf",
        parent=thigh.name,
        pos=(0, 0, -_SEGMENT),
        joint=Joint(f"{name}_calf_joint", Y, (-2.7227, -0.83776), home=-1.8, torque_limit=45.43),
        mass=0.241352,
        centre_of_mass=(0.00629595, -0.000622121 * y, -0.141417),
        inertia=(0.0014901, 0.00146356, 5.31397e-05),
        inertia_quat=_mirrored((0.710672, 0.00154099, -0.00450087, 0.703508), 1, y),
        shapes=(
            Shape(SPHERE, (0.023,), SILVER, name=f"{name}_knee"),
            Shape(CAPSULE, (0.012,), CHARCOAL, fromto=(0, 0, 0, 0, 0, -_SEGMENT)),
            Shape(SPHERE, (0.022,), CHARCOAL, pos=(-0.002, 0, -_SEGMENT), name=name),
        ),
    )
    return hip, thigh, calf


GO2 = Robot(
    name="go2",
    links=(_BASE, *(link for name, signs in _LEGS.items() for link in _leg(name, *signs))),
    feet=tuple(_LEGS),
    fall_shapes=("trunk",),
    gait_offsets=(0, 0.5, 0.5, 0),  # a trot: diagonal feet move together
    height=0.287,
    stiffness=50.0,
    servo_damping=0.5,
    damping=2.0,
    armature=0.01,
)
