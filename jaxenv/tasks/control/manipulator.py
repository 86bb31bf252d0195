"""A planar arm with a gripper, and a ball."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import Goal, SuiteTask
from jaxenv.tasks.control.parts import ORIGIN, Segment
from jaxenv.tasks.tolerance import tolerance

_CLOSE = 0.01
_TARGET_DEPTH = 0.001  # dm_control's target lies this far behind the plane
_IN_HAND_SHARE = _IN_TARGET_SHARE = 0.1
_CONTACT: dict[str, Any] = {
    "friction": (0.7, 0.005, 0.0001),
    "solimp": parts.solimp(0.9, 0.97, 0.001),
    "solref": (0.005, 1),
}
# By its joint: a link, the joint's range, its damping and its gear.
_ARM = {
    "root": (Segment("upper_arm", (0, 0, 0.4), (0, 0, 0.18), 0.02), (0, 0), 2, 12),
    "shoulder": (Segment("middle_arm", (0, 0, 0.18), (0, 0, 0.15), 0.017), (-160, 160), 1.5, 8),
    "elbow": (Segment("lower_arm", (0, 0, 0.15), (0, 0, 0.12), 0.014), (-160, 160), 1, 4),
    "wrist": (Segment("hand", (0, 0, 0.12), (0, 0, 0.03), 0.011), (-140, 140), 0.5, 2),
}
_DIGITS = {"thumb": (0.03, (0, -90, 0)), "finger": (-0.03, (0, 90, 180))}
_BALL = ("ball_x", "ball_z", "ball_y")


class Manipulator(SuiteTask):
    """Bring the ball to the target.

    One episode in ten starts with the ball in the hand, and one with it in the target.
    `buffers.target` is (x, z, angle); the angle is observed, but earns nothing.
    """

    substeps: int = 10

    Buffers = Goal

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("manipulator", timestep=0.001, **_CONTACT)
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        world, skin = spec.worldbody, spec.default.geom
        for name, value in _CONTACT.items():
            setattr(skin, name, value)
        skin.density, skin.rgba = 500, build.TEAL
        build.add_camera(world, "front", eye=(0, -1.5, 0.55), target=(0, 0, 0.42))
        for side in (-1, 1):
            slope = {"pos": (0.682843 * side, 0, 0.282843), "zaxis": (-side, 0, 1)}
            world.add_geom(type=build.PLANE, size=(0.4, 0.2, 1), rgba=build.SILVER, **slope)

        arm = parts.add_chain(world, (link for link, *_ in _ARM.values()))
        parts.add_axle(arm[0], 0.024, 0.022, mass=0, contype=0, conaffinity=0)
        for body, (joint, (_, limits, damping, gear)) in zip(arm, _ARM.items(), strict=True):
            _add_hinge(body, joint, limits, damping=damping)
            build.add_motor(spec, joint, gear)
        _add_gripper(spec, arm[-1])

        ball = world.add_body(name="ball", pos=(0.4, 0, 0.4))
        ball.add_joint(name="ball_x", type=build.SLIDE, axis=build.X, ref=0.4)
        ball.add_joint(name="ball_z", type=build.SLIDE, axis=build.Z, ref=0.4)
        ball.add_joint(name="ball_y", axis=build.Y)
        parts.add_ball(ball, 0.022, density=1000, rgba=build.ORANGE)
        build.tune_mjx(spec, contacts=20)
        return spec

    def readings(self) -> dict[str, Reading]:
        return {
            "touch": Reading("touch", site=("palm", "finger", "thumb", "fingertip", "thumbtip")),
            "hand_pos": Reading("framepos", body="hand"),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        qpos, qvel, target = starts.collision_free(self.model, key, _scatter)
        return Start(qpos=qpos, qvel=qvel, buffers=Goal(target))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        joints = [*_ARM, "finger", "fingertip", "thumb", "thumbtip"]
        angles = now.joint_pos(joints)
        arm = jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=1).ravel(), now.joint_vel(joints)
        x, _, z = now["hand_pos"]
        hand = _planar_pose(x, z, -now.joint_pos(list(_ARM)).sum())
        ball = _planar_pose(*now.joint_pos(_BALL)), now.joint_vel(_BALL)
        return jnp.hstack(
            [*arm, jnp.log1p(now["touch"]), hand, *ball, _planar_pose(*now.buffers.target)]
        )

    def metrics(self, before: View, now: View) -> Values:
        offset = (now.buffers.target - now.joint_pos(_BALL))[:2]
        distance = jnp.linalg.norm(jnp.append(offset, _TARGET_DEPTH))
        return {"distance": distance, "success": distance <= _CLOSE}

    def reward_terms(self, before: View, now: View) -> Values:
        distance = self.metrics(before, now)["distance"]
        return {"bring": tolerance(distance, 0, _CLOSE, margin=2 * _CLOSE)}

    def markers(self, buffers: Goal) -> list[Marker]:
        return [Marker.sphere(jnp.insert(buffers.target[:2], 1, _TARGET_DEPTH), 0.02)]


def _planar_pose(x: jax.Array, z: jax.Array, angle: jax.Array) -> jax.Array:
    """A position, and the w and y of the quaternion that turns by `angle` about y."""
    return jnp.array([x, z, jnp.cos(angle / 2), jnp.sin(angle / 2)])


def _add_hinge(body: mujoco.MjsBody, name: str, limits: parts.Point, **spring: float) -> None:
    joint = body.add_joint(name=name, axis=(0, -1, 0), range=limits, **spring)
    joint.solimp_limit, joint.solref_limit = parts.solimp(0, 0.99, 0.01), (0.005, 1)


def _add_gripper(spec: mujoco.MjSpec, hand: mujoco.MjsBody) -> None:
    hand.add_site(name="grasp", pos=(0, 0, 0.065))
    hand.add_site(name="palm", type=build.BOX, size=(0.025, 0.005, 0.008), pos=(0, 0, 0.043))
    # dm_control marks the point of a pinch with a body, whose milligram counts.
    hand.add_body(
        pos=(0, 0, 0.09), explicitinertial=True, ipos=ORIGIN, mass=1e-6, inertia=[1e-12] * 3
    )
    for name, (x, euler) in _DIGITS.items():
        parts.add_rod(hand, (0, 0, 0.03), (x, 0, 0.045), 0.008)
        digit = hand.add_body(name=name, pos=(x, 0, 0.045), euler=euler)
        _add_hinge(digit, name, (-10, 60), damping=0.5)
        parts.add_rod(digit, ORIGIN, (0.02, 0, -0.01), 0.007)
        parts.add_rod(digit, (0.02, 0, -0.01), (0.04, 0, -0.01), 0.007)
        digit.add_site(
            name=name,
            type=build.BOX,
            size=(0.018, 0.005, 0.005),
            pos=(0.022, 0, -0.002),
            euler=(0, 15, 0),
        )
        tip = digit.add_body(name=f"{name}tip", pos=(0.05, 0, -0.01))
        _add_hinge(tip, tip.name, (-40, 20), damping=0.01, stiffness=0.01)
        for offset in (-0.003, 0.003):
            parts.add_ball(tip, 0.008, pos=(offset, 0, 0), rgba=build.CHARCOAL)
        tip.add_site(
            name=tip.name, type=build.BOX, size=(0.012, 0.005, 0.008), pos=(0.003, 0, 0.003)
        )
    parts.add_tendon(spec, "grasp", {"thumb": 0.5, "finger": 0.5})
    parts.add_coupling(spec, "mirror", {"thumb": -0.5, "finger": 0.5}, width=0.001)
    build.add_motor(spec, "grasp", gear=2)


def _scatter(data: mujoco.MjData, rng: np.random.Generator) -> np.ndarray:
    """As in dm_control, the speed of a refused throw stays for a ball that is then placed."""
    starts.propose_pose(data, rng)
    data.joint("finger").qpos = data.joint("thumb").qpos
    target = np.array([rng.uniform(-0.4, 0.4), rng.uniform(0.1, 0.4), rng.uniform(-np.pi, np.pi)])
    chance, ball = rng.random(), data.qpos[-3:]
    if chance < _IN_HAND_SHARE:
        mujoco.mj_kinematics(data.model, data)
        grasp = data.site("grasp")
        ball[:] = *grasp.xpos[::2], np.pi - math.atan2(grasp.xmat[6], grasp.xmat[0])
    elif chance < _IN_HAND_SHARE + _IN_TARGET_SHARE:
        ball[:] = target
    else:
        ball[:] = rng.uniform(-0.5, 0.5), rng.uniform(0, 0.7), rng.uniform(0, 2 * np.pi)
        data.joint("ball_x").qvel = rng.uniform(-5, 5)
    return target
