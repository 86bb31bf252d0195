"""The Unitree Go1 and Go2. Frames, inertias and limits are the figures of MuJoCo Menagerie's."""

from collections.abc import Callable

from jaxenv.physics.build import BOX, CAPSULE, CHARCOAL, CYLINDER, SILVER, SPHERE, X, Y
from jaxenv.robots.description import Inertia, Joint, Link, Motor, Robot, Shape, Vector

_SIGNS = {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}  # of x and y
_SEGMENT = 0.213
_DOWN = (0, 0, 0, 0, 0, -_SEGMENT)
_SLATE = (0.42, 0.45, 0.5, 1)

_Leg = tuple[Link, Link, Link]


def _leg(
    name: str,
    base: str,
    *,
    hip_pos: Vector,
    thigh_offset: float,
    inertias: tuple[Inertia, ...],
    ranges: tuple[tuple[float, float], ...],
    motors: tuple[Motor, ...],
    foot: Shape,
    rgba: Vector,
) -> _Leg:
    """A leg, from the figures of the front left one. The calf's inertia is taken as it is."""
    x, y = _SIGNS[name]
    hip, thigh, calf = (f"{name}_{part}" for part in ("hip", "thigh", "calf"))
    housing = (0, 0.015 * y, 0, 0, (thigh_offset - 0.025) * y, 0)
    return (
        Link(
            hip,
            inertias[0].reflected(x, y),
            (Shape(CYLINDER, (0.046,), CHARCOAL, housing),),
            parent=base,
            pos=(hip_pos[0] * x, hip_pos[1] * y, 0),
            joint=Joint(f"{hip}_joint", X, ranges[0], motors[0]),
        ),
        Link(
            thigh,
            inertias[1].reflected(y=y),
            (
                Shape(CYLINDER, (0.048,), rgba, (0, -0.025, 0, 0, 0.025, 0)),
                Shape(CAPSULE, (0.021,), rgba, _DOWN),
            ),
            parent=hip,
            pos=(0, thigh_offset * y, 0),
            joint=Joint(f"{thigh}_joint", Y, ranges[1], motors[1], home=0.9),
        ),
        Link(
            calf,
            inertias[2],
            (
                Shape(SPHERE, (0.023,), rgba, name=f"{name}_knee"),
                Shape(CAPSULE, (0.012,), CHARCOAL, _DOWN),
                foot,
            ),
            parent=thigh,
            pos=(0, 0, -_SEGMENT),
            joint=Joint(f"{calf}_joint", Y, ranges[2], motors[2], home=-1.8, flexion=-0.45),
        ),
    )


def _motor(torque_limit: float, damping: float = 2.0) -> Motor:
    return Motor(torque_limit, stiffness=50.0, servo_damping=0.5, armature=0.01, damping=damping)


def _quadruped(name: str, base: Link, leg: Callable[[str], _Leg], order: str) -> Robot:
    legs = order.split()
    return Robot(
        name=name,
        links=(base, *(link for name in legs for link in leg(name))),
        feet=tuple((name,) for name in legs),
        gait_offsets=(0, 0.5, 0.5, 0),  # a trot: diagonal feet move together
        fall_shapes=("trunk",),
        height=0.287,
        top=0.06,
    )


# fmt: off
_GO1_BASE = Link(
    "trunk",
    Inertia(5.204, (0.0223, 0.002, -0.0005), (0.0716565, 0.0630105, 0.0168101),
            (-0.00342088, 0.705204, 0.000106698, 0.708996)),
    (
        Shape(CAPSULE, (0.057,), _SLATE, (-0.19, 0, 0, 0.2, 0, 0), name="trunk"),
        Shape(BOX, (0.125, 0.092, 0.052), _SLATE, (0, 0, 0.006)),
        Shape(BOX, (0.022, 0.062, 0.052), _SLATE, (0.255, 0, 0)),
        Shape(BOX, (0.003, 0.05, 0.03), CHARCOAL, (0.277, 0, 0.008)),
    ),
)
_GO1_LEG = (
    Inertia(0.68, (-0.0049166, -0.00762615, -8.865e-05), (0.000734064, 0.000468438, 0.000398719),
            (0.482891, 0.495027, 0.514169, 0.507341)),
    Inertia(1.009, (-0.00304722, -0.019315, -0.0305004), (0.00478717, 0.00460903, 0.000709268),
            (0.753383, 0.0775126, -0.0272313, 0.65243)),
    Inertia(0.195862, (0.00429862, 0.000976676, -0.146197), (0.00149767, 0.00148468, 3.58427e-05),
            (0.691246, 0.00357467, 0.00511118, 0.722592)),
)
_GO2_BASE = Link(
    "base",
    Inertia(6.921, (0.021112, 0, -0.005366), (0.107027, 0.0980771, 0.0244531),
            (-0.000543471, 0.713435, -0.00173769, 0.700719)),
    (
        Shape(CAPSULE, (0.057,), SILVER, (-0.2, 0, 0, 0.27, 0, 0), name="trunk"),
        Shape(BOX, (0.14, 0.075, 0.052), SILVER, (0, 0, 0.008)),
        Shape(CAPSULE, (0.036,), CHARCOAL, (0.3, -0.012, 0.012, 0.3, 0.012, 0.012)),
        Shape(SPHERE, (0.036,), CHARCOAL, (0.285, 0, -0.058)),
    ),
)
_GO2_LEG = (
    Inertia(0.678, (-0.0054, 0.00194, -0.000105), (0.00088403, 0.000596003, 0.000479967),
            (0.497014, 0.499245, 0.505462, 0.498237)),
    Inertia(1.152, (-0.00374, -0.0223, -0.0327), (0.00594973, 0.00584149, 0.000878787),
            (0.829533, 0.0847635, -0.0200632, 0.551623)),
    Inertia(0.241352, (0.00629595, -0.000622121, -0.141417), (0.0014901, 0.00146356, 5.31397e-05),
            (0.710672, 0.00154099, -0.00450087, 0.703508)),
)
# fmt: on


def _go1_leg(name: str) -> _Leg:
    return _leg(
        name,
        _GO1_BASE.name,
        hip_pos=(0.1881, 0.04675),
        thigh_offset=0.08,
        inertias=_GO1_LEG,
        ranges=((-0.863, 0.863), (-0.686, 4.501), (-2.818, -0.888)),
        motors=(_motor(23.7, damping=1.0), _motor(23.7), _motor(35.55)),
        foot=Shape(SPHERE, (0.023,), CHARCOAL, (0, 0, -_SEGMENT), name),
        rgba=_SLATE,
    )


def _go2_leg(name: str) -> _Leg:
    x, y = _SIGNS[name]
    thigh_range = (-1.5708, 3.4907) if x > 0 else (-0.5236, 4.5379)
    return _leg(
        name,
        _GO2_BASE.name,
        hip_pos=(0.1934, 0.0465),
        thigh_offset=0.0955,
        inertias=(*_GO2_LEG[:2], _GO2_LEG[2].reflected(y=y)),
        ranges=((-1.0472, 1.0472), thigh_range, (-2.7227, -0.83776)),
        motors=(_motor(23.7), _motor(23.7), _motor(45.43)),
        foot=Shape(SPHERE, (0.022,), CHARCOAL, (-0.002, 0, -_SEGMENT), name),
        rgba=SILVER,
    )


GO1 = _quadruped("go1", _GO1_BASE, _go1_leg, order="FR FL RR RL")
GO2 = _quadruped("go2", _GO2_BASE, _go2_leg, order="FL FR RL RR")
