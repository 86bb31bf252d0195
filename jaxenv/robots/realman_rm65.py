"""The RealMan RM65-B. Frames, inertias and limits are its maker's figures; the gripper is ours."""

from jaxenv.physics.build import CAPSULE, CHARCOAL, CYLINDER, SILVER, TEAL
from jaxenv.robots.arm import Arm, fingers, serial_links, servo
from jaxenv.robots.description import Inertia, Link, Shape

# fmt: off
_INERTIAS = (
    Inertia(1.862, (-0.00049987, -5.2709e-05, 0.060019), (0.00172544, 0.00170461, 0.000899831),
            (0.996756, 0.0010166, -0.0229987, -0.0771247)),
    Inertia(1.51, (0.000941, 0.007803, -0.10744), (0.00266445, 0.00233888, 0.00165429),
            (0.997511, -0.0583785, 0.00606545, -0.0390687)),
    Inertia(1.653, (0.183722, 0.000103, -0.001665), (0.0147139, 0.0144956, 0.00145099),
            (0.457963, 0.540039, 0.527633, 0.469288)),
    Inertia(0.726, (2.9e-05, -0.090105, 0.004039), (0.00137906, 0.00135087, 0.000312565),
            (0.440332, 0.546035, -0.554361, 0.447925)),
    Inertia(0.671, (7e-06, -0.009486, -0.008041), (0.000690229, 0.000554914, 0.000423747),
            (0.997996, 0.0631732, 0.00130193, -0.00341786)),
    Inertia(0.647, (3.2e-05, -0.083769, 0.002326), (0.000843948, 0.000834034, 0.000259551),
            (0.438163, 0.534712, -0.558183, 0.458834)),
    Inertia(0.104, (-0.000569, 0.00029, -0.010569), (5.52e-05, 3.604e-05, 3.043e-05),
            (0.000385102, 0.707421, 5.61484e-05, 0.706793)),
)
# A link's place and turn in its parent, and its joint's range, servo and home.
_JOINTS = (
    ((0, 0, 0.2405), (1, 0, 0, 0),  (-3.106, 3.106),   servo(60, 600), 0),
    ((0, 0, 0),      (1, 1, -1, 1), (-2.2689, 2.2689), servo(60, 600), -0.25),
    ((0.256, 0, 0),  (1, 0, 0, 1),  (-2.356, 2.356),   servo(30, 300), -1.35),
    ((0, -0.21, 0),  (1, 1, 0, 0),  (-3.106, 3.106),   servo(10, 100), 0),
    ((0, 0, 0),      (1, -1, 0, 0), (-2.234, 2.234),   servo(10, 100), -1.54),
    ((0, -0.144, 0), (1, 1, 0, 0),  (-6.28, 6.28),     servo(10, 100), 0),
)
# fmt: on


def _limb(radius: float, *ends: float, name: str = "") -> Shape:
    return Shape(CAPSULE, (radius,), SILVER, ends, name)


def _housing(radius: float, half_length: float) -> tuple[Shape, Shape]:
    caps = Shape(CYLINDER, (0.75 * radius, half_length + 0.003), TEAL)
    return Shape(CYLINDER, (radius, half_length), SILVER), caps


_SHAPES = (
    (Shape(CYLINDER, (0.054, 0.05), CHARCOAL, (0, 0, 0.05)),),
    (_limb(0.048, 0, 0, -0.13, 0, 0, -0.03),),
    (*_housing(0.05, 0.058), _limb(0.042, 0.03, 0, 0, 0.23, 0, 0)),
    (*_housing(0.044, 0.05), _limb(0.036, 0, -0.02, 0, 0, -0.21, 0, name="forearm")),
    (),
    (*_housing(0.038, 0.043), _limb(0.035, 0, -0.02, 0, 0, -0.11, 0, name="wrist")),
    (Shape(CYLINDER, (0.032, 0.012), CHARCOAL, (0, 0, -0.006)),),
)
_HAND = Link(
    "hand",
    Inertia(0.5, (0, 0, 0.03), (0.0007, 0.0003, 0.0006)),
    (_limb(0.03, 0, -0.035, 0.03, 0, 0.035, 0.03, name="palm"),),
    parent="link_6",
)
_NAMES = ["base_link", *(f"link_{x}" for x in range(1, 7))]

RM65 = Arm(
    "rm65",
    (
        *serial_links(_NAMES, "joint_", _INERTIAS, _SHAPES, _JOINTS),
        _HAND,
        *fingers(0.058, 0.045, Inertia(0.04, (0, 0.006, 0.028), (1e-5, 1e-5, 2e-6))),
    ),
    tool=0.1,
    level=(0, -0.05, -2.0, 0, 0.48, 1.5708),
)
