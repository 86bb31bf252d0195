"""The Unitree G1 with 29 joints. Frames, inertias and limits are MuJoCo Menagerie's figures."""

import math
from dataclasses import replace
from typing import NamedTuple

from jaxenv.physics.build import BOX, CAPSULE, CHARCOAL, CYLINDER, SILVER, SPHERE, X, Y, Z
from jaxenv.robots.description import (
    Inertia,
    Joint,
    Link,
    Motor,
    Robot,
    Shape,
    Vector,
    reflected,
    reflected_frame,
)

_KNEE_FLEXION = 0.6
_ARM_SWING = 1.0  # rad/m; the left arm goes back as the left foot goes forward
_VISOR = (0.2, 0.6, 0.95, 1)
_SOLE = {"inner_heel": (-0.05, -0.025), "outer_heel": (-0.05, 0.025)}
_SOLE |= {"inner_toe": (0.12, -0.03), "outer_toe": (0.12, 0.03)}


def _motor(torque_limit: float, armature: float) -> Motor:
    """On the rotor alone, the servo is a 10 Hz spring with twice the critical damping."""
    rate = 2 * math.pi * 10
    return Motor(torque_limit, armature * rate**2, 4 * armature * rate, armature)


_HIP, _KNEE = _motor(88, 0.0101775), _motor(139, 0.0251019)
_ANKLE, _ARM, _WRIST = _motor(50, 0.00721945), _motor(25, 0.00360972), _motor(5, 0.00425)


class _Hinge(NamedTuple):
    pos: Vector
    axis: Vector
    range: tuple[float, float]
    motor: Motor
    home: float
    mobility: float


