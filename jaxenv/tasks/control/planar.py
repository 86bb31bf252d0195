"""Building blocks for animals that move in the x-z plane."""

from typing import Any

import mujoco

from jaxenv.physics import build

_ROOT_AXES = {"rootx": build.X, "rootz": build.Z}


def add_torso(spec: mujoco.MjSpec, height: float, slides: tuple[str, str]) -> mujoco.MjsBody:
    """Adds a body that slides along x and z, in the order given, and then pitches."""
    torso = spec.worldbody.add_body(name="torso", pos=(0, 0, height))
    for name in slides:
        torso.add_joint(name=name, type=build.SLIDE, axis=_ROOT_AXES[name])
    torso.add_joint(name="rooty", axis=build.Y)
    return torso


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
