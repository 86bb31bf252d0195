"""A legged robot from a model file."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import check_names, shown
from jaxenv._util.files import PathLike
from jaxenv.physics import build
from jaxenv.robots import servos, simplifications, source
from jaxenv.robots.description import Inertia, Joint, Link, Robot, Vector
from jaxenv.robots.legs import Leg, completed, sole_of, with_bipeds_roles
from jaxenv.robots.skeleton import skeleton_of
from jaxenv.robots.source import ByJoint, Source, floats

SIMPLIFICATIONS = ("feet_only", *simplifications.FOR_ANY, "skeleton")

_FIRMNESS = 1.3  # 1/rad; a torque motor's stiffness over its limit
_DAMPING_RATIO = 0.35
_MARKER: dict[str, Any] = {"contype": 0, "conaffinity": 0, "group": 5}


def from_mjcf(
    path: PathLike,
    *,
    name: str,
    legs: Sequence[Leg | str],
    home: str | Mapping[str, float],
    mobility: Mapping[str, float] | None = None,
    servo: Mapping[str, ByJoint] | None = None,
    simplify: str | Sequence[str] = (),
) -> Robot:
    """The legged robot in an MJCF or URDF file, as it is, for the legged tasks' `robot=`.

    The base is the one body with a free joint, or a URDF's root, with x ahead and z up. Actions
    follow the order of the joints. Wherever joints are named, patterns such as "*knee*" work too,
    and a later one wins.

    Args:
        path: the file.
        name: the robot's name.
        legs: for each, the name of its foot's body, or a `Leg`.
        home: how it stands: a keyframe's name, or angles in rad by joint, 0 if left out.
        mobility: by joint, how much walking moves it beside a knee's 1.
        servo: "stiffness" (N m/rad), "servo_damping" (N m s/rad) and "torque_limit" (N m), each
            for all joints or by joint, in place of the file's or of a torque motor's defaults.
        simplify: any of "feet_only", "no_self_collisions", "primitives" and "converged_solver",
            or "skeleton" alone.
    """
    given: dict[str, Any] = {"legs": legs, "home": home, "mobility": mobility, "servo": servo}
    names = simplifications.chosen(simplify, SIMPLIFICATIONS)
    if (is_skeleton := "skeleton" in names) and len(names) > 1:
        raise ValueError("A skeleton leaves nothing else to simplify: give it alone.")
    spec = source.read_model(path, is_floating=True)
    base = _base(spec)
    pose = _home(spec.compile(), home)
    source.isolate(spec, base)
    servos.add_missing_motors(spec)
    servos.sort_actuators(spec)
    chosen = _checked(spec, [Leg(foot=x) if isinstance(x, str) else x for x in legs])
    is_biped, driven = len(chosen) <= 2, [actuator.target for actuator in spec.actuators]
    check_names("joint", (leg.knee for leg in chosen if leg.knee), driven)

    if not is_skeleton:
        model = spec.compile()
        standing = source.posed(model, pose)
        own = [x for leg in chosen for x in sole_of(model, standing, leg.foot, is_biped)[0]]
        only = own if "feet_only" in names else None
        simplifications.apply(spec, names, pose, only, flat=own if is_biped else ())
    model = spec.compile()
    data = source.posed(model, pose)
    shapes, soles = zip(*(sole_of(model, data, x.foot, is_biped) for x in chosen), strict=True)
    height, top = _extent(model, data, chosen, soles)
    chosen = completed(model, pose, chosen, soles, driven)
    order = sorted(range(len(chosen)), key=lambda i: driven.index(chosen[i].knee))  # as the knees
    chosen, shapes, soles = ([x[i] for i in order] for x in (chosen, shapes, soles))  # type: ignore[assignment]

    gains = servos.given_gains(servo, driven)
    chains = (source.joints_above(model, model.body(leg.foot).id) for leg in chosen)
    in_legs = {model.joint(joint).name for chain in chains for joint in chain[1:]}
    firm = _legs_firmness(model, chosen, driven, gains, height)
    firmness = [firm if joint in in_legs else _FIRMNESS for joint in driven]
    joints = servos.make_servos(spec, pose, gains, firmness, _DAMPING_RATIO)
    if is_biped and not is_skeleton:
        first_side = np.sign(data.body(chosen[0].foot).xpos[1]) or 1
        joints = with_bipeds_roles(data, joints, in_legs, height)
        joints = [dataclasses.replace(x, swing=float(first_side * x.swing)) for x in joints]
    joints = _with_given_roles(joints, chosen, mobility or {})

    fall_shapes = tuple(_named(spec, geom) for geom in _outside_legs(model, chosen, in_legs))
    foot_shapes = tuple(tuple(_named(spec, geom) for geom in foot) for foot in shapes)
    count = max(map(len, soles))
    marks = {
        x.foot: [y[i % len(y)] for i in range(count)] for x, y in zip(chosen, soles, strict=True)
    }
    feet = tuple(tuple(f"{foot}_sole{i}" for i in range(count)) for foot in marks)
    robot = Robot(
        name=name,
        links=_links(model, joints),
        feet=feet,
        gait_offsets=floats(leg.gait_offset for leg in chosen),
        fall_shapes=fall_shapes,
        height=height,
        top=top,
        foot_shapes=foot_shapes,
        leg_joints=tuple(sorted(in_legs)),
    )
    if is_skeleton:
        return skeleton_of(robot, model, marks)

    _check_upright(spec.compile(), pose, height, fall_shapes)
    for foot, own_names in zip(marks, feet, strict=True):
        for sole, (*place, radius) in zip(own_names, marks[foot], strict=True):
            source.add_shape(spec.body(foot), name=sole, pos=place, size=(radius,), **_MARKER)
    source.place(base, (0, 0, height))
    source.add_frame(spec, base, alias="imu")
    kept = Source.of(
        spec,
        pose,
        driven,
        longest_timestep=servos.longest_timestep(spec, pose, gains),
        simplify=names,
        remake=functools.partial(from_mjcf, path, name=name, **given),
    )
    return dataclasses.replace(robot, source=kept)


def _base(spec: mujoco.MjSpec) -> mujoco.MjsBody:
    free = [joint for joint in spec.joints if joint.type == source.FREE]
    if len(free) != 1:
        raise ValueError(f"The model must have one free joint, the base's, not {len(free)}.")
    own = {joint.id for joint in free[0].parent.find_all("joint")}
    if outside := [x.name or f"joint{x.id}" for x in spec.joints if x.id not in own]:
        raise ValueError(
            f"The joints {shown(outside)} are outside the robot. Give a file without their bodies, "
            "actuators and sensors."
        )
    free[0].name = "root"
    return free[0].parent


def _home(model: mujoco.MjModel, home: str | Mapping[str, float]) -> np.ndarray:
    """A whole `qpos`, with the base upright at the origin."""
    qpos = source.home_pose(model, home)
    qpos[:7] = (0, 0, 0, 1, 0, 0, 0)
    return qpos


def _checked(spec: mujoco.MjSpec, legs: list[Leg]) -> list[Leg]:
    """Also gives each foot the soles that its leg lists."""
    feet = [leg.foot for leg in legs]
    check_names("foot body", feet, [body.name for body in spec.bodies[1:]])
    if not feet or len(set(feet)) < len(feet):
        raise ValueError("legs must not be empty, and each needs a foot of its own.")
    for leg in (leg for leg in legs if len(leg.soles)):
        if any(len(sphere) != 4 or sphere[3] <= 0 for sphere in leg.soles):
            raise ValueError(f"The soles of {leg.foot!r} must be [(x, y, z, radius), ...].")
        body = spec.body(leg.foot)
        names = {geom.name for geom in body.geoms}
        for pair in (x for x in spec.pairs if {x.geomname1, x.geomname2} & names):
            spec.delete(pair)
        own = next((geom for geom in body.geoms if geom.contype or geom.conaffinity), None)
        contacts = {x: getattr(own, x) for x in build.CONTACT_FIELDS} if own else {}
        for geom in body.geoms:
            geom.contype = geom.conaffinity = 0
        bits = {"contype": source.ROBOT_BIT | source.GROUND_BIT, "conaffinity": 0}
        for *place, radius in leg.soles:
            source.add_shape(body, pos=place, size=(radius,), group=3, **contacts | bits)
    return legs


def _extent(
    model: mujoco.MjModel, data: mujoco.MjData, legs: list[Leg], soles: Sequence[list[Vector]]
) -> tuple[float, float]:
    """How far the robot reaches below its base and above it."""
    height = -min(
        data.body(leg.foot).xpos[2] + data.body(leg.foot).xmat[6:] @ place - radius
        for leg, own in zip(legs, soles, strict=True)
        for *place, radius in own
    )
    if height <= 0:
        raise ValueError("At home the feet are not below the base. Check home, and that z is up.")
    geoms = model.geom_bodyid > 0
    upward = data.geom_xmat[geoms, 6:]
    centres, halves = np.split(model.geom_aabb[geoms], 2, axis=1)
    tops = data.geom_xpos[geoms, 2] + np.sum(upward * centres + np.abs(upward) * halves, axis=1)
    return float(height), float(tops.max(initial=0))


def _outside_legs(model: mujoco.MjModel, legs: list[Leg], in_legs: set[str]) -> np.ndarray:
    """The geoms that touch the ground only after a fall."""
    is_leg = np.isin(model.body_weldid, [model.joint(x).bodyid[0] for x in in_legs])
    is_foot = np.isin(range(model.nbody), [model.body(leg.foot).id for leg in legs])
    for body, parent in enumerate(model.body_parentid):  # toes too
        is_foot[body] |= is_foot[parent]
    return np.flatnonzero(source.meets_floor(model) & ~(is_leg | is_foot)[model.geom_bodyid])


def _check_upright(
    model: mujoco.MjModel, home: np.ndarray, height: float, fall_shapes: Sequence[str]
) -> None:
    data = source.posed(model, np.r_[0, 0, height, home[3:]])
    mujoco.mj_collision(model, data)
    for pair in ([model.geom(x).name for x in geoms] for geoms in data.contact.geom):
        for shape in set(pair) & set(fall_shapes) if "floor" in pair else ():
            raise ValueError(
                f"At home the shape {shape!r} touches the ground, which counts as a fall. Check "
                "home, or name its body among the legs."
            )


def _legs_firmness(
    model: mujoco.MjModel, legs: list[Leg], driven: list[str], gains: servos.Gains, height: float
) -> float:
    """More than the usual where the knees are weak for the robot's weight."""
    knees = (model.actuator(driven.index(leg.knee or "")) for leg in legs)
    together = sum(servos.torque_limit(model, knee, gains) or np.inf for knee in knees)
    weight = model.body_mass.sum() * np.linalg.norm(model.opt.gravity)
    return float(_FIRMNESS * max(1, weight * height / together))