# The tables are of the left side.
# fmt: off
_LEG = {
    "hip_pitch": _Hinge((0, 0.064452, -0.1027), Y, (-2.5307, 2.8798), _HIP, -0.312, 1.2),
    "hip_roll": _Hinge((0, 0.052, -0.030465), X, (-0.5236, 2.9671), _KNEE, 0, 0.5),
    "hip_yaw": _Hinge((0.025001, 0, -0.12412), Z, (-2.7576, 2.7576), _HIP, 0, 0.5),
    "knee": _Hinge((-0.078273, 0.0021489, -0.17734), Y, (-0.087267, 2.8798), _KNEE, 0.669, 1),
    "ankle_pitch": _Hinge((0, -9.4445e-05, -0.30001), Y, (-0.87267, 0.5236), _ANKLE, -0.363, 1),
    "ankle_roll": _Hinge((0, 0, -0.017558), X, (-0.2618, 0.2618), _ANKLE, 0, 0.5),
}
_WAIST = {
    "waist_yaw": _Hinge((0, 0, 0), Z, (-2.618, 2.618), _HIP, 0, 0.4),
    "waist_roll": _Hinge((-0.0039635, 0, 0.044), X, (-0.52, 0.52), _ANKLE, 0, 0.4),
    "waist_pitch": _Hinge((0, 0, 0), Y, (-0.52, 0.52), _ANKLE, 0, 0.4),
}
_ARM_CHAIN = {
    "shoulder_pitch": _Hinge((0.0039563, 0.10022, 0.24778), Y, (-3.0892, 2.6704), _ARM, 0.2, 0.5),
    "shoulder_roll": _Hinge((0, 0.038, -0.013831), X, (-1.5882, 2.2515), _ARM, 0.25, 0.4),
    "shoulder_yaw": _Hinge((0, 0.00624, -0.1032), Z, (-2.618, 2.618), _ARM, 0, 0.3),
    "elbow": _Hinge((0.015783, 0, -0.080518), Y, (-1.0472, 2.0944), _ARM, 0.9, 0.4),
    "wrist_roll": _Hinge((0.1, 0.00188791, -0.01), X, (-1.97222, 1.97222), _ARM, 0, 0.2),
    "wrist_pitch": _Hinge((0.038, 0, 0), Y, (-1.61443, 1.61443), _WRIST, 0, 0.2),
    "wrist_yaw": _Hinge((0.046, 0, 0), Z, (-1.61443, 1.61443), _WRIST, 0, 0.2),
}
_TURNED = {
    "hip_roll": (0.996179, 0, -0.0873386, 0),
    "knee": (0.996179, 0, 0.0873386, 0),
    "shoulder_pitch": (0.990264, 0.139201, 1.38722e-05, -9.86868e-05),
    "shoulder_roll": (0.990268, -0.139172, 0, 0),
}
_INERTIAS = {
    "pelvis": Inertia(
        3.813, (0, 0, -0.07605), (0.010549, 0.0093089, 0.0079184),
        (1, 0, -0.000399148, 0)),
    "hip_pitch": Inertia(
        1.35, (0.002741, 0.047791, -0.02606), (0.00181517, 0.00153422, 0.00116212),
        (0.954862, 0.293964, 0.0302556, 0.030122)),
    "hip_roll": Inertia(
        1.52, (0.029812, -0.001045, -0.087934), (0.00254986, 0.00241169, 0.00148755),
        (0.977808, -1.97119e-05, 0.205576, -0.0403793)),
    "hip_yaw": Inertia(
        1.702, (-0.057709, -0.010981, -0.15078), (0.00776166, 0.00717575, 0.00160139),
        (0.600598, 0.15832, 0.223482, 0.751181)),
    "knee": Inertia(
        1.932, (0.005457, 0.003964, -0.12074), (0.0113804, 0.0112778, 0.00146458),
        (0.923418, -0.0327699, 0.0158246, 0.382067)),
    "ankle_pitch": Inertia(
        0.074, (-0.007269, 0, 0.011137), (1.89e-05, 1.40805e-05, 6.9195e-06),
        (0.603053, 0.369225, 0.369225, 0.603053)),
    "ankle_roll": Inertia(
        0.608, (0.026505, 0, -0.016425), (0.00167218, 0.0016161, 0.000217621),
        (-0.000481092, 0.728482, -0.000618967, 0.685065)),
    "waist_yaw": Inertia(
        0.214, (0.003494, 0.000233, 0.018034), (0.000163531, 0.000107714, 0.000102205),
        (0.289697, 0.591001, -0.337795, 0.672821)),
    "waist_roll": Inertia(
        0.086, (0, 2.3e-05, 0), (8.245e-06, 7.079e-06, 6.339e-06),
        (0.5, 0.5, -0.5, 0.5)),
    "waist_pitch": Inertia(
        7.818, (0.00203158, 0.000339683, 0.184568), (0.121847, 0.109825, 0.0273735),
        (0.999803, -6.03319e-05, 0.0198256, 0.00131986)),
    "shoulder_pitch": Inertia(
        0.718, (0, 0.035892, -0.011628), (0.000465864, 0.000432842, 0.000406394),
        (0.654152, 0.0130458, -0.326267, 0.68225)),
    "shoulder_roll": Inertia(
        0.643, (-0.000227, 0.00727, -0.063243), (0.000691311, 0.000618011, 0.000388977),
        (0.701256, -0.0196223, -0.00710317, 0.712604)),
    "shoulder_yaw": Inertia(
        0.734, (0.010773, -0.002949, -0.072009), (0.00106187, 0.00103217, 0.000400661),
        (0.716879, -0.0964829, -0.0679942, 0.687134)),
    "elbow": Inertia(
        0.6, (0.064956, 0.004454, -0.010062), (0.000443035, 0.000421612, 0.000259353),
        (0.541765, 0.636132, 0.388821, 0.388129)),
    "wrist_roll": Inertia(
        0.085445, (0.0171394, 0.000537591, 4.8864e-07), (5.48211e-05, 4.96646e-05, 3.57798e-05),
        (0.575338, 0.411667, -0.574906, 0.411094)),
    "wrist_pitch": Inertia(
        0.48405, (0.0229999, -0.00111685, -0.00111658), (0.000430353, 0.000429873, 0.000164648),
        (0.249998, 0.661363, 0.293036, 0.643608)),
    "wrist_yaw": Inertia(
        0.254576, (0.0708244, 0.000191745, 0.00161742), (0.000646113, 0.000559993, 0.000147566),
        (0.510571, 0.526295, 0.468078, 0.493188)),
}
_SHAPES = {
    "pelvis": (Shape(SPHERE, (0.075,), CHARCOAL, (0, 0, -0.075), "pelvis"),),
    "hip_pitch": (Shape(CYLINDER, (0.05,), CHARCOAL, (0, 0, -0.01, 0, 0.075, -0.01)),),
    "hip_roll": (Shape(CAPSULE, (0.055,), SILVER, (0.02, 0, -0.02, 0.02, 0, -0.09)),),
    "hip_yaw": (Shape(CAPSULE, (0.052,), SILVER, (0, 0, -0.02, -0.065, 0, -0.16)),),
    "knee": (
        Shape(CYLINDER, (0.04,), CHARCOAL, (0, -0.052, 0, 0, 0.052, 0)),
        Shape(CAPSULE, (0.043,), SILVER, (0.008, 0, 0, 0.008, 0, -0.26), "shin"),
    ),
    "ankle_roll": (
        Shape(BOX, (0.095, 0.034, 0.016), CHARCOAL, (0.035, 0, -0.017)),
        # Larger than the real sole's pads, to bear on rough ground, but reaching as low.
        *(Shape(SPHERE, (0.018,), CHARCOAL, (*at, -0.017), name) for name, at in _SOLE.items()),
    ),
    "waist_roll": (Shape(CYLINDER, (0.055, 0.04), CHARCOAL),),
    "waist_pitch": (
        Shape(CAPSULE, (0.075,), SILVER, (0.005, 0.03, 0.11, 0.005, 0.045, 0.225)),
        Shape(CAPSULE, (0.075,), SILVER, (0.005, -0.03, 0.11, 0.005, -0.045, 0.225)),
        Shape(BOX, (0.073, 0.04, 0.08), SILVER, (0.005, 0, 0.18)),
        Shape(CYLINDER, (0.03, 0.04), CHARCOAL, (0, 0, 0.32)),
        Shape(SPHERE, (0.07,), CHARCOAL, (0.005, 0, 0.41), "head"),
        Shape(SPHERE, (0.045,), _VISOR, (0.036, 0, 0.405)),
    ),
    "shoulder_roll": (Shape(CAPSULE, (0.042,), SILVER, (0, 0, 0, 0, 0.005, -0.05)),),
    "shoulder_yaw": (Shape(CAPSULE, (0.034,), SILVER, (0, 0, 0.03, 0.012, 0, -0.08)),),
    "elbow": (Shape(CAPSULE, (0.031,), SILVER, (0, 0, -0.01, 0.17, 0, -0.01)),),
    "wrist_yaw": (Shape(CAPSULE, (0.028,), CHARCOAL, (0.04, 0, 0, 0.13, -0.012, 0)),),
}
# fmt: on


