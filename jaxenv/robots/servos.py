"""A model's actuators as position servos whose controls are joint angles, in the joints' order."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import check_names
from jaxenv.physics import build
from jaxenv.robots.description import Joint, Motor
from jaxenv.robots.source import ByJoint, by_joint, floats, posed

Gains = dict[str, dict[str, float]]

_SETTINGS = ("stiffness", "servo_damping", "torque_limit")
_ON_JOINT = mujoco.mjtTrn.mjTRN_JOINT
_FILTERS = [getattr(mujoco.mjtDyn, f"mjDYN_{x}") for x in ("NONE", "FILTER", "FILTEREXACT")]
_LEAST_LAG = 0.025  # s; damping over stiffness, as on Unitree's robots


def add_missing_motors(spec: mujoco.MjSpec) -> None:
    """A file without actuators, as any URDF, gets one on each joint that follows no other."""
    followers = {x.name1 for x in spec.equalities if x.type == mujoco.mjtEq.mjEQ_JOINT}
    for joint in [] if spec.actuators else spec.joints:
        if joint.type in (build.SLIDE, mujoco.mjtJoint.mjJNT_HINGE) and joint.name not in followers:
            spec.add_actuator(target=joint.name, trntype=_ON_JOINT)


def sort_actuators(spec: mujoco.MjSpec) -> None:
    """Into the order of their joints, with any others last. Each gets a name."""
    order = {joint.name: index for index, joint in enumerate(spec.joints)}
    shelf = mujoco.MjSpec()
    copies = []
    for actuator in spec.actuators:
        build.copy_fields(actuator, copy := shelf.add_actuator())
        copies.append((actuator.name or actuator.target, copy))
        actuator.name = ""
    copies.sort(key=lambda x: order[x[1].target] if is_on_joint(x[1]) else len(order))
    targets = [copy.target for _, copy in copies]
    for target in {x for x in targets if targets.count(x) > 1}:
        raise ValueError(f"{target!r} has several actuators. Keep its servo or its motor alone.")
    for actuator, (name, copy) in zip(spec.actuators, copies, strict=True):
        build.copy_fields(copy, actuator)
        actuator.name = name


def is_on_joint(actuator: mujoco.MjsActuator) -> bool:
    return actuator.trntype in (_ON_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)


def given_gains(servo: Mapping[str, ByJoint] | None, joints: Collection[str]) -> Gains:
    check_names("servo setting", servo or {}, _SETTINGS)
    gains = {name: by_joint(name, (servo or {}).get(name, {}), joints) for name in _SETTINGS}
    for name, values in gains.items():
        for joint, value in values.items():
            if value < 0 or (value == 0 and name != "servo_damping"):
                raise ValueError(f"The {name} of {joint!r} must be above 0, not {value:g}.")
    return gains


def torque_limit(model: mujoco.MjModel, actuator: Any, gains: Gains) -> float | None:
    """On the joint, in N m or N: the one that is given, or else the least of the file's."""
    return max(np.abs(ends)) if (ends := _torque_range(model, actuator, gains)) else None


def _torque_range(model: mujoco.MjModel, actuator: Any, gains: Gains) -> tuple[float, ...]:
    joint, gear = actuator.trnid[0], actuator.gear[0]
    if given := gains["torque_limit"].get(model.joint(joint).name):
        return -given, given
    ranges = [gear * actuator.forcerange] if actuator.forcelimited else []
    if model.jnt_actfrclimited[joint]:
        ranges.append(model.jnt_actfrcrange[joint])
    if actuator.ctrllimited and not _is_servo(actuator):
        ranges.append(gear * actuator.gainprm[0] * actuator.ctrlrange)
    return floats([max(map(min, ranges)), min(map(max, ranges))]) if ranges else ()


def make_servos(
    spec: mujoco.MjSpec, home: np.ndarray, gains: Gains, firmness: Sequence[float], ratio: float
) -> list[Joint]:
    """Of the first actuators, one for each entry of `firmness`.

    A torque motor's stiffness defaults to its limit times its `firmness`, in 1/rad, and its damping
    to that damping `ratio` with the joint's inertia. Both are capped to stay stable.
    """
    model = spec.compile()
    mass, timestep, joints = _mass_matrix(model, home), model.opt.timestep, []
    lightest = 1 / np.diag(np.linalg.inv(mass))  # with all other joints free
    for edited, per_limit in zip(spec.actuators, firmness, strict=False):
        actuator = model.actuator(edited.id)
        _check_actuator(model, edited, actuator)
        joint, gear = model.joint(actuator.trnid[0]), actuator.gear[0]
        dof, limit = joint.dofadr[0], torque_limit(model, actuator, gains)
        own = {name: x[joint.name] for name, x in gains.items() if joint.name in x}
        if is_servo := _is_servo(actuator):
            stiffness, damping = -actuator.biasprm[1:3] * gear**2
        else:
            if limit is None and "stiffness" not in own:
                raise ValueError(
                    f"The file gives the motor of {joint.name!r} no limit to choose gains by. "
                    "Give servo= a torque_limit or a stiffness."
                )
            span = np.ptp(joint.range) if joint.type == build.SLIDE.value and joint.limited else 1
            stiffness = min(per_limit * (limit or 0) / span, 0.25 * lightest[dof] / timestep**2)
            stiffness = own.get("stiffness", stiffness)
            damping = max(2 * ratio * np.sqrt(stiffness * mass[dof, dof]), _LEAST_LAG * stiffness)
            damping = min(damping, 0.4 * lightest[dof] / timestep)
        stiffness, damping = own.get("stiffness", stiffness), own.get("servo_damping", damping)
        if is_servo:
            _take_angles(edited, actuator)
        if limit and (not is_servo or "torque_limit" in own):
            edited.forcelimited = True
            edited.forcerange = np.sort(_torque_range(model, actuator, gains) / gear)
        if "torque_limit" in own:
            spec.joint(joint.name).actfrclimited = False
        if not is_servo:
            edited.ctrllimited, edited.ctrlrange = False, (0, 0)
        edited.biastype, edited.inheritrange = mujoco.mjtBias.mjBIAS_AFFINE, 0
        edited.gainprm[0] = stiffness / gear
        edited.biasprm[:3] = 0, -stiffness / gear**2, -damping / gear**2
        passive = joint.armature[0], joint.damping[0]
        motor = Motor(*floats([limit or stiffness, stiffness, damping, *passive, abs(gear)]))
        joints.append(_described(joint, motor, home, edited.name))
    return joints


