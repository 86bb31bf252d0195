"""The Franka Emika Panda. Frames, inertias and limits are MuJoCo Menagerie's figures."""

from jaxenv.physics.build import CAPSULE, CHARCOAL, CYLINDER, WHITE
from jaxenv.robots.arm import Arm, fingers, serial_links, servo
from jaxenv.robots.description import Inertia, Link, Shape

_TIPPED, _BACK = (1, 1, 0, 0), (1, -1, 0, 0)
_WIDE = (-2.8973, 2.8973)

# fmt: off
_INERTIAS = (
    Inertia(0.629769, (-0.041018, -0.00014, 0.049974), (0.00430465, 0.00387984, 0.00313051),
            (0.00630474, 0.751245, 0.00741775, 0.659952)),
    Inertia(4.970684, (0.003875, 0.002081, -0.04762), (0.707137, 0.703435, 0.00852456),
            (0.711549, 0.00634354, -0.0131122, 0.702485)),
    Inertia(0.646926, (-0.003141, -0.02872, 0.003495), (0.0310326, 0.0283001, 0.00273425),
            (-0.168175, 0.828366, -0.122878, 0.520027)),
    Inertia(3.228604, (0.027518, 0.039252, -0.066502), (0.0415014, 0.0414793, 0.00124635),
            (0.662769, -0.00678333, 0.252053, 0.705096)),
    Inertia(3.587895, (-0.05317, 0.104419, 0.027454), (0.0349596, 0.0281483, 0.0106201),
            (0.65058, 0.529822, -0.0962034, 0.535518)),
    Inertia(1.225946, (-0.011953, 0.041065, -0.038437), (0.0367625, 0.0288531, 0.00803437),
            (0.987313, -0.0121953, 0.0719187, -0.141037)),
    Inertia(1.666555, (0.060149, -0.014117, -0.010517), (0.00584276, 0.00431037, 0.00159787),
            (0.101075, 0.59332, 0.0287227, 0.798079)),
    Inertia(0.735522, (0.010517, -0.004252, 0.061597), (0.0127345, 0.0101055, 0.00451803),
            (0.992939, -0.0762041, 0.0733595, -0.0537067)),
)
# A link's place and turn in its parent, and its joint's range, servo and home.
_JOINTS = (
    ((0, 0, 0.333),       (1, 0, 0, 0), _WIDE,              servo(87, 1000), 0),
    ((0, 0, 0),           _BACK,        (-1.7628, 1.7628),  servo(87, 1000), -0.1),
    ((0, -0.316, 0),      _TIPPED,      _WIDE,              servo(87, 750),  0),
    ((0.0825, 0, 0),      _TIPPED,      (-3.0718, -0.0698), servo(87, 750),  -2.4),
    ((-0.0825, 0.384, 0), _BACK,        _WIDE,              servo(12, 150),  0),
    ((0, 0, 0),           _TIPPED,      (-0.0175, 3.7525),  servo(12, 150),  2.3),
    ((0.088, 0, 0),       _TIPPED,      _WIDE,              servo(12, 100),  0.7854),
)
# fmt: on


def _limb(radius: float, *ends: float, name: str = "") -> Shape:
    return Shape(CAPSULE, (radius,), WHITE, ends, name)


def _housing(radius: float, half_length: float) -> tuple[Shape, Shape]:
    band = Shape(CYLINDER, (radius + 0.001, 0.004), CHARCOAL)
    return Shape(CYLINDER, (radius, half_length), WHITE), band


_SHAPES = (
    (Shape(CYLINDER, (0.08, 0.07), WHITE, (-0.015, 0, 0.07)),),
    (_limb(0.058, 0, 0, -0.18, 0, 0, -0.04),),
    (*_housing(0.06, 0.105), _limb(0.056, 0, -0.04, 0, 0, -0.2, 0)),
    (_limb(0.054, 0, 0, -0.11, 0.0825, 0, 0),),
    (*_housing(0.056, 0.09), _limb(0.054, 0, 0, 0, -0.0825, 0.11, 0)),
    (_limb(0.048, 0, 0, -0.27, 0, 0, -0.02, name="forearm"),),
    (*_housing(0.05, 0.06), _limb(0.044, 0, 0, 0, 0.088, 0, 0)),
    (
        _limb(0.045, 0, 0, -0.02, 0, 0, 0.06, name="wrist"),
        Shape(CYLINDER, (0.042, 0.012), CHARCOAL, (0, 0, 0.095)),
    ),
)
_HAND = Link(
    "hand",
    Inertia(0.73, (-0.01, 0, 0.03), (0.001, 0.0025, 0.0017)),
    (_limb(0.032, 0, -0.07, 0.03, 0, 0.07, 0.03, name="palm"),),
    parent="link7",
    pos=(0, 0, 0.107),
    quat=(0.9238795, 0, 0, -0.3826834),
)
_NAMES = [f"link{x}" for x in range(8)]

PANDA = Arm(
    "panda",
    (
        *serial_links(_NAMES, "joint", _INERTIAS, _SHAPES, _JOINTS),
        _HAND,
        *fingers(0.0584, 0.04, Inertia(0.015, (0, 0, 0), (2.375e-6, 2.375e-6, 7.5e-7))),
    ),
    tool=0.1034,
    level=(0, -0.9, 0, -2.75, 0, 3.42, -0.7854),
)
