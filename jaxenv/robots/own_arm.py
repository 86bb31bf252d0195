"""An arm with a gripper from a model file."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import check_names
from jaxenv._util.files import PathLike
from jaxenv.physics import build
from jaxenv.robots import servos, simplifications, source
from jaxenv.robots.arm import PANDAS_REACH, Arm
from jaxenv.robots.description import Inertia, Joint, Link
from jaxenv.robots.grippers import Survey, fit_fingertips
from jaxenv.robots.source import ByJoint, Source, floats

SIMPLIFICATIONS = ("fingertips_only", *simplifications.FOR_ANY)

_FIRMNESS = 10.0  # 1/rad; a torque motor's stiffness over its limit
# Where the Panda's tool waits, and which way it and its fingers' line then point.
_DOWN = (0.46, 0, 0.26), (0, 0, -1), None
_LEVEL = (0.39, 0, 0.6), (1, 0, 0), (0, 0, 1)
_SUNK = 0.02  # m; how far a base may lie below its table's top
_TRIES, _ITERATIONS = 24, 150


def arm_from_mjcf(
    path: PathLike,
    *,
    name: str,
    fingers: Sequence[str],
    home: str | Mapping[str, float] | None = None,
    yaw: float = 0.0,
    servo: Mapping[str, ByJoint] | None = None,
    simplify: str | Sequence[str] = (),
) -> Arm:
    """The arm in an MJCF or URDF file, as it is, for the `robot=` of `Reach`, `Lift` and `Cabinet`.

    Each hinge up to the hand needs an actuator, and the gripper one more. The tool point, the
    gripper's travel and the arm's reach are measured from the model.

    Args:
        path: the file.
        name: the arm's name.
        fingers: the two bodies whose shapes grip. One may be the hand itself, as a fixed jaw.
        home: where it waits: a keyframe's name, or angles in rad by joint or pattern. By default
            its tool points down over the workspace.
        yaw: how far to turn the base about z, in rad, so that the arm works toward x.
        servo: gains and limits, as for `from_mjcf`.
        simplify: any of "fingertips_only", "no_self_collisions", "primitives" and
            "converged_solver".
    """
    given: dict[str, Any] = {"fingers": fingers, "home": home, "yaw": yaw, "servo": servo}
    names = simplifications.chosen(simplify, SIMPLIFICATIONS)
    spec = source.read_model(path)
    model = spec.compile()
    check_names("finger body", fingers, [body.name for body in spec.bodies[1:]])
    if isinstance(fingers, str) or len(set(fingers)) != 2:
        raise ValueError("fingers must name two bodies.")
    base = spec.bodies[model.body(fingers[0]).rootid[0]]
    if len(base.find_all("joint")) < model.njnt or source.FREE in model.jnt_type:
        raise ValueError("The model must be one fixed arm, with no free joint and no other joints.")
    pose = source.home_pose(model, {} if home is None else home)
    pose = np.clip(pose, *_bounds(model)) if home is None else pose
    turn = np.zeros(4)
    mujoco.mju_mulQuat(turn, [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)], model.body_quat[base.id])
    source.place(base, model.body_pos[base.id] - (0, 0, _table_height(model, base.id)), turn)
    source.isolate(spec, base)
    servos.add_missing_motors(spec)
    servos.sort_actuators(spec)

    hinges = _hinges(spec, fingers)
    driven = [x.target for x in spec.actuators if servos.is_on_joint(x)]
    gains = servos.given_gains(servo, driven)
    joints = servos.make_servos(spec, pose, gains, [_FIRMNESS] * len(driven), ratio=1.0)
    survey = Survey(spec.compile(), pose, hinges, fingers)
    size = _reach(survey.model, hinges, survey.hand, survey.tip) / PANDAS_REACH
    gripper, tool, opened = survey.measure(size)
    source.add_frame(spec, spec.bodies[survey.hand], alias="tool", **tool)
    if "fingertips_only" in names or "primitives" in names:
        fit_fingertips(spec, survey)
    model = spec.compile()
    own = source.solid_geoms(model) & np.isin(
        model.geom_bodyid, [model.body(x).id for x in fingers]
    )
    down = _solve(model, opened, hinges, size, *_DOWN)
    if (above := source.posed(model, down).site(source.FRAME).xpos[2]) > 1.5 * size * _DOWN[0][2]:
        raise ValueError(
            f"The tool stays {above:.2f} m above the floor where the tasks work. Put the base at "
            "z = 0 or on a table, and check yaw=."
        )
    down = down if home is None else opened
    only = np.flatnonzero(own).tolist() if "fingertips_only" in names else None
    level = _solve(model, down, hinges, size, *_LEVEL)
    simplifications.apply(spec, names, down, only)

    model = spec.compile()
    data = source.posed(model, down)
    finger = dataclasses.replace(joints[0], name=gripper.joint, slides=False)
    joints = [
        dataclasses.replace(x, home=float(data.joint(x.name).qpos[0]))
        for x in (*joints[: len(hinges)], finger)
    ]
    kept = Source.of(
        spec,
        down,
        [joint.name for joint in joints],
        longest_timestep=servos.longest_timestep(spec, down, gains),
        simplify=names,
        remake=functools.partial(arm_from_mjcf, path, name=name, **given),
    )
    shoulder = floats(data.xanchor[hinges[0], :2])
    return Arm(
        name,
        _links(data, base.name, joints),
        tool=0.0,
        level=floats(level[model.jnt_qposadr[hinges]]),
        size=size,
        origin=shoulder,
        gripper=gripper,
        source=kept,
    )


def _table_height(model: mujoco.MjModel, base: int) -> float:
    """Of the scenery below the base, which the task's floor replaces; 0 if there is none."""
    model = copy.copy(model)
    model.geom_group[:] = model.body_rootid[model.geom_bodyid] == base
    above, scenery = model.body_pos[base] + (0, 0, _SUNK), np.eye(6, dtype="B")[0]
    data, down = source.posed(model, model.qpos0), np.array([0.0, 0, -1])
    drop = mujoco.mj_ray(model, data, above, down, scenery, True, -1, None)
    return round(above[2] - drop, 9) if drop >= 0 else 0.0


