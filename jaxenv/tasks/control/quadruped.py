"""A round-bodied quadruped whose legs yaw, lift and extend."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask, at_least
from jaxenv.tasks.control.parts import Segment

_TORSO = (0.3, 0.27, 0.2)  # semi-axes
_TOE_RADIUS = 0.08
_HEIGHT_STEP = 0.01
_LEGS = {"front_left": (1, 1), "front_right": (1, -1), "back_right": (-1, -1), "back_left": (-1, 1)}
_PITCH_RANGES = {"hip": (-20, 60), "knee": (-60, 50), "ankle": (-45, 55)}


class Quadruped(SuiteTask):
    """Get up from a random attitude, and move forward.

    Attributes:
        speed: the speed along the torso's x axis that earns the full reward, in m/s.
    """

    substeps: int = 4
    speed: float = 0.5

    def scene(self) -> mujoco.MjSpec:
        contact: dict[str, Any] = {"solimp": parts.solimp(0.9, 0.99, 0.003), "solref": (0.01, 1)}
        spec = build.new_scene("quadruped", timestep=0.005, **contact)
        skin = spec.default.geom
        skin.solimp, skin.solref = contact["solimp"], contact["solref"]
        skin.condim, skin.density = 1, 500

        torso = spec.worldbody.add_body(name="torso", pos=(0, 0, 0.57))
        torso.add_freejoint(name="root")
        torso.add_site(name="imu")
        build.add_camera(torso, "side", eye=(1.2, -2.6, 1), target=(0, 0, -0.15))
        for name, y in (("right_eye", -0.07), ("left_eye", 0.07)):
            eye: dict[str, Any] = {"type": build.CYLINDER, "mass": 0, "rgba": build.CHARCOAL}
            parts.add_rod(torso, (0.1, y, 0.12), (0.31, y, 0.08), 0.05, name=name, **eye)
        torso.add_geom(
            name="torso", type=build.ELLIPSOID, size=_TORSO, density=1000, rgba=build.ORANGE
        )
        for leg in _LEGS:
            _add_leg(spec, torso, leg)
        build.tune_mjx(spec, contacts=16, planes_only=["right_eye", "left_eye", "torso"])
        return spec

    def readings(self) -> dict[str, Reading]:
        toes = [f"{leg}_toe" for leg in _LEGS]
        return {
            "up": Reading("framezaxis", body="torso"),
            "velocity": Reading("velocimeter", site="imu"),
            "acceleration": Reading("accelerometer", site="imu"),
            "spin": Reading("gyro", site="imu"),
            "toe_forces": Reading("force", site=toes),
            "toe_torques": Reading("torque", site=toes),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        """At the first whole centimetre of height at which nothing touches the floor."""
        quat = w, x, y, z = starts.random_turn(key)
        up = jnp.array([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])
        centres, radii = _rounded_ends(self.model)
        depth = jnp.maximum(
            (radii - (centres * up).sum(axis=1)).max(), jnp.linalg.norm(up * np.array(_TORSO))
        )
        height = _HEIGHT_STEP * jnp.ceil(depth / _HEIGHT_STEP)
        return Start(qpos={"root": jnp.hstack([0, 0, height, quat])})

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        joints = now.physics.qpos[7:], now.physics.qvel[6:], now.physics.act
        motion = now["velocity"], now["up"][2], now["acceleration"], now["spin"]
        loads = jnp.arcsinh(jnp.vstack([now["toe_forces"], now["toe_torques"]]))
        return jnp.hstack([*joints, *motion, loads.ravel()])

    def metrics(self, before: View, now: View) -> Values:
        speed = now["velocity"][0]
        return {
            "upright": at_least(now["up"][2], 1, margin=2),
            "moving": at_least(speed, self.speed, self.speed, at_margin=0.5),
            "speed": speed,
        }

    def reward_terms(self, before: View, now: View) -> Values:
        factors = self.metrics(before, now)
        return {"move": factors["upright"] * factors["moving"]}


def _add_leg(spec: mujoco.MjSpec, torso: mujoco.MjsBody, leg: str) -> None:
    (x, y), knee, ankle = _LEGS[leg], (0.3, 0, 0.11), (0.25, 0, -0.25)
    links = (
        Segment(f"{leg}_hip", (0.2 * x, 0.2 * y, 0), knee, 0.08),
        Segment(f"{leg}_knee", knee, ankle, 0.065),
        Segment(f"{leg}_ankle", ankle, (0, 0, -0.25), 0.055),
    )
    bodies = parts.add_chain(torso, links, rgba=build.TEAL)
    heading = math.atan2(y, x)
    bodies[0].quat = math.cos(heading / 2), 0, 0, math.sin(heading / 2)
    hinge: dict[str, Any] = {
        "damping": 30,
        "armature": 0.01,
        "solimp_limit": parts.solimp(0, 0.99, 0.01),
    }
    bodies[0].add_joint(name=f"{leg}_yaw", axis=build.Z, range=(-50, 50), **hinge)
    for body, limits in zip(bodies, _PITCH_RANGES.values(), strict=True):
        body.add_joint(name=body.name, axis=build.Y, range=limits, **hinge)
    toe = bodies[-1].add_body(name=f"{leg}_toe", pos=(0, 0, -0.3))
    parts.add_ball(toe, _TOE_RADIUS, friction=(1.5, 0.005, 0.0001), rgba=build.CHARCOAL)
    toe.add_site(name=toe.name)

    hip_joint, knee_joint, ankle_joint = joints = [body.name for body in bodies]
    parts.add_coupling(spec, f"{leg}_level", dict.fromkeys(joints, 0.333), width=0.01)
    parts.add_tendon(spec, f"{leg}_lift", {hip_joint: 0.5, ankle_joint: -0.5})
    parts.add_tendon(spec, f"{leg}_extend", {hip_joint: 0.25, knee_joint: -0.5, ankle_joint: 0.25})
    for name, reach in {"yaw": (-1, 1), "lift": (-1, 1.1), "extend": (-0.8, 0.8)}.items():
        servo = build.add_motor(spec, f"{leg}_{name}", gear=1)
        servo.set_to_position(kp=1000)
        servo.ctrlrange, servo.dyntype, servo.dynprm[0] = reach, mujoco.mjtDyn.mjDYN_FILTER, 0.1


def _rounded_ends(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The centres (n, 3), from the torso, and radii of the spheres that bound the legs at rest."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    legs = model.geom_bodyid > model.body("torso").id
    centres = data.geom_xpos[legs] - data.body("torso").xpos
    radii, half_lengths, _ = model.geom_size[legs].T
    along = half_lengths[:, None] * data.geom_xmat[legs, 2::3]
    return np.vstack([centres + along, centres - along]), np.tile(radii, 2)
