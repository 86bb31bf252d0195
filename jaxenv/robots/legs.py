"""What a standing model tells of its legs: soles, knees, a gait, and how its joints share in it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from jaxenv.physics import build
from jaxenv.robots.description import Joint, Vector
from jaxenv.robots.simplifications import points
from jaxenv.robots.source import floats, joints_above, meets_floor, posed

_LEVEL = 0.03  # in standing heights; what is this near a foot's lowest point is its sole
_FLAT = 0.25  # rad; a sole may be this far from level at home
_POINT = 1e-4  # m; the radius of a sphere that marks a corner
_DIAGONALS = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
_LIFTS = {True: 0.09, False: 0.22}  # in leg lengths, by whether the robot is a biped
_ARM_SWING = 0.75  # rad per standing height of stride


@dataclasses.dataclass(frozen=True, kw_only=True)
class Leg:
    """A leg of a model file. What is left as None is found from the model at home.

    Attributes:
        foot: the body that it stands on.
        knee: the joint that lifts the foot.
        flexion: how far the knee turns from home to lift the foot, in rad and with its sign.
        gait_offset: where the leg is in the gait cycle when that starts, in [0, 1). A trot has 0
            for one diagonal pair and 0.5 for the other.
        soles: spheres to stand on in place of the foot's own shapes, as (x, y, z, radius) in the
            foot's frame, in m.
    """

    foot: str
    knee: str | None = None
    flexion: float | None = None
    gait_offset: float | None = None
    soles: Sequence[Vector] = ()


def sole_of(
    model: mujoco.MjModel, data: mujoco.MjData, foot: str, is_biped: bool
) -> tuple[list[int], list[Vector]]:
    """The ids of the geoms that a foot stands on, and spheres (x, y, z, radius) that mark them."""
    body = data.body(foot)
    turn = body.xmat.reshape(3, 3)
    geoms = np.flatnonzero(meets_floor(model) & (model.geom_bodyid == body.id))
    if not len(geoms):
        raise ValueError(
            f"No shape of the foot {foot!r} collides with the ground. Name another body, give the "
            "file that has the floor, or give Leg soles=[(x, y, z, radius), ...]."
        )
    balls = [_as_spheres(model, geom) for geom in geoms]
    bottoms = [body.xpos[2] + x[:, :3] @ turn[2] - x[:, 3] for x in balls]
    lowest = min(x.min() for x in bottoms)
    # A flat foot may stand on its toe or its heel at home.
    length = np.ptp(np.vstack(balls)[:, :3] @ turn[0])
    reach = lowest + _LEVEL * abs(lowest) + is_biped * _FLAT * length * (len(geoms) > 1) / 2
    own = [i for i, x in enumerate(bottoms) if x.min() <= reach]
    cloud = np.vstack([balls[i][bottoms[i] <= reach] for i in own])
    if len(cloud) > len(_DIAGONALS):
        level = cloud[:, :3] @ turn[:2].T
        level = (level - level.mean(axis=0)) / (np.ptp(level, axis=0) + 1e-9)
        cloud = cloud[(level @ _DIAGONALS.T).argmax(axis=0)]
    return geoms[own].tolist(), [floats(x) for x in cloud]


def completed(
    model: mujoco.MjModel,
    home: np.ndarray,
    legs: Sequence[Leg],
    soles: Sequence[Sequence[Vector]],
    driven: Sequence[str],
) -> list[Leg]:
    """With a knee, a flexion and a gait offset each. Neighbours step in turn, as in a trot."""
    data, is_biped = posed(model, home), len(legs) <= 2
    tips = [np.mean(x, axis=0)[:3] for x in soles]
    ahead, left, _ = np.transpose([_at(data, x.foot, y) for x, y in zip(legs, tips, strict=True)])
    result = []
    for i, leg in enumerate(legs):
        knee, flexion = leg.knee, leg.flexion
        if knee is None or flexion is None:
            knee, found = _knee(model, home, leg, tips[i], driven, _LIFTS[is_biped])
            flexion = found if flexion is None else flexion
        offset = leg.gait_offset
        if offset is None:
            rank = np.sum(((left < 0) == (left[i] < 0)) & (ahead > ahead[i]))
            offset = float((rank + (left[i] < 0)) % 2 / 2)
        if not (flexion and np.isfinite(flexion) and 0 <= offset < 1):
            raise ValueError(
                f"{leg.foot!r} needs a flexion other than 0, and gait_offset in [0, 1)."
            )
        result.append(dataclasses.replace(leg, knee=knee, flexion=flexion, gait_offset=offset))
    return result


def with_bipeds_roles(
    data: mujoco.MjData, joints: Sequence[Joint], in_legs: set[str], height: float
) -> list[Joint]:
    """Pitch joints of the legs move most, and each arm swings at its shoulder's pitch joint."""
    result, sides = [], set()
    for joint in joints:
        found = data.joint(joint.name)
        pitch, side, swing = found.xaxis[1], np.sign(found.xanchor[1]), 0.0
        mobility = 1.0 if abs(pitch) > 0.8 else 0.5
        if joint.name not in in_legs:
            is_shoulder = mobility == 1 and abs(found.xanchor[1]) > 0.08 * height
            if is_shoulder and side not in sides:
                sides.add(side)
                swing = float(side * np.sign(pitch) * _ARM_SWING / height)
            mobility = 0.5 if swing else 0.3
        result.append(dataclasses.replace(joint, mobility=mobility, swing=swing))
    return result