def _chain(hinges: dict[str, _Hinge], parent: str, side: str = "") -> list[Link]:
    y = -1 if side == "right_" else 1
    links: list[Link] = []
    for part, hinge in hinges.items():
        sign = 1 if hinge.axis == Y else y  # in a mirror, rolls and yaws turn the other way
        low, high = sorted(sign * limit for limit in hinge.range)
        shapes = [
            replace(x, place=reflected(x.place, y=y), name=x.name and side + x.name)
            for x in _SHAPES.get(part, ())
        ]
        flexion = _KNEE_FLEXION if part == "knee" else 0
        joint = Joint(f"{side}{part}_joint", hinge.axis, (low, high), hinge.motor, flexion=flexion)
        joint = replace(joint, swing=y * _ARM_SWING if part == "shoulder_pitch" else 0)
        links.append(
            Link(
                "torso_link" if part == "waist_pitch" else f"{side}{part}_link",
                _INERTIAS[part].reflected(y=y),
                tuple(shapes),
                parent=links[-1].name if links else parent,
                pos=reflected(hinge.pos, y=y),
                quat=reflected_frame(_TURNED.get(part, (1, 0, 0, 0)), y=y),
                joint=replace(joint, home=sign * hinge.home, mobility=hinge.mobility),
            )
        )
    return links


_SIDES = ("left_", "right_")

G1 = Robot(
    name="g1",
    links=(
        Link("pelvis", _INERTIAS["pelvis"], _SHAPES["pelvis"]),
        *(link for side in _SIDES for link in _chain(_LEG, "pelvis", side)),
        *_chain(_WAIST, "pelvis"),
        *(link for side in _SIDES for link in _chain(_ARM_CHAIN, "torso_link", side)),
    ),
    feet=tuple(tuple(side + sphere for sphere in _SOLE) for side in _SIDES),
    gait_offsets=(0, 0.5),
    fall_shapes=("pelvis", "head"),
    height=0.755,
    top=0.53,
    self_collisions=(("left_shin", "right_shin"),),
)
