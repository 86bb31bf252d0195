"""The right Shadow Hand. Frames, inertias, limits and gains are MuJoCo Menagerie's figures."""

import itertools
from typing import NamedTuple

from jaxenv.physics.build import BOX, CAPSULE, CHARCOAL, CYLINDER, SILVER, X, Y
from jaxenv.robots.description import Inertia, Joint, Link, Mechanism, Motor, Shape, Vector

FINGERTIPS = tuple(f"rh_{digit}distal" for digit in ("ff", "mf", "rf", "lf", "th"))
"""The names of the last links, and of their shapes."""

_TURNED, _SIDEWAYS = (1, 0, 0, 1), (0, -1, 0)
_SPREAD, _CURL, _BEND = (-0.349066, 0.349066), (-0.261799, 1.5708), (0, 1.5708)
_GREY = (0.3, 0.31, 0.34, 1)


class _Bone(NamedTuple):
    """A link whose mass lies along its z axis, as does its capsule unless `length` is zero."""

    name: str
    joint: Joint
    inertia: Inertia
    pos: Vector = (0, 0, 0)
    quat: Vector = (1, 0, 0, 0)
    length: float = 0.0
    radius: float = 0.009


def _joint(
    name: str,
    axis: Vector,
    limits: tuple[float, float],
    *,
    stiffness: float = 1.0,
    torque_limit: float = 1.0,
    damping: float = 0.15,
    home: float = 0.0,
    follows: str = "",
) -> Joint:
    # Slower and heavier than Menagerie's joints, whose fingers would cross within a physics step.
    motor = Motor(torque_limit, stiffness, 0.0, armature=0.002, damping=damping)
    return Joint(f"rh_{name}", axis, limits, motor, home, follows=follows)


def _along(mass: float, z: float, moments: Vector, quat: Vector = (1, 0, 0, 0)) -> Inertia:
    return Inertia(mass, (0, 0, z), moments, quat)


def _chain(parent: str, *bones: _Bone) -> list[Link]:
    links = []
    for bone in bones:
        name, ends = f"rh_{bone.name}", (0, 0, 0, 0, 0, bone.length)
        shape = Shape(CAPSULE, (bone.radius,), SILVER if name in FINGERTIPS else _GREY, ends, name)
        shapes = (shape,) if bone.length else ()
        links.append(Link(name, bone.inertia, shapes, parent, bone.pos, bone.quat, bone.joint))
        parent = name
    return links


# fmt: off
def _finger(digit: str, pos: Vector, spread_axis: Vector, parent: str = "rh_palm") -> list[Link]:
    prefix = f"{digit.upper()}J"
    return _chain(
        parent,
        _Bone(f"{digit}knuckle", _joint(f"{prefix}4", spread_axis, _SPREAD),
              _along(0.008, 0, (3.2e-07, 2.6e-07, 2.6e-07), (1, 1, -1, 1)), pos),
        _Bone(f"{digit}proximal", _joint(f"{prefix}3", X, _CURL, home=0.3),
              _along(0.03, 0.0225, (1e-05, 9.8e-06, 1.8e-06), _TURNED), length=0.045),
        _Bone(f"{digit}middle", _joint(f"{prefix}2", X, _BEND, stiffness=2.0, home=0.4),
              _along(0.017, 0.0125, (2.7e-06, 2.6e-06, 8.7e-07), _TURNED), (0, 0, 0.045),
              length=0.025),
        _Bone(f"{digit}distal", _joint(f"{prefix}1", X, _BEND, follows=f"rh_{prefix}2"),
              _along(0.013, 0.0130769, (1.28092e-06, 1.12092e-06, 5.3e-07), _TURNED), (0, 0, 0.025),
              length=0.024, radius=0.008),
    )


