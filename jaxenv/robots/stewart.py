"""A Stewart platform: six legs between a base that slides and a free plate. Lengths are in m."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics import build

PLATE_RADIUS = 0.8
PLATE_HEIGHT = 1.1  # of its upper face, with the legs at the middle of their travel
_TRAVEL = 0.2
_DRAWN = {"contype": 0, "conaffinity": 0}


def _ring(radius: float, z: float, azimuths: tuple[float, float]) -> np.ndarray:
    angles = np.radians(np.add.outer([0, 120, 240], azimuths)).ravel()
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(6, z)])


_FEET = _ring(1.0, 0.155, (-135, -45))  # in the base's frame
_HEADS = _ring(0.612, -0.08, (-97.1, -82.9))  # in the plate's
_LEGS = _HEADS + np.array([0, 0, PLATE_HEIGHT]) - _FEET
_LENGTH = float(np.linalg.norm(_LEGS[0]))


def leg_extensions(roll: jax.Array, pitch: jax.Array) -> jax.Array:
    """(6,) those that turn the plate about its centre: about x, and then about y, in rad."""
    x, y, z = _HEADS.T
    y, z = y * jnp.cos(roll) - z * jnp.sin(roll), y * jnp.sin(roll) + z * jnp.cos(roll)
    x, z = x * jnp.cos(pitch) + z * jnp.sin(pitch), z * jnp.cos(pitch) - x * jnp.sin(pitch)
    legs = jnp.column_stack([x, y, z + PLATE_HEIGHT]) - _FEET.copy()
    return jnp.linalg.norm(legs, axis=-1) - _LENGTH


def add_platform(spec: mujoco.MjSpec) -> None:
    """Its servos are those of "leg0" to "leg5", then of the base's slides "base_x" and "base_y"."""
    base = spec.worldbody.add_body(name="base")
    disc = {"type": build.CYLINDER, **_DRAWN}
    base.add_geom(size=(1.1, 0.05), pos=(0, 0, 0.06), mass=500, rgba=build.CHARCOAL, **disc)
    plate = spec.worldbody.add_body(name="plate", pos=(0, 0, PLATE_HEIGHT))
    plate.add_freejoint(name="plate")
    plate.add_site(name="plate")
    plate.add_geom(size=(PLATE_RADIUS, 0.04), pos=(0, 0, -0.04), mass=30, rgba=build.SILVER, **disc)
    # MJX meets a sphere with a cylinder only roughly, so the ball rolls on an unseen square.
    square = (PLATE_RADIUS + 0.1, PLATE_RADIUS + 0.1, 0.04)
    plate.add_geom(
        type=build.BOX, size=square, pos=(0, 0, -0.04), mass=0, rgba=build.UNSEEN, **build.GROUND
    )
    for index in range(6):
        _add_leg(spec, index)
    for name, axis in (("base_x", build.X), ("base_y", build.Y)):
        base.add_joint(name=name, type=build.SLIDE, axis=axis)
        _add_servo(spec, name, stiffness=4e5, damping=2e4)


def _add_leg(spec: mujoco.MjSpec, index: int) -> None:
    """A universal joint, a slide, and a ball joint that closes the chain."""
    name = f"leg{index}"
    lower = spec.body("base").add_body(pos=_FEET[index], zaxis=_LEGS[index])
    for axis in (build.X, build.Y):
        lower.add_joint(axis=axis, damping=1)
    rod = {"type": build.CAPSULE, "mass": 3, **_DRAWN}
    lower.add_geom(fromto=(0, 0, 0, 0, 0, 0.7), size=[0.045], rgba=build.TEAL, **rod)
    upper = lower.add_body(name=name, pos=(0, 0, _LENGTH))
    upper.add_geom(fromto=(0, 0, -0.75, 0, 0, 0), size=[0.025], rgba=build.SILVER, **rod)
    # The armature is the motor's inertia, as it is felt through the screw.
    upper.add_joint(name=name, type=build.SLIDE, axis=build.Z, armature=100)
    upper.add_site(name=f"{name}_head")
    spec.body("plate").add_site(name=f"{name}_socket", pos=_HEADS[index])
    closure = spec.add_equality(type=mujoco.mjtEq.mjEQ_CONNECT, objtype=mujoco.mjtObj.mjOBJ_SITE)
    closure.name1, closure.name2 = f"{name}_head", f"{name}_socket"
    closure.solimp[:2] = build.FIRM
    _add_servo(spec, name, stiffness=8e4, damping=5e3).ctrlrange = (-_TRAVEL, _TRAVEL)


def _add_servo(
    spec: mujoco.MjSpec, joint: str, stiffness: float, damping: float
) -> mujoco.MjsActuator:
    servo = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    servo.set_to_position(kp=stiffness, kv=damping)
    return servo
