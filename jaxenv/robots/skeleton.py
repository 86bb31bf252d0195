"""A legged robot's bare tree of links and servos, with nothing else of its model."""

import dataclasses
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from jaxenv.physics import build
from jaxenv.render.geoms import colours, visible_ids
from jaxenv.robots.description import Inertia, Link, Robot, Shape, Vector
from jaxenv.robots.source import floats

_KINDS = build.BOX, build.CAPSULE, build.CYLINDER, build.SPHERE, build.ELLIPSOID
_PRIMITIVES = {kind.value: kind for kind in _KINDS}


def skeleton_of(
    robot: Robot, model: mujoco.MjModel, soles: Mapping[str, Sequence[Vector]]
) -> Robot:
    """It collides by `soles`, its knees and a capsule in its trunk. A mesh is drawn as a box."""
    joints = {joint.name: joint for joint in robot.joints}
    is_bare = model.njnt == 1 + len(joints) and model.body_jntnum.max() == 1
    if model.neq or model.ntendon or model.qpos0[7:].any() or not is_bare:
        raise ValueError(
            "A skeleton has one driven joint to a body, with ref 0, and no equalities or tendons. "
            "Choose another simplification."
        )
    spheres = {
        foot: [
            Shape(build.SPHERE, (radius,), build.CHARCOAL, floats(place), f"{foot}_sole{i}")
            for i, (*place, radius) in enumerate(own)
        ]
        for foot, own in soles.items()
    }
    cap = max(sphere.size for sphere in next(iter(spheres.values())))

    def link(index: int) -> Link:
        body = model.body(index)
        shapes = (*_drawn(model, index), *spheres.get(body.name, ()))
        inertia = Inertia(float(body.mass[0]), *map(floats, (body.ipos, body.inertia, body.iquat)))
        if index == 1:
            return Link(body.name, inertia, (*shapes, _trunk(inertia)))
        joint = joints[model.joint(body.jntadr[0]).name] if body.jntnum else None
        if joint:
            joint = dataclasses.replace(
                joint, actuator="", motor=dataclasses.replace(joint.motor, gear=1.0)
            )
        if joint and joint.flexion:
            shapes += (Shape(build.SPHERE, cap, build.UNSEEN, joint.pos, f"{joint.name}_cap"),)
        parent = model.body(body.parentid[0]).name
        return Link(body.name, inertia, shapes, parent, floats(body.pos), floats(body.quat), joint)

    links = tuple(map(link, range(1, model.nbody)))
    return dataclasses.replace(
        robot, links=links, fall_shapes=("trunk",), foot_shapes=(), source=None
    )


def _drawn(model: mujoco.MjModel, body: int) -> list[Shape]:
    shapes, rgba = [], colours(model)
    for index in np.intersect1d(visible_ids(model), np.flatnonzero(model.geom_bodyid == body)):
        geom = model.geom(index)
        kind, size, shift = _PRIMITIVES.get(geom.type[0]), geom.size, np.zeros(3)
        if kind is None:
            kind, size = build.BOX, np.maximum(model.geom_aabb[index, 3:], 1e-4)
            mujoco.mju_rotVecQuat(shift, model.geom_aabb[index, :3], geom.quat)
        place, quat = floats(geom.pos + shift), floats(geom.quat)
        shapes.append(Shape(kind, floats(size), floats(rgba[index]), place, quat=quat))
    return shapes


def _trunk(inertia: Inertia) -> Shape:
    """The capsule along the inside of the box that has the base's inertia."""
    moments, end = np.array(inertia.moments), np.zeros(3)
    halves = np.sqrt(np.maximum(1.5 * (moments.sum() - 2 * moments) / inertia.mass, 1e-6))
    axis = np.eye(3)[halves.argmax()] * max(np.ptp(halves), 1e-3)
    mujoco.mju_rotVecQuat(end, axis, np.array(inertia.quat))
    ends = floats([*(inertia.centre - end), *(inertia.centre + end)])
    return Shape(build.CAPSULE, (float(halves.min()),), build.UNSEEN, ends, "trunk")