def _hinges(spec: mujoco.MjSpec, fingers: Sequence[str]) -> list[int]:
    """The ids of the driven joints that move both fingers."""
    model = spec.compile()
    first, second = (source.joints_above(model, model.body(x).id) for x in fingers)
    targets = [actuator.target for actuator in spec.actuators]
    hinges = [x for x in first if x in second and model.joint(x).name in targets]
    if not hinges or [model.joint(x).name for x in hinges] != targets[:-1]:
        raise ValueError(
            f"The arm needs an actuator on each joint up to the hand, and one for the gripper, but "
            f"it has {len(hinges)} and {len(targets) - len(hinges)}. Couple the fingers by an "
            "equality or a tendon, or check fingers=."
        )
    if model.na or (model.jnt_type[hinges] != mujoco.mjtJoint.mjJNT_HINGE.value).any():
        raise ValueError("The arm's joints must be hinges, and its actuators have no activations.")
    return hinges


def _bounds(model: mujoco.MjModel) -> np.ndarray:
    """(2, nq) the least and the greatest of each position."""
    bounds = np.repeat([[-np.pi], [np.pi]], model.nq, axis=1)
    limited = model.jnt_limited.astype(bool) & (model.jnt_type >= build.SLIDE.value)
    bounds[:, model.jnt_qposadr[limited]] = model.jnt_range[limited].T
    return bounds


