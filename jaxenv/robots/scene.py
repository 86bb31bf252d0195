"""The scene that is built from a robot's description."""

import mujoco
import numpy as np

from jaxenv.physics import build
from jaxenv.robots.description import Joint, Robot, Shape


def build_scene(robot: Robot, timestep: float) -> mujoco.MjSpec:
    """The robot on a floor, with a free joint "root" and a site "imu" on its base."""
    spec = build.new_scene(robot.name, timestep, **build.GROUND)
    spec.compiler.degree = False
    for link in robot.links:
        body = spec.body(link.parent).add_body(name=link.name, pos=link.pos, quat=link.quat)
        body.mass, body.ipos = link.inertia.mass, link.inertia.centre
        body.inertia, body.iquat = link.inertia.moments, link.inertia.quat
        body.explicitinertial = True
        if link.joint:
            _add_servo(spec, body, link.joint)
        for shape in link.shapes:
            _add_shape(body, shape, is_sole=shape.name in robot.soles)
    for first, second in robot.self_collisions:
        spec.add_pair(geomname1=first, geomname2=second, condim=1)
    base = spec.body(robot.base)
    base.pos = (0, 0, robot.height)
    base.add_freejoint(name="root")
    base.add_site(name="imu")
    eye = np.multiply(0.135 + 0.44 * (robot.height + robot.top), (2.2, -3.7, 1.5))
    build.add_camera(base, "track", eye=eye, target=(0, 0, -0.07))
    return spec


def _add_shape(body: mujoco.MjsBody, shape: Shape, is_sole: bool) -> None:
    place = {"pos" if len(shape.place) == 3 else "fromto": shape.place}
    geom = body.add_geom(name=shape.name, type=shape.type, size=shape.size, **place)
    geom.rgba, geom.contype, geom.conaffinity = shape.rgba, int(bool(shape.name)), 0
    # Friction only on the feet: other contacts cost one constraint each, not four. With
    # priority, a foot's friction is the contact's, whatever the ground's is.
    geom.condim, geom.priority = (3, 1) if is_sole else (1, 0)


def _add_servo(spec: mujoco.MjSpec, body: mujoco.MjsBody, joint: Joint) -> None:
    motor = joint.motor
    hinge = body.add_joint(name=joint.name, axis=joint.axis, damping=motor.damping)
    hinge.range, hinge.armature = joint.range, motor.armature
    servo = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=motor.stiffness, kv=motor.servo_damping)
    # A target may lie beyond the joint's range, as on the real servo.
    servo.forcerange = (-motor.torque_limit, motor.torque_limit)