def _as_spheres(model: mujoco.MjModel, geom: Any) -> np.ndarray:
    """(n, 4) centres in the body's frame and radii, whose hull is the geom, or a box around it."""
    kind, radius, corners = model.geom_type[geom], model.geom_size[geom, 0], points(model, geom)
    if kind == build.SPHERE.value:
        return np.append(model.geom_pos[geom], radius)[None]
    if kind == build.CAPSULE.value:
        end = np.zeros(3)
        mujoco.mju_rotVecQuat(
            end, model.geom_size[geom, 1] * np.array(build.Z), model.geom_quat[geom]
        )
        return np.c_[model.geom_pos[geom] + np.array([end, -end]), [radius] * 2]
    return np.c_[corners, np.full(len(corners), _POINT)]


def _at(data: mujoco.MjData, body: str, point: np.ndarray) -> np.ndarray:
    return data.body(body).xpos + data.body(body).xmat.reshape(3, 3) @ point


def _knee(
    model: mujoco.MjModel,
    home: np.ndarray,
    leg: Leg,
    tip: np.ndarray,
    driven: Sequence[str],
    lift: float,
) -> tuple[str, float]:
    """The joint that shortens the leg by that share with the least turn, and that turn."""
    chain = [model.joint(x) for x in joints_above(model, model.body(leg.foot).id)]
    chain = [joint for joint in chain if joint.name in driven]
    data = posed(model, home)
    hip = data.xanchor[chain[0].id if chain else 0].copy()

    def length() -> float:
        mujoco.mj_kinematics(model, data)
        return float(np.linalg.norm(_at(data, leg.foot, tip) - hip))

    goal = (1 - lift) * length()
    # A joint at the hip may shorten the leg too, by swinging it past the first.
    far = [x for x in chain if np.linalg.norm(data.xanchor[x.id] - hip) > 0.35 * goal]
    candidates = [x for x in chain if x.name == leg.knee] if leg.knee else far
    for turn in np.outer(np.arange(1, 151) / 100, (1, -1)).ravel():
        for joint in candidates:
            data.qpos = home
            data.qpos[joint.qposadr] += turn
            angle = data.qpos[joint.qposadr[0]]
            if (not joint.limited or joint.range[0] <= angle <= joint.range[1]) and length() < goal:
                return joint.name, float(turn)
    raise ValueError(
        f"No joint shortens the leg of {leg.foot!r}. Give its Leg a knee and a flexion."
    )
