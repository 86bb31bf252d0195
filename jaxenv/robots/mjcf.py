"""A legged robot's description, read from an MJCF file."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import check_name, check_names
from jaxenv._util.files import PathLike
from jaxenv.physics import build
from jaxenv.physics.names import part_names
from jaxenv.render.geoms import colours, visible_ids
from jaxenv.robots.description import Inertia, Joint, Link, Motor, Robot, Shape, Vector

_PRIMITIVES = {x.value: x for x in (build.BOX, build.CAPSULE, build.CYLINDER, build.SPHERE)}
_PRIMITIVES[build.ELLIPSOID.value] = build.ELLIPSOID
_FREE, _BALL = mujoco.mjtJoint.mjJNT_FREE.value, mujoco.mjtJoint.mjJNT_BALL.value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Leg:
    """What an MJCF does not say of a leg.

    Attributes:
        foot: the body that it stands on.
        knee: the joint that lifts the foot.
        flexion: how far the knee turns from home to lift the foot, in rad and with its sign.
        gait_offset: where the leg is in the gait cycle when that starts, in [0, 1). A trot has 0
            for one diagonal pair and 0.5 for the other.
        soles: spheres to stand on, as (x, y, z, radius) in the foot's frame, in m. By default they
            are the foot's own colliding spheres.
    """

    foot: str
    knee: str
    flexion: float
    gait_offset: float
    soles: Sequence[Vector] = ()


def from_mjcf(
    path: PathLike,
    *,
    name: str,
    legs: Sequence[Leg],
    home: str | Mapping[str, float],
    mobility: Mapping[str, float] | None = None,
    servo: Mapping[str, float] | None = None,
) -> Robot:
    """Describes the robot in an MJCF file, so that the legged tasks can take it as `robot=`.

    It keeps the links, joints, inertias, limits and gains. The robot collides with the ground by
    its soles, its knees and a capsule in its trunk, and a mesh is drawn as its bounding box. The
    base is the one body with a free joint, with x ahead and z up. Actions follow the joints' order.

    Args:
        path: the file.
        name: the robot's name.
        legs: its legs.
        home: how it stands: a keyframe's name, or angles in rad by joint, 0 if left out.
        mobility: by joint, how much walking moves it beside a knee's 1; by default 1.
        servo: "stiffness" (N m/rad), "servo_damping" (N m s/rad) and "torque_limit" (N m) for all
            joints, in place of the file's. Torque motors need the first two.
    """
    if not (file := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    model = mujoco.MjModel.from_xml_path(str(file))
    bodies, joints = _bodies(model), part_names(model, "joint")
    mobility, servo = mobility or {}, servo or {}
    check_names("joint", (*mobility, *(leg.knee for leg in legs)), joints)
    for name_of_joint, share in mobility.items():
        if not 0 < share < np.inf:
            raise ValueError(f"The mobility of {name_of_joint!r} must be above 0, not {share}.")
    check_names("foot body", (leg.foot for leg in legs), part_names(model, "body"))
    check_names("servo setting", servo, ("stiffness", "servo_damping", "torque_limit"))
    legs = sorted(legs, key=lambda leg: joints[leg.knee])  # as `Robot.knees` has them
    soles = {leg.foot: _soles(model, leg) for leg in legs}
    if len({len(spheres) for spheres in soles.values()}) != 1:
        raise ValueError("legs must not be empty, and each foot needs as many soles as the others.")
    data, flexions = _at_home(model, bodies[0], home), {leg.knee: leg.flexion for leg in legs}

    def link(body: int) -> Link:
        shapes = (*_drawn(model, body), *soles.get(model.body(body).name, ()))
        inertia = Inertia(
            float(model.body_mass[body]),
            *(_floats(x[body]) for x in (model.body_ipos, model.body_inertia, model.body_iquat)),
        )
        if body == bodies[0]:
            return Link(_name(model, body), inertia, (*shapes, _trunk(inertia)))
        if joint := _joint(model, data, body, servo):
            roles: dict[str, Any] = {
                "mobility": mobility.get(joint.name, 1),
                "flexion": flexions.get(joint.name, 0),
            }
            joint = dataclasses.replace(joint, **roles)
            if joint.flexion:
                size = max(sole.size for sole in soles[legs[0].foot])
                shapes += (Shape(build.SPHERE, size, build.UNSEEN, joint.pos, f"{joint.name}_cap"),)
        frame = _floats(model.body_pos[body]), _floats(model.body_quat[body])
        parent = _name(model, model.body_parentid[body])
        return Link(_name(model, body), inertia, shapes, parent, *frame, joint)

    def lowest(foot: str, sole: Shape) -> float:
        return data.body(foot).xpos[2] + data.body(foot).xmat[6:] @ sole.place - sole.size[0]

    geoms = np.isin(model.geom_bodyid, bodies)
    upward = data.geom_xmat[geoms, 6:]
    centres, halves = np.split(model.geom_aabb[geoms], 2, axis=1)
    tops = data.geom_xpos[geoms, 2] + np.sum(upward * centres + np.abs(upward) * halves, axis=1)
    height = -min(lowest(foot, sole) for foot in soles for sole in soles[foot])
    if height <= 0:
        raise ValueError("At home the feet are not below the base. Check home, and that z is up.")
    return Robot(
        name=name,
        links=tuple(map(link, bodies)),
        feet=tuple(tuple(sole.name for sole in soles[leg.foot]) for leg in legs),
        gait_offsets=tuple(leg.gait_offset for leg in legs),
        fall_shapes=("trunk",),
        height=float(height),
        top=float(tops.max(initial=0)),
    )


def _bodies(model: mujoco.MjModel) -> list[int]:
    """The base, and then all that hang from it."""
    bases = model.jnt_bodyid[model.jnt_type == _FREE]
    if len(bases) != 1:
        raise ValueError(f"The model must have one free joint, the base's, not {len(bases)}.")
    if model.neq or model.ntendon:
        raise ValueError(
            "A description is a tree of servos, but the model has equalities or tendons. Remove "
            "them, or write a Task whose scene is this file."
        )
    return np.flatnonzero(model.body_rootid == bases[0]).tolist()


def _at_home(model: mujoco.MjModel, base: int, home: str | Mapping[str, float]) -> mujoco.MjData:
    data = mujoco.MjData(model)
    if isinstance(home, str):
        check_name("keyframe", home, part_names(model, "key"))
        data.qpos = model.key(home).qpos
    else:
        check_names("joint", home, part_names(model, "joint"))
        for joint, angle in home.items():
            data.joint(joint).qpos = angle
    data.joint(model.body_jntadr[base]).qpos = (0, 0, 0, 1, 0, 0, 0)
    mujoco.mj_kinematics(model, data)
    return data


def _joint(
    model: mujoco.MjModel, data: mujoco.MjData, body: int, servo: Mapping[str, float]
) -> Joint | None:
    if not model.body_jntnum[body]:
        return None
    joint = model.joint(model.body_jntadr[body])
    if model.body_jntnum[body] > 1 or joint.type == _BALL or joint.qpos0 or not joint.name:
        raise ValueError(
            f"The body {_name(model, body)!r} must have one named hinge or slide, with ref 0."
        )
    # MuJoCo takes a range of (0, 0) for none.
    low, high = map(float, joint.range * joint.limited)
    home = float(data.joint(joint.id).qpos[0])
    if low < high and not low <= home <= high:
        raise ValueError(f"The home of {joint.name!r}, {home:g}, is not in {low:g} to {high:g}.")
    return Joint(
        joint.name,
        _floats(joint.axis),
        (low, high),
        _motor(model, joint, servo),
        home=home,
        slides=bool(joint.type == build.SLIDE.value),
        pos=_floats(joint.pos),
    )


def _motor(model: mujoco.MjModel, joint: Any, servo: Mapping[str, float]) -> Motor:
    on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value
    ids = np.flatnonzero(on_joints & (model.actuator_trnid[:, 0] == joint.id))
    if len(ids) != 1:
        raise ValueError(f"The joint {joint.name!r} must have one actuator, not {len(ids)}.")
    actuator = model.actuator(ids[0])
    gear, gain, (_, spring, damper) = (
        abs(actuator.gear[0]),
        actuator.gainprm[0],
        actuator.biasprm[:3],
    )
    is_servo = actuator.biastype != mujoco.mjtBias.mjBIAS_NONE.value and spring < 0
    limits = [gear * np.abs(actuator.forcerange).max()] if actuator.forcelimited else []
    if model.jnt_actfrclimited[joint.id]:
        limits.append(np.abs(model.jnt_actfrcrange[joint.id]).max())
    if actuator.ctrllimited and not is_servo:
        limits.append(gear * gain * np.abs(actuator.ctrlrange).max())
    values = (
        {"stiffness": -spring * gear**2, "servo_damping": -damper * gear**2} if is_servo else {}
    )
    values |= ({"torque_limit": min(limits)} if limits else {}) | dict(servo)
    if missing := sorted({"stiffness", "servo_damping", "torque_limit"} - set(values)):
        raise ValueError(
            f"The file gives the joint {joint.name!r} no {' or '.join(missing)}: add to servo=."
        )
    values |= {"armature": joint.armature[0], "damping": joint.damping[0]}
    return Motor(**{key: float(value) for key, value in values.items()})


def _soles(model: mujoco.MjModel, leg: Leg) -> list[Shape]:
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[[*model.pair_geom1, *model.pair_geom2]] = True
    is_sphere = model.geom_type == build.SPHERE.value
    own = is_solid & is_sphere & (model.geom_bodyid == model.body(leg.foot).id)
    spheres = list(leg.soles) or np.c_[model.geom_pos[own], model.geom_size[own, 0]].tolist()
    if not spheres or any(len(sphere) != 4 or sphere[3] <= 0 for sphere in spheres):
        raise ValueError(
            f"The foot {leg.foot!r} needs a colliding sphere, or soles=[(x, y, z, radius), ...]."
        )
    return [
        Shape(build.SPHERE, (float(radius),), build.CHARCOAL, _floats(place), f"{leg.foot}_sole{i}")
        for i, (*place, radius) in enumerate(spheres)
    ]


def _drawn(model: mujoco.MjModel, body: int) -> list[Shape]:
    shapes, rgba = [], colours(model)
    for index in np.intersect1d(visible_ids(model), np.flatnonzero(model.geom_bodyid == body)):
        geom = model.geom(index)
        kind, size, shift = _PRIMITIVES.get(geom.type[0]), geom.size, np.zeros(3)
        if kind is None:
            kind, size = build.BOX, np.maximum(model.geom_aabb[index, 3:], 1e-4)
            mujoco.mju_rotVecQuat(shift, model.geom_aabb[index, :3], geom.quat)
        place, quat = _floats(geom.pos + shift), _floats(geom.quat)
        shapes.append(Shape(kind, _floats(size), _floats(rgba[index]), place, quat=quat))
    return shapes


def _trunk(inertia: Inertia) -> Shape:
    """The capsule along the inside of the box that has the base's inertia."""
    moments, end = np.array(inertia.moments), np.zeros(3)
    halves = np.sqrt(np.maximum(1.5 * (moments.sum() - 2 * moments) / inertia.mass, 1e-6))
    axis = np.eye(3)[halves.argmax()] * max(np.ptp(halves), 1e-3)
    mujoco.mju_rotVecQuat(end, axis, np.array(inertia.quat))
    ends = _floats([*(inertia.centre - end), *(inertia.centre + end)])
    return Shape(build.CAPSULE, (float(halves.min()),), build.UNSEEN, ends, "trunk")


def _name(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name or f"body{body}"


def _floats(values: Any) -> Vector:
    return tuple(map(float, values))
