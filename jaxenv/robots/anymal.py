"""The ANYbotics ANYmal C. Frames, inertias and limits are the figures of MuJoCo Menagerie's."""

from jaxenv.physics.build import BOX, CAPSULE, CHARCOAL, CYLINDER, SILVER, SPHERE
from jaxenv.robots.description import Inertia, Joint, Link, Motor, Robot, Shape, reflected_frame

_LEGS = {"LF": (1, 1), "RF": (1, -1), "LH": (-1, 1), "RH": (-1, -1)}  # signs of x and y
_RED = (0.78, 0.12, 0.1, 1)
_MOTOR = Motor(torque_limit=80.0, stiffness=200.0, servo_damping=5.0, armature=0.05, damping=1.0)
_ENDLESS = (-9.42478, 9.42478)

# fmt: off
_BASE = Link(
    "base",
    Inertia(19.2035, (0.0025, 0, 0.0502071), (0.639559, 0.624031, 0.217374), (0.5, 0.5, 0.5, 0.5)),
    (
        Shape(CAPSULE, (0.09,), CHARCOAL, (-0.42, 0, 0, 0.42, 0, 0), name="trunk"),
        Shape(BOX, (0.29, 0.15, 0.085), _RED, (0, 0, 0.012)),
        Shape(BOX, (0.045, 0.13, 0.085), _RED, (0.475, 0, 0.008)),
        Shape(BOX, (0.045, 0.13, 0.085), _RED, (-0.475, 0, 0.008)),
        Shape(BOX, (0.004, 0.09, 0.05), CHARCOAL, (0.521, 0, 0.008)),
        Shape(CYLINDER, (0.06, 0.05), CHARCOAL, (-0.364, 0, 0.135)),
    ),
)
_HIP = Inertia(2.781, (0.0566606, -0.015294, -0.00829784), (0.00585729, 0.00491868, 0.00329081),
               (-0.127978, 0.709783, -0.135278, 0.679359))
_THIGH = Inertia(3.071, (0.0308147, 4.64995e-05, -0.245696), (0.03025, 0.0298943, 0.00418465),
                 (0.993166, -0.00515309, -0.0806592, 0.0841972))
_SHANK = Inertia(0.58842, (0.005462, -0.0612528, -0.0806598), (0.0101637, 0.00923838, 0.00111927),
                 (0.992934, -0.115904, -0.00105487, -0.0254421))
# fmt: on


def _leg(name: str, x: int, y: int) -> tuple[Link, ...]:
    """A hind leg is the opposite front leg, turned half round; so two are mirror images."""
    hand = x * y
    cos, sin = 0.258819, 0.965926 * hand
    ankle, foot = (0.01305, -0.08795 * hand, 0), (0.01305, -0.08795 * hand, -0.31547)
    hip = Link(
        f"{name}_HIP",
        _HIP.reflected(y=hand),
        (Shape(CYLINDER, (0.05,), SILVER, (0.06, 0.049 * hand, 0.028, 0.06, -0.07 * hand, -0.04)),),
        parent=_BASE.name,
        pos=(0.2999 * x, 0.104 * y, 0),
        quat=(cos, sin, 0, 0) if x > 0 else (0, 0, sin, cos),
        joint=Joint(f"{name}_HAA", (x, 0, 0), (-0.72, 0.49) if y > 0 else (-0.49, 0.72), _MOTOR),
    )
    thigh = Link(
        f"{name}_THIGH",
        _THIGH,
        (
            Shape(CYLINDER, (0.065,), CHARCOAL, (0, 0, 0, 0.08, 0, 0)),
            Shape(BOX, (0.028, 0.0375, 0.14), CHARCOAL, (0.03, 0, -0.14)),
            Shape(CYLINDER, (0.05,), SILVER, (-0.04, 0, -0.285, 0.1, 0, -0.285)),
        ),
        parent=hip.name,
        pos=(0.0599, -0.0725816 * hand, -0.041905),
        quat=reflected_frame((0.183013, -0.683013, 0.683013, 0.183013), y=hand),
        joint=Joint(f"{name}_HFE", (y, 0, 0), _ENDLESS, _MOTOR, home=0.4 * x),
    )
    shank = Link(
        f"{name}_SHANK",
        _SHANK.reflected(y=hand),
        (
            Shape(SPHERE, (0.05,), CHARCOAL, (0.005, 0, 0), name=f"{name}_knee"),
            Shape(CAPSULE, (0.028,), CHARCOAL, (0.02, 0, 0, *ankle)),
            Shape(CAPSULE, (0.0175,), CHARCOAL, (*ankle, *foot)),
            Shape(SPHERE, (0.03,), CHARCOAL, foot, name),
        ),
        parent=thigh.name,
        pos=(0.1003, 0, -0.285),
        joint=Joint(f"{name}_KFE", (y, 0, 0), _ENDLESS, _MOTOR, home=-0.8 * x, flexion=-0.6 * x),
    )
    return hip, thigh, shank


ANYMAL_C = Robot(
    name="anymal",
    links=(_BASE, *(link for name, signs in _LEGS.items() for link in _leg(name, *signs))),
    feet=tuple((name,) for name in _LEGS),
    gait_offsets=(0, 0.5, 0.5, 0),
    fall_shapes=("trunk",),
    height=0.549,
    top=0.18,
)