def _reach(model: mujoco.MjModel, hinges: list[int], hand: int, tip: np.ndarray) -> float:
    """How far the fingertips get from the first hinge's axis, in m."""
    data, slots = source.posed(model, model.qpos0), model.jnt_qposadr[hinges]
    low, high = _bounds(model)[:, slots]
    best, angles, rng = 0.0, (low + high) / 2, np.random.default_rng(0)
    for spread in np.geomspace(1, 0.01, 2000):
        data.qpos[slots] = np.clip(angles + spread * rng.normal(size=len(slots)), low, high)
        mujoco.mj_kinematics(model, data)
        way = data.xpos[hand] + data.xmat[hand].reshape(3, 3) @ tip - data.xanchor[hinges[0]]
        if (reach := float(np.linalg.norm(way[:2]))) > best:
            best, angles = reach, data.qpos[slots]
    return round(best, 3)


def _solve(
    model: mujoco.MjModel,
    start: np.ndarray,
    hinges: list[int],
    size: float,
    place: Any,
    along: Any,
    across: Any,
) -> np.ndarray:
    """A `qpos` with the tool near a pose, far from the joints' limits, and touching nothing."""
    data, rng = source.posed(model, start), np.random.default_rng(0)
    slots, dofs, site = model.jnt_qposadr[hinges], model.jnt_dofadr[hinges], data.site(source.FRAME)
    goal = np.r_[data.xanchor[hinges[0], :2], 0] + size * np.array(place)
    (low, high), jacobian, found = _bounds(model)[:, slots], np.zeros((6, model.nv)), []
    middle, half = (low + high) / 2, (high - low) / 2
    for _ in range(_TRIES):
        data.qpos[slots] = middle + np.minimum(half, np.pi) * rng.uniform(-0.7, 0.7, len(slots))
        for _ in range(_ITERATIONS):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site.id)
            _, line, tool = site.xmat.reshape(3, 3).T
            turn = np.cross(tool, along)
            turn += 0 if across is None else np.cross(line, across) * np.sign(line @ across)
            scales = np.repeat([4 / size, 1], 3)
            error, rows = (
                scales * np.r_[goal - site.xpos, turn],
                scales[:, None] * jacobian[:, dofs],
            )
            centring = 1e-3 * (middle - data.qpos[slots])
            step = np.linalg.solve(
                rows.T @ rows + 0.05 * np.eye(len(dofs)), rows.T @ error + centring
            )
            data.qpos[slots] = np.clip(
                data.qpos[slots] + np.clip(step, -0.3, 0.3),
                middle - 0.9 * half,
                middle + 0.9 * half,
            )
        mujoco.mj_collision(model, data)
        strain = np.mean(((data.qpos[slots] - middle) / half) ** 2)
        miss = np.linalg.norm(error) + 1 - tool @ along
        found.append((miss + 0.2 * strain + 0.5 * data.ncon, data.qpos.copy()))
    return min(found, key=lambda x: x[0])[1]


def _links(data: mujoco.MjData, base: str, joints: list[Joint]) -> tuple[Link, ...]:
    """A chain of hinges about z that ends in the tool's frame, and then a finger."""
    none = Inertia(0, (0, 0, 0), (0, 0, 0))
    links, place, turn = [Link(base, none)], np.zeros(3), np.eye(3)
    for joint in (*joints[:-1], None):
        if joint:
            quat, found = np.zeros(4), data.joint(joint.name)
            mujoco.mju_quatZ2Vec(quat, found.xaxis)
            pos, frame = found.xanchor, simplifications.matrix_of(quat)
        else:
            pos, frame = data.site(source.FRAME).xpos, data.site(source.FRAME).xmat.reshape(3, 3)
        half, quat = joint.home / 2 if joint else 0, np.zeros(4)
        back = simplifications.matrix_of(np.array([np.cos(half), 0, 0, -np.sin(half)]))
        mujoco.mju_mat2Quat(quat, (turn.T @ frame @ back).ravel())
        name, offset = f"{joint.name} link" if joint else "hand", floats(turn.T @ (pos - place))
        links.append(Link(name, none, (), links[-1].name, offset, floats(quat), joint))
        place, turn = pos, frame
    return (*links, Link("finger", none, parent="hand", joint=joints[-1]))
