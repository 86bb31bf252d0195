"""The scene that is built from a robot's description."""

from collections.abc import Collection, Sequence

import mujoco
import numpy as np

from jaxenv.physics import build
from jaxenv.robots.description import Joint, Mechanism, Robot, Shape


def build_scene(
    robot: Robot, timestep: float, readings: Collection[str] = (), fovy: float = 28
) -> mujoco.MjSpec:
    """The robot on a floor, with a free joint "root" and a site "imu" on its base."""
    if robot.source:
        spec = robot.source.scene(timestep, readings)
    else:
        spec = build.new_scene(robot.name, timestep, **build.GROUND)
        add_robot(spec, robot, gripping=robot.soles)
        base = spec.body(robot.base)
        base.pos = (0, 0, robot.height)
        base.add_freejoint(name="root")
        base.add_site(name="imu")
    eye = np.multiply(0.135 + 0.44 * (robot.height + robot.top), (2.2, -3.7, 1.5))
    for name in ("track", build.DEFAULT_CAMERA)[: 2 if robot.source else 1]:
        if not spec.camera(name):
            build.add_camera(spec.body(robot.base), name, eye=eye, target=(0, 0, -0.07))
    if not spec.camera("video"):
        # A long lens, on the middle of the robot and the arrows above it.
        tall = robot.height + robot.top
        distance = 1.12 + (1.62 if len(robot.feet) <= 2 else 2.3) * tall  # a quadruped is long
        eye = max(distance, 2.6 * tall) * np.array([0.42, -0.87, 0.27])
        build.add_camera(
            spec.body(robot.base), "video", eye, (0, 0, (robot.top - robot.height) / 2 + 0.04)
        )
        spec.camera("video").fovy = fovy
    return spec


def add_robot(spec: mujoco.MjSpec, robot: Mechanism, gripping: Sequence[str]) -> None:
    """Adds links and servos. Only the `gripping` shapes have friction. Angles become radians."""
    spec.compiler.degree = False
    for link in robot.links:
        body = spec.body(link.parent).add_body(name=link.name, pos=link.pos, quat=link.quat)
        body.mass, body.ipos = link.inertia.mass, link.inertia.centre
        body.inertia, body.iquat = link.inertia.moments, link.inertia.quat
        body.explicitinertial = True
        if link.joint:
            _add_joint(spec, body, link.joint)
        for shape in link.shapes:
            _add_shape(body, shape, grips=shape.name in gripping)
    for first, second in robot.self_collisions:
        spec.add_pair(geomname1=first, geomname2=second, condim=1)


def _add_shape(body: mujoco.MjsBody, shape: Shape, grips: bool) -> None:
    place = (
        {"pos": shape.place, "quat": shape.quat}
        if len(shape.place) == 3
        else {"fromto": shape.place}
    )
    geom = body.add_geom(name=shape.name, type=shape.type, size=shape.size, **place)
    geom.rgba, geom.contype, geom.conaffinity = shape.rgba, int(bool(shape.name)), 0
    # A contact without friction costs one constraint, not four. With priority, a foot's or a
    # finger's friction is the contact's, whatever it touches.
    geom.condim, geom.priority = (3, 1) if grips else (1, 0)


def _add_joint(spec: mujoco.MjSpec, body: mujoco.MjsBody, joint: Joint) -> None:
    motor = joint.motor
    added = body.add_joint(name=joint.name, pos=joint.pos, axis=joint.axis, damping=motor.damping)
    added.range, added.armature = joint.range, motor.armature
    if joint.slides:
        added.type = build.SLIDE
    if joint.follows:
        coupling = spec.add_equality(
            type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.name, name2=joint.follows
        )
        coupling.solimp[:2] = build.FIRM
        return
    servo = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=motor.stiffness, kv=motor.servo_damping)
    # A target may lie beyond the joint's range, as on the real servo.
    servo.forcerange = (-motor.torque_limit, motor.torque_limit)
