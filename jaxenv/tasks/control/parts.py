"""Building blocks of the suite's models."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import mujoco

from jaxenv.physics import build

Point = Sequence[float]

ORIGIN = (0, 0, 0)
_ROOT_AXES = {"rootx": build.X, "rootz": build.Z}


class Segment(NamedTuple):
    """A body at `origin` in its parent's frame, with a capsule from `start` to `end` in its own."""

    name: str
    origin: Point
    end: Point
    radius: float
    start: Point = ORIGIN


def add_chain(
    parent: mujoco.MjsBody, links: Iterable[Segment], **geom: Any
) -> list[mujoco.MjsBody]:
    """Adds each link to the one before it. The caller gives them their joints."""
    bodies = [parent]
    for link in links:
        bodies.append(bodies[-1].add_body(name=link.name, pos=link.origin))
        add_rod(bodies[-1], link.start, link.end, link.radius, name=link.name, **geom)
    return bodies[1:]


def add_rod(body: mujoco.MjsBody, start: Point, end: Point, radius: float, **geom: Any) -> None:
    body.add_geom(**{"type": build.CAPSULE} | geom, fromto=[*start, *end], size=[radius])


def add_ball(body: mujoco.MjsBody, radius: float, **geom: Any) -> None:
    body.add_geom(type=build.SPHERE, size=[radius], **geom)


def add_axle(body: mujoco.MjsBody, radius: float, half_length: float, **geom: Any) -> None:
    """Adds a cylinder along y, through the body's origin."""
    ends = (0, -half_length, 0), (0, half_length, 0)
    add_rod(body, *ends, radius, type=build.CYLINDER, rgba=build.CHARCOAL, **geom)


def add_capsule(
    body: mujoco.MjsBody,
    radius: float,
    half_length: float,
    centre: tuple[float, float] = (0, 0),
    pitch: float = 0,
    **geom: Any,
) -> None:
    """Adds a capsule around `centre` (x, z), tilted `pitch` degrees from the vertical."""
    position, size = (centre[0], 0, centre[1]), (radius, half_length)
    body.add_geom(type=build.CAPSULE, size=size, pos=position, euler=(0, pitch, 0), **geom)


def add_torso(spec: mujoco.MjSpec, height: float, slides: tuple[str, str]) -> mujoco.MjsBody:
    """Adds a body that slides along x and z, in the order given, and then pitches."""
    torso = spec.worldbody.add_body(name="torso", pos=(0, 0, height))
    for name in slides:
        torso.add_joint(name=name, type=build.SLIDE, axis=_ROOT_AXES[name])
    torso.add_joint(name="rooty", axis=build.Y)
    return torso


def add_tendon(
    spec: mujoco.MjSpec, name: str, shares: Mapping[str, float], **spring: float
) -> None:
    """Adds a tendon whose length is the sum of each joint's position times its share."""
    tendon = spec.add_tendon(name=name, **spring)
    for joint, share in shares.items():
        tendon.wrap_joint(joint, share)


def add_coupling(spec: mujoco.MjSpec, name: str, shares: Mapping[str, float], width: float) -> None:
    """Holds such a sum at zero, with a stiffness that is full at an error of `width`."""
    add_tendon(spec, name, shares)
    spec.add_equality(
        type=mujoco.mjtEq.mjEQ_TENDON,
        name1=name,
        solref=(0.005, 0.5),
        solimp=solimp(0.95, 0.99, width),
    )


def solimp(least: float, most: float, width: float) -> tuple[float, ...]:
    """A constraint's impedance, with MuJoCo's default curve."""
    return least, most, width, 0.5, 2


def table_scene(name: str) -> mujoco.MjSpec:
    """A fenced square, seen from above, in which nothing collides."""
    spec = build.new_scene(name, timestep=0.02, disable="contact")
    build.add_camera(spec.worldbody, "top", eye=(0, -0.25, 0.8))
    corners = [
        (x, y, 0.01) for x, y in ((-0.31, -0.31), (0.31, -0.31), (0.31, 0.31), (-0.31, 0.31))
    ]
    for index, corner in enumerate(corners):
        add_rod(spec.worldbody, corners[index - 1], corner, 0.01, rgba=build.CHARCOAL)
    return spec