def longest_timestep(spec: mujoco.MjSpec, home: np.ndarray, gains: Gains) -> float:
    """At which the servos are stable, by the test for a damped spring under semi-implicit Euler."""
    model = spec.compile()
    mass, springs, dampers = _mass_matrix(model, home), np.zeros(model.nv), np.zeros(model.nv)
    for actuator in filter(is_on_joint, spec.actuators):
        dof = model.joint(actuator.target).dofadr[0]
        springs[dof], dampers[dof] = -model.actuator_biasprm[actuator.id, 1:3]
        springs[dof], dampers[dof] = (x[dof] * actuator.gear[0] ** 2 for x in (springs, dampers))
    is_implicit = "IMPLICIT" in mujoco.mjtIntegrator(model.opt.integrator).name
    calming = model.dof_damping + (dampers if is_implicit else -dampers)
    longest, own = 0.0, model.opt.timestep
    for step in np.geomspace(1e-5, 0.1, 200):
        if np.linalg.eigvalsh(4 * mass + np.diag(2 * step * calming - step**2 * springs))[0] < 0:
            break
        longest = float(step)
    if longest < own and (gains["stiffness"] or gains["servo_damping"]):
        raise ValueError(
            f"With the gains in servo=, the robot is unstable at the file's timestep of {own:g} s. "
            f"Lower them, or give the file more armature or a timestep under {longest:.2g} s."
        )
    return max(longest, own)  # the file's own servos are as stable as they are in MuJoCo


def _described(joint: Any, motor: Motor, home: np.ndarray, actuator: str) -> Joint:
    low, high = floats(joint.range * joint.limited)  # MuJoCo takes a range of (0, 0) for none
    angle = float(home[joint.qposadr[0]])
    if low < high and not low <= angle <= high:
        raise ValueError(f"The home of {joint.name!r}, {angle:g}, is not in {low:g} to {high:g}.")
    slides, axis, pos = bool(joint.type == build.SLIDE.value), floats(joint.axis), floats(joint.pos)
    return Joint(
        joint.name, axis, (low, high), motor, angle, slides=slides, pos=pos, actuator=actuator
    )


def _is_servo(actuator: Any) -> bool:
    return bool(actuator.biastype == mujoco.mjtBias.mjBIAS_AFFINE.value and actuator.biasprm[1] < 0)


def _check_actuator(model: mujoco.MjModel, edited: mujoco.MjsActuator, actuator: Any) -> None:
    is_motor = edited.biastype == mujoco.mjtBias.mjBIAS_NONE or not actuator.biasprm.any()
    if not (
        is_on_joint(edited)
        and model.jnt_type[actuator.trnid[0]] >= build.SLIDE.value
        and edited.gaintype == mujoco.mjtGain.mjGAIN_FIXED
        and edited.dyntype in _FILTERS[: 1 if is_motor else None]
        and (is_motor or _is_servo(actuator))
        and actuator.gainprm[0] * actuator.gear[0]
    ):
        raise ValueError(
            f"The task sets joint angles, but the actuator {edited.name!r} is no position servo or "
            "torque motor on a hinge or slide. Make it one, or write a Task with this scene."
        )


def _take_angles(edited: mujoco.MjsActuator, actuator: Any) -> None:
    """Turns a servo's ranges from its own units into the angles at which it then rests."""
    (offset, spring), gain, gear = actuator.biasprm[:2], actuator.gainprm[0], actuator.gear[0]
    for kind in ("ctrl", "act"):
        if getattr(actuator, f"{kind}limited"):
            angles = -(gain * getattr(actuator, f"{kind}range") + offset) / (spring * gear)
            setattr(edited, f"{kind}range", np.sort(angles))


def _mass_matrix(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    data, mass = posed(model, qpos), np.zeros((model.nv, model.nv))
    mujoco.mj_forward(model, data)
    for row, unit in zip(mass, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    return mass