_THUMB = _chain(
    "rh_palm",
    _Bone("thbase", _joint("THJ5", (0, 0, -1), (-1.0472, 1.0472), stiffness=0.4, torque_limit=3),
          _along(0.01, 0, (1.6e-07,) * 3), (0.034, -0.00858, 0.029), (0.92388, 0, 0.382683, 0)),
    _Bone("thproximal", _joint("THJ4", X, (0, 1.22173), torque_limit=2, home=0.5),
          _along(0.04, 0.019, (1.36e-05, 1.36e-05, 3.13e-06)), length=0.038, radius=0.011),
    _Bone("thhub", _joint("THJ3", X, (-0.20944, 0.20944), stiffness=0.5),
          _along(0.005, 0, (1e-06, 1e-06, 3e-07)), (0, 0, 0.038)),
    _Bone("thmiddle", _joint("THJ2", _SIDEWAYS, (-0.698132, 0.698132), stiffness=1.5),
          _along(0.02, 0.016, (5.1e-06, 5.1e-06, 1.21e-06)), length=0.032, radius=0.01),
    _Bone("thdistal", _joint("THJ1", X, _CURL, home=0.3),
          _along(0.017, 0.0145588, (2.37794e-06, 2.27794e-06, 1e-06), _TURNED), (0, 0, 0.032),
          (1, 0, 0, -1), length=0.026),
)
_ARM = (
    Link("rh_forearm", _along(3, 0.09, (0.0138, 0.0138, 0.00744)),
         (Shape(CYLINDER, (0.062, 0.075), CHARCOAL, (0, 0, 0.075)),
          Shape(CAPSULE, (0.04,), CHARCOAL, (0.004, 0, 0.14, 0.008, 0, 0.17), "rh_forearm")),
         quat=(0, 1, 0, 1)),
    Link("rh_wrist", _along(0.1, 0.029, (6.4e-05, 4.38e-05, 3.5e-05), (1, 1, 1, 1)),
         (Shape(CAPSULE, (0.014,), SILVER, (-0.02, 0, 0.01, 0.022, 0, 0.01), "rh_wrist"),),
         "rh_forearm", (0.01, 0, 0.21301), _TURNED,
         _joint("WRJ2", Y, (-0.523599, 0.174533), stiffness=10, torque_limit=10, damping=0.5)),
    Link("rh_palm", _along(0.3, 0.035, (0.0005287, 0.0003581, 0.000191), _TURNED),
         (Shape(BOX, (0.031, 0.012, 0.05), _GREY, (0.011, 0, 0.039), "rh_palm"),),
         "rh_wrist", (0, 0, 0.034),
         joint=_joint("WRJ1", X, (-0.698132, 0.488692), stiffness=8, torque_limit=5, damping=0.5)),
)
_METACARPAL = Link(
    "rh_lfmetacarpal", _along(0.03, 0.04, (1.638e-05, 1.45e-05, 4.272e-06), _TURNED),
    (Shape(CAPSULE, (0.012,), _GREY, (0.001, 0, -0.02, 0.001, 0, 0.052), "rh_lfmetacarpal"),),
    "rh_palm", (-0.033, 0, 0.02071), joint=_joint("LFJ5", (0.573576, 0, 0.819152), (0, 0.785398)),
)
# fmt: on

SHADOW_HAND = Mechanism(
    "shadow",
    (
        *_ARM,
        *_finger("ff", (0.033, 0, 0.095), _SIDEWAYS),
        *_finger("mf", (0.011, 0, 0.099), _SIDEWAYS),
        *_finger("rf", (-0.011, 0, 0.095), Y),
        _METACARPAL,
        *_finger("lf", (0, 0, 0.06579), Y, _METACARPAL.name),
        *_THUMB,
    ),
    self_collisions=(
        *(
            (f"rh_{first}{bone}", f"rh_{second}{bone}")
            for first, second in itertools.pairwise(("ff", "mf", "rf", "lf"))
            for bone in ("middle", "distal")
        ),
        *((tip, FINGERTIPS[-1]) for tip in FINGERTIPS[:-1]),
    ),
)
