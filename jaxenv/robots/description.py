"""The description of a legged robot, and the scene that is built from it. Units are SI."""

from dataclasses import dataclass

import mujoco
import numpy as np

from jaxenv.physics import build

Vector = tuple[float, ...]


@dataclass(frozen=True)
class Shape:
    """A primitive, sized as in MJCF, that stands at `pos` or spans `fromto`.

    A shape with a name collides with the floor; the others are only drawn.
    """

    type: mujoco.mjtGeom
    size: Vector
    rgba: Vector
    pos: Vector | None = None
    fromto: Vector | None = None
    name: str = ""


@dataclass(frozen=True)
class Joint:
    """A hinge with a position servo; `home` is its angle when the robot stands."""

    name: str
    axis: Vector
    range: tuple[float, float]
    home: float
    torque_limit: float


@dataclass(frozen=True)
class Link:
    """A rigid body. `inertia` is about `centre_of_mass`, in the frame `inertia_quat` (wxyz)."""

    name: str
    mass: float
    centre_of_mass: Vector
    inertia: Vector
    inertia_quat: Vector
    shapes: tuple[Shape, ...]
    parent: str = "world"
    pos: Vector = (0, 0, 0)
    joint: Joint | None = None


@dataclass(frozen=True, repr=False)
class Robot:
    """A floating robot.

    Attributes:
        name: the robot's name.
        links: parents before children; the first is the base.
        feet: the names of the shapes that it walks on.
        fall_shapes: the names of the shapes that touch the floor only after a fall.
        gait_offsets: where each foot is in the gait cycle when the cycle starts, in [0, 1).
        height: the base's height when it stands.
        stiffness, servo_damping: the servos' gains, in N m/rad and N m s/rad.
        damping, armature: the joints' passive properties, as in MJCF.
    """

    name: str
    links: tuple[Link, ...]
    feet: tuple[str, ...]
    fall_shapes: tuple[str, ...]
    gait_offsets: Vector
    height: float
    stiffness: float
    servo_damping: float
    damping: float
    armature: float

    @property
    def base(self) -> str:
        return self.links[0].name

    @property
    def joints(self) -> list[Joint]:
        return [link.joint for link in self.links if link.joint]

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def home(self) -> np.ndarray:
        return np.array([joint.home for joint in self.joints])

    def __repr__(self) -> str:
        return f"Robot({self.name!r})"


def build_scene(robot: Robot, timestep: float) -> mujoco.MjSpec:
    """The robot on a floor, with a free joint "root" and a site "imu" on its base."""
    spec = build.new_scene(robot.name, timestep, contype=0, condim=1)
    spec.compiler.degree = False
    for link in robot.links:
        body = spec.body(link.parent).add_body(name=link.name, pos=link.pos, mass=link.mass)
        body.ipos, body.iquat, body.inertia = link.centre_of_mass, link.inertia_quat, link.inertia
        body.explicitinertial = True
        if link.joint:
            _add_servo(spec, body, robot, link.joint)
        for shape in link.shapes:
            geom = body.add_geom(
                name=shape.name,
                type=shape.type,
                size=shape.size,
                rgba=shape.rgba,
                pos=shape.pos,
                fromto=shape.fromto,
            )
            # Friction only on the feet: other contacts cost one constraint each, not four.
            geom.contype, geom.conaffinity = int(bool(shape.name)), 0
            geom.condim = 3 if shape.name in robot.feet else 1
    base = spec.body(robot.base)
    base.pos = (0, 0, robot.height)
    base.add_freejoint(name="root")
    base.add_site(name="imu")
    build.add_camera(
        base,
        "track",
        eye=np.multiply(robot.height, (2.2, -3.7, 1.5)),
        target=(0, 0, -0.25 * robot.height),
    )
    return spec


def _add_servo(spec: mujoco.MjSpec, body: mujoco.MjsBody, robot: Robot, joint: Joint) -> None:
    hinge = body.add_joint(name=joint.name, axis=joint.axis, damping=robot.damping)
    hinge.range, hinge.armature = joint.range, robot.armature
    servo = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=robot.stiffness, kv=robot.servo_damping)
    servo.ctrlrange, servo.forcerange = joint.range, (-joint.torque_limit, joint.torque_limit)
