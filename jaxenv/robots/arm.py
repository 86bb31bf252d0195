"""An arm as data: a chain of hinges about their links' z axes, and a parallel gripper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from jaxenv.physics.build import BOX, CHARCOAL, Y, Z
from jaxenv.robots.description import Inertia, Joint, Link, Mechanism, Motor, Shape, Vector

SERVO_LAG = 0.06
"""A servo's damping over its stiffness, in s. It is the same for all, so they move in step."""
LONGEST_TIMESTEP = 0.01
PANDAS_REACH = 0.95  # m; the tasks' distances are for it
PADS = ("left_pad", "right_pad")


@dataclass(frozen=True)
class Gripper:
    """A gripper of a model file.

    Attributes:
        fingers: the two bodies that grip.
        joint: one that moves a finger. It is at `shut` with nothing between the fingers, and at
            `wide` with room for the cube.
        closed, opened: the actuator's controls that close the fingers, and open them so wide.
        cube: the edge of the cube that suits it, in m.
    """

    fingers: tuple[str, ...]
    joint: str
    shut: float
    wide: float
    closed: float
    opened: float
    cube: float


@dataclass(frozen=True, repr=False)
class Arm(Mechanism):
    """A fixed arm. At home its tool points down.

    Attributes:
        tool: how far the tool point lies along the z axis of the link "hand". Fingers close
            along its y axis.
        level: the hinges' angles at which the tool points along x, with one finger over the other.
        size: its reach as a share of the Panda's, by which the tasks scale their scenes.
        origin: the x and y about which they do, in m.
        gripper: for an arm from a file, what the tasks need to know of it.
    """

    tool: float
    level: Vector
    size: float = 1.0
    origin: Vector = (0.0, 0.0)
    gripper: Gripper | None = None

    @property
    def chain(self) -> tuple[Link, ...]:
        """The links from the base to the hand."""
        return self.links[: [link.name for link in self.links].index("hand") + 1]

    @property
    def hinges(self) -> list[Joint]:
        return [link.joint for link in self.chain if link.joint]

    def without_fingers(self) -> Self:
        return replace(self, links=self.chain)


def servo(torque_limit: float, stiffness: float) -> Motor:
    """Its armature keeps it stable without an implicit integrator, under which grasps chatter."""
    damping = SERVO_LAG * stiffness
    return Motor(torque_limit, stiffness, damping, armature=damping * LONGEST_TIMESTEP)


def serial_links(
    names: Sequence[str],
    joint_prefix: str,
    inertias: Sequence[Inertia],
    shapes: Sequence[tuple[Shape, ...]],
    joints: Sequence[tuple[Vector, Vector, tuple[float, float], Motor, float]],
) -> list[Link]:
    """A row of `joints` has a link's place and turn in its parent, then range, servo and home."""
    links = [Link(names[0], inertias[0], shapes[0])]
    for index, (pos, quat, limits, motor, home) in enumerate(joints, start=1):
        joint = Joint(f"{joint_prefix}{index}", Z, limits, motor, home)
        parent = links[-1].name
        links.append(Link(names[index], inertias[index], shapes[index], parent, pos, quat, joint))
    return links


def fingers(mount: float, travel: float, inertia: Inertia) -> tuple[Link, Link]:
    """Two fingers that begin `mount` along the hand's z axis, and each open by `travel`."""
    first = Joint("finger_joint1", Y, (0, travel), servo(70, 3000), travel, slides=True)
    second = replace(first, name="finger_joint2", follows=first.name)
    left, right = (
        (Shape(BOX, (0.01, 0.006, 0.026), CHARCOAL, (0, 0.006, 0.028), name),) for name in PADS
    )
    return (
        Link("left_finger", inertia, left, "hand", (0, 0, mount), joint=first),
        Link("right_finger", inertia, right, "hand", (0, 0, mount), (0, 0, 0, 1), second),
    )