def _with_given_roles(
    joints: list[Joint], legs: list[Leg], mobility: Mapping[str, float]
) -> list[Joint]:
    shares = source.by_joint("mobility", mobility, [joint.name for joint in joints])
    for name in (name for name, share in shares.items() if share <= 0):
        raise ValueError(f"The mobility of {name!r} must be above 0, not {shares[name]:g}.")
    flexions: dict[Any, Any] = {leg.knee: leg.flexion for leg in legs}
    return [
        dataclasses.replace(
            x, mobility=shares.get(x.name, x.mobility), flexion=flexions.get(x.name, 0)
        )
        for x in joints
    ]


def _links(model: mujoco.MjModel, joints: list[Joint]) -> tuple[Link, ...]:
    """The base and a link for each driven joint, by name alone: the model has all else."""
    none = Inertia(0, (0, 0, 0), (0, 0, 0))
    bodies = (model.body(model.joint(joint.name).bodyid[0]).name for joint in joints)
    driven = (Link(body, none, joint=joint) for body, joint in zip(bodies, joints, strict=True))
    return (Link(model.body(1).name, none), *driven)


def _named(spec: mujoco.MjSpec, index: Any) -> str:
    geom = spec.geoms[index]
    geom.name = geom.name or f"{geom.parent.name}_geom{index}"
    return str(geom.name)
