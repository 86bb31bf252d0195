"""A humanoid with 21 motors."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.mirror import Mirror
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask, at_least, small_control
from jaxenv.tasks.control.parts import Segment
from jaxenv.tasks.tolerance import tolerance

_STANDING_HEIGHT = 1.4  # of the head
_SIDES = {"right": -1, "left": 1}
_STRONG, _STIFF = {"damping": 5, "stiffness": 10}, {"damping": 5, "stiffness": 20}
_WAIST_GEARS = {"abdomen_y": 40, "abdomen_z": 40, "abdomen_x": 40}
_LEG_GEARS = {"hip_x": 40, "hip_z": 40, "hip_y": 120, "knee": 80, "ankle_x": 20, "ankle_y": 20}
_ARM_GEARS = {"shoulder1": 20, "shoulder2": 20, "elbow": 40}
_REVERSED = ("abdomen_z", "abdomen_x", "ankle_x", "shoulder1", "shoulder2")  # in a mirror


class Humanoid(SuiteTask):
    """Get up from a random pose, and stand still or move in any direction.

    Attributes:
        speed: the horizontal speed that earns the full reward, in m/s; None to stand still.
    """

    substeps: int = 5
    speed: float | None = 1.0

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("humanoid", timestep=0.005)
        skin = spec.default.geom
        skin.condim, skin.friction[0], skin.rgba = 1, 0.7, build.ORANGE
        skin.solimp, skin.solref = parts.solimp(0.9, 0.99, 0.003), (0.015, 1)

        chest = Segment("torso", (0, 0, 1.5), (0, 0.07, 0), 0.07, (0, -0.07, 0))
        (torso,) = parts.add_chain(spec.worldbody, [chest])
        torso.add_freejoint(name="root")
        build.add_camera(torso, "side", eye=(0, -3, 0.2), target=(0, 0, -0.55))
        parts.add_rod(torso, (-0.01, -0.06, -0.12), (-0.01, 0.06, -0.12), 0.06)
        parts.add_ball(torso.add_body(name="head", pos=(0, 0, 0.19)), 0.09)
        pelvis = _add_waist(torso)
        for side in _SIDES:
            _add_leg(pelvis, side)
            _add_arm(torso, side)
        limbs = itertools.product((_LEG_GEARS, _ARM_GEARS), _SIDES)
        gears = {f"{side}_{joint}": gear for limb, side in limbs for joint, gear in limb.items()}
        for joint, gear in (_WAIST_GEARS | gears).items():
            build.add_motor(spec, joint, gear)
        build.tune_mjx(spec, contacts=20)
        return spec

    def readings(self) -> dict[str, Reading]:
        ends = [f"{side}_{end}" for side in ("left", "right") for end in ("hand", "foot")]
        return {
            "head": Reading("framepos", body="head"),
            "extremities": Reading("framepos", body=ends, relative_to="torso"),
            "up": Reading("framezaxis", body="world", relative_to="torso"),
            "velocity": Reading("subtreelinvel", body="torso"),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.collision_free(self.model, key, _tumble)[0])

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        pose = now.physics.qpos[7:], now["head"][2], now["extremities"].ravel(), now["up"]
        return jnp.hstack([*pose, now["velocity"], now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        velocity = now["velocity"][:2]
        speed = jnp.hypot(*velocity)
        factors = {
            "standing": tolerance(
                now["head"][2], _STANDING_HEIGHT, jnp.inf, margin=_STANDING_HEIGHT / 4
            ),
            "upright": at_least(now["up"][2], 0.9, margin=1.9),
            "small_control": small_control(now.action),
        }
        if self.speed is None:
            return factors | {"still": tolerance(velocity, margin=2).mean(), "speed": speed}
        return factors | {"moving": at_least(speed, self.speed, self.speed), "speed": speed}

    def reward_terms(self, before: View, now: View) -> Values:
        factors = self.metrics(before, now)
        stand = factors["standing"] * factors["upright"] * factors["small_control"]
        if self.speed is None:
            return {"stand": stand * factors["still"]}
        return {"move": stand * (5 * factors["moving"] + 1) / 6}

    def mirrors(self) -> dict[str, Mirror]:
        """The body is symmetric, but that the left hip bends 10 degrees further."""
        model = self.model
        joints = _mirror_of([model.joint(i).name for i in range(1, model.njnt)])
        motors = _mirror_of([model.joint(i).name for i in model.actuator_trnid[:, 0]])
        vector, spin = Mirror((1, -1, 1)), Mirror((-1, 1, -1))
        ends = Mirror((1, -1, 1) * 4, [*range(6, 12), *range(6)])
        pose = joints, Mirror((1,)), ends, vector
        policy = Mirror.concatenate([*pose, vector, vector, spin, joints])
        return {"action": motors, "policy": policy}


def _mirror_of(joints: list[str]) -> Mirror:
    twins = [
        x.replace("left", "right") if "left" in x else x.replace("right", "left") for x in joints
    ]
    signs = [-1 if x.endswith(_REVERSED) else 1 for x in joints]
    return Mirror(signs, [joints.index(x) for x in twins])


def _add_hinge(
    body: mujoco.MjsBody,
    name: str,
    axis: parts.Point,
    limits: parts.Point,
    height: float = 0,
    **spring: float,
) -> None:
    spring = {"damping": 0.2, "stiffness": 1} | spring
    joint = body.add_joint(name=name, axis=axis, range=limits, pos=(0, 0, height), **spring)
    joint.armature, joint.solimp_limit = 0.01, parts.solimp(0, 0.99, 0.01)


def _add_waist(torso: mujoco.MjsBody) -> mujoco.MjsBody:
    links = (
        Segment("waist", (-0.01, 0, -0.26), (0, 0.06, 0), 0.06, (0, -0.06, 0)),
        Segment("pelvis", (0, 0, -0.165), (-0.02, 0.07, 0), 0.09, (-0.02, -0.07, 0)),
    )
    waist, pelvis = parts.add_chain(torso, links)
    waist.quat = pelvis.quat = (1, 0, -0.002, 0)
    _add_hinge(waist, "abdomen_z", build.Z, (-45, 45), 0.065, **_STIFF)
    _add_hinge(waist, "abdomen_y", build.Y, (-75, 30), 0.065, **_STRONG)
    _add_hinge(pelvis, "abdomen_x", build.X, (-35, 35), 0.1, **_STRONG)
    return pelvis


def _add_leg(pelvis: mujoco.MjsBody, side: str) -> None:
    y = _SIDES[side]
    links = (
        Segment(f"{side}_thigh", (0, 0.1 * y, -0.04), (0, -0.01 * y, -0.34), 0.06),
        Segment(f"{side}_shin", (0, -0.01 * y, -0.403), (0, 0, -0.3), 0.049),
        Segment(f"{side}_foot", (0, 0, -0.39), (0.14, 0.04 * y, 0), 0.027, (-0.07, 0.02 * y, 0)),
    )
    thigh, shin, foot = parts.add_chain(pelvis, links, rgba=build.TEAL)
    parts.add_rod(foot, (-0.07, 0, 0), (0.14, -0.02 * y, 0), 0.027, rgba=build.TEAL)
    _add_hinge(thigh, f"{side}_hip_x", (-y, 0, 0), (-25, 5), **_STRONG)
    _add_hinge(thigh, f"{side}_hip_z", (0, 0, -y), (-60, 35), **_STRONG)
    # The hips' ranges do differ in dm_control.
    _add_hinge(thigh, f"{side}_hip_y", build.Y, (-110 if side == "right" else -120, 20), **_STIFF)
    _add_hinge(shin, f"{side}_knee", (0, -1, 0), (-160, 2), 0.02)
    _add_hinge(foot, f"{side}_ankle_y", build.Y, (-50, 50), 0.08, stiffness=6)
    _add_hinge(foot, f"{side}_ankle_x", (1, 0, 0.5), (-50, 50), 0.04, stiffness=3)


def _add_arm(torso: mujoco.MjsBody, side: str) -> None:
    y = _SIDES[side]
    down, up = np.array([(1, y, -1), (1, -y, 1)])
    links = (
        Segment(f"{side}_upper_arm", (0, 0.17 * y, 0.06), 0.16 * down, 0.04),
        Segment(f"{side}_lower_arm", 0.18 * down, 0.17 * up, 0.031, 0.01 * up),
    )
    upper, lower = parts.add_chain(torso, links, rgba=build.TEAL)
    parts.add_ball(lower.add_body(name=f"{side}_hand", pos=0.18 * up), 0.04)
    limits = (-85, 60) if side == "right" else (-60, 85)
    _add_hinge(upper, f"{side}_shoulder1", (2, -y, 1), limits)
    _add_hinge(upper, f"{side}_shoulder2", (0, y, 1), limits)
    _add_hinge(lower, f"{side}_elbow", (0, -1, -y), (-90, 50), stiffness=0)


def _tumble(data: mujoco.MjData, rng: np.random.Generator) -> None:
    starts.propose_pose(data, rng)
    quat = rng.random(4)  # as in dm_control, so not all rotations are as likely
    data.qpos[3:7] = quat / np.linalg.norm(quat)
