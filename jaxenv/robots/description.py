"""A robot as data. Units are SI, and quaternions are wxyz."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import mujoco
import numpy as np

from jaxenv.robots.source import Source

Vector = tuple[float, ...]

_UNTURNED = (1, 0, 0, 0)


def reflected(vector: Vector, x: int = 1, y: int = 1) -> Vector:
    """Points in a row, reflected front to back where `x` is -1, and left to right where `y` is."""
    return tuple(value * (x, y, 1)[axis % 3] for axis, value in enumerate(vector))


def reflected_frame(quat: Vector, x: int = 1, y: int = 1) -> Vector:
    return (quat[0], y * quat[1], x * quat[2], x * y * quat[3])


@dataclass(frozen=True)
class Shape:
    """A primitive, sized as in MJCF. `place` is its centre (3,), or its axis's two ends (6,).

    A shape with a name collides with the ground and with objects; the others are only drawn.
    """

    type: mujoco.mjtGeom
    size: Vector
    rgba: Vector
    place: Vector = (0, 0, 0)
    name: str = ""
    quat: Vector = _UNTURNED


@dataclass(frozen=True)
class Motor:
    """A position servo, and what it adds to its joint.

    Attributes:
        torque_limit: in N m; on a slide, read N for N m and m for rad.
        stiffness, servo_damping: the gains, in N m/rad and N m s/rad.
        armature, damping: the joint's passive properties, as in MJCF.
        gear: the joint's torque for an actuator force of 1.
    """

    torque_limit: float
    stiffness: float
    servo_damping: float
    armature: float
    damping: float = 0.0
    gear: float = 1.0


@dataclass(frozen=True)
class Joint:
    """A hinge, or with `slides` a slide.

    Attributes:
        home: its position when the robot stands or waits.
        mobility: how much walking moves it, beside a knee's 1. It scales the joint's actions.
        flexion: for a knee, how far it bends from home to lift its foot. Each foot has one.
        follows: an earlier joint, with which this one moves as one and shares a servo.
        pos: a point of its axis, in its link's frame.
        swing: for an arm, how far it turns in walking for each metre that the first foot is ahead.
        actuator: its servo's name, if that is not the joint's.
    """

    name: str
    axis: Vector
    range: tuple[float, float]
    motor: Motor
    home: float = 0.0
    mobility: float = 1.0
    flexion: float = 0.0
    slides: bool = False
    follows: str = ""
    pos: Vector = (0, 0, 0)
    swing: float = 0.0
    actuator: str = ""


@dataclass(frozen=True)
class Inertia:
    """A mass, with its principal `moments` about `centre` and the frame `quat` of their axes."""

    mass: float
    centre: Vector
    moments: Vector
    quat: Vector = _UNTURNED

    def reflected(self, x: int = 1, y: int = 1) -> Self:
        centre, quat = reflected(self.centre, x, y), reflected_frame(self.quat, x, y)
        return replace(self, centre=centre, quat=quat)


@dataclass(frozen=True)
class Link:
    """A rigid body, whose frame lies at `pos` and `quat` in its parent's."""

    name: str
    inertia: Inertia
    shapes: tuple[Shape, ...] = ()
    parent: str = "world"
    pos: Vector = (0, 0, 0)
    quat: Vector = _UNTURNED
    joint: Joint | None = None


@dataclass(frozen=True, repr=False)
class Mechanism:
    """A tree of links.

    Attributes:
        name: the robot's name.
        links: depth first, which is also the order of the joints. The first is the base.
        self_collisions: the pairs of shapes that collide with each other.
        source: for a robot from a file, its model. The links then only name what the tasks use.
    """

    name: str
    links: tuple[Link, ...]
    self_collisions: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    source: Source | None = field(default=None, kw_only=True)

    @property
    def base(self) -> str:
        return self.links[0].name

    @property
    def joints(self) -> list[Joint]:
        """Those with a servo, in the order of the actions."""
        return [link.joint for link in self.links if link.joint and not link.joint.follows]

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def home(self) -> np.ndarray:
        return np.array([joint.home for joint in self.joints])

    @property
    def ranges(self) -> np.ndarray:
        """(2, joints) the lower limits and the upper."""
        return np.array([joint.range for joint in self.joints]).T

    def pose(self, positions: Iterable[Any]) -> dict[str, Any]:
        """Positions of `joints`, by name and with those of all other joints but the base's."""
        driven = dict(zip(self.joint_names, positions, strict=True))
        every = (link.joint for link in self.links if link.joint)
        resting = dict(self.source.resting) if self.source else {}
        return resting | {joint.name: driven[joint.follows or joint.name] for joint in every}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@dataclass(frozen=True, repr=False)
class Robot(Mechanism):
    """A floating robot with legs.

    Attributes:
        feet: for each foot, the names of the spheres that it stands on, as many for each.
        gait_offsets: where each foot is in the gait cycle when the cycle starts, in [0, 1).
        fall_shapes: the shapes that touch the ground only after a fall.
        height: the base's height when it stands.
        top: how far its highest point then is above the base.
        foot_shapes: for each foot, the shapes that touch the ground, if `feet` only mark them.
        leg_joints: the joints that move a foot, if the links do not tell.
    """

    feet: tuple[tuple[str, ...], ...]
    gait_offsets: Vector
    fall_shapes: tuple[str, ...]
    height: float
    top: float
    foot_shapes: tuple[tuple[str, ...], ...] = ()
    leg_joints: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not len(self.feet) == len(self.gait_offsets) == len(self.knees):
            raise ValueError(
                f"{self.name} needs a gait offset and a joint with flexion for each of its feet."
            )

    @property
    def soles(self) -> tuple[str, ...]:
        """All the feet's spheres."""
        return tuple(sphere for foot in self.feet for sphere in foot)

    @property
    def treads(self) -> tuple[tuple[str, ...], ...]:
        """For each foot, the shapes that touch the ground."""
        return self.foot_shapes or self.feet

    @property
    def knees(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.flexion]

    @property
    def mobility(self) -> np.ndarray:
        return np.array([joint.mobility for joint in self.joints])

    @property
    def upper_body(self) -> list[Joint]:
        """The joints that move no foot."""
        if self.leg_joints:
            return [joint for joint in self.joints if joint.name not in self.leg_joints]
        legs = {x.name for x in self.links if any(s.name in self.soles for s in x.shapes)}
        for link in reversed(self.links):
            legs |= {link.parent} if link.name in legs else set()
        above = {x.joint.name for x in self.links if x.joint and x.name not in legs}
        return [joint for joint in self.joints if joint.name in above]
