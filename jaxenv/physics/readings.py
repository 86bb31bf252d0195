"""Readings: the MuJoCo sensors that a task or a reward term asks for."""

import dataclasses
from collections.abc import Sequence

import mujoco

from jaxenv._util.checks import check_name

_FRAME = ("body", "site", "geom")
# The sensors that every engine computes, with the kinds of part that each can read.
_SENSORS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("framepos", "framequat", "framexaxis", "frameyaxis", "framezaxis"), _FRAME),
    **dict.fromkeys(("framelinvel", "frameangvel", "framelinacc", "frameangacc"), _FRAME),
    **dict.fromkeys(("subtreecom", "subtreelinvel", "subtreeangmom"), ("body",)),
    **dict.fromkeys(("gyro", "velocimeter", "accelerometer"), ("site",)),
    **dict.fromkeys(("force", "torque", "touch"), ("site",)),
    **dict.fromkeys(("actuatorpos", "actuatorvel", "actuatorfrc"), ("actuator",)),
    **dict.fromkeys(("tendonpos", "tendonvel"), ("tendon",)),
    "contact": ("geom", "body"),
    "contact_force": ("body", "geom"),
}
_RELATIVE = {name for name in _SENSORS if name.startswith("frame") and not name.endswith("acc")}
# A contact sensor's data, reduction and slots: "found" as it is, and "force" by "netforce".
_CONTACTS = {"contact": (1, 0, 1), "contact_force": (2, 3, 1)}

Names = str | Sequence[str]


@dataclasses.dataclass(frozen=True, init=False)
class Reading:
    """A quantity to read from the simulation, named as MuJoCo names its sensors.

    `Reading("framepos", body="torso")` has shape (3,), and
    `Reading("framelinvel", site=("left", "right"))` has shape (2, 3). A sensor with one value
    has no axis of its own. Units are SI.

    Args:
        sensor: the sensor's name in MJCF. "contact" counts a part's contacts, and
            "contact_force" is the net force (3,) of all contacts on a part, in the world's axes.
        relative_to: for frame sensors, the site or body whose frame replaces the world's;
            for the two of contacts, the only other geom or body that counts.
        **part: one of `body=`, `site=`, `geom=`, `actuator=` or `tendon=`, with a name or a
            sequence of names.
    """

    sensor: str
    kind: str
    names: str | tuple[str, ...]
    relative_to: str | None

    def __init__(self, sensor: str, *, relative_to: str | None = None, **part: Names) -> None:
        check_name("sensor", sensor, _SENSORS)
        if len(part) != 1 or not set(part) <= set(_SENSORS[sensor]) or not all(part.values()):
            options = " or ".join(f"{kind}=NAME" for kind in _SENSORS[sensor])
            raise ValueError(f"A {sensor!r} reading needs exactly one part: give {options}.")
        if relative_to is not None and sensor not in {*_RELATIVE, *_CONTACTS}:
            raise ValueError(f"A {sensor!r} reading has a fixed frame: leave out relative_to.")
        ((kind, names),) = part.items()
        names = names if isinstance(names, str) else tuple(names)
        vars(self).update(sensor=sensor, kind=kind, names=names, relative_to=relative_to)


def add_sensors(spec: mujoco.MjSpec, reading: Reading) -> list[mujoco.MjsSensor]:
    """Adds one sensor to `spec` for each part that `reading` names."""
    is_contact = reading.sensor in _CONTACTS
    sensor = "contact" if is_contact else reading.sensor
    options: dict[str, object] = {"type": getattr(mujoco.mjtSensor, f"mjSENS_{sensor.upper()}")}
    if is_contact:
        options["intprm"] = _CONTACTS[reading.sensor]
    # A contact's force is that on its second part.
    own, other = ("ref", "obj") if reading.sensor == "contact_force" else ("obj", "ref")
    options[f"{own}type"] = _object_type(reading, reading.kind)
    if reading.relative_to is not None:
        # Of two parts with one name, that of the later kind is meant.
        kinds = ("body", "site")
        if is_contact:
            kinds = ("body", "geom") if reading.kind == "geom" else ("geom", "body")
        kind_of = {name: kind for kind in kinds for name in _names_in(spec, kind)}
        check_name(" or ".join(kinds), reading.relative_to, kind_of)
        options[f"{other}type"] = _object_type(reading, kind_of[reading.relative_to])
        options[f"{other}name"] = reading.relative_to
    names = (reading.names,) if isinstance(reading.names, str) else reading.names
    for name in names:
        check_name(reading.kind, name, _names_in(spec, reading.kind))
    return [spec.add_sensor(**options, **{f"{own}name": name}) for name in names]


def _names_in(spec: mujoco.MjSpec, kind: str) -> set[str]:
    parts = getattr(spec, "bodies" if kind == "body" else f"{kind}s")
    return {part.name for part in parts if part.name}


def _object_type(reading: Reading, kind: str) -> mujoco.mjtObj:
    # To a frame sensor, MuJoCo's "body" is the inertial frame and "xbody" the body's own.
    if kind == "body" and reading.sensor.startswith("frame"):
        return mujoco.mjtObj.mjOBJ_XBODY
    return getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
