"""A two-link finger beside a paddle on a hinge."""

import math

import jax
import jax.numpy as jnp
import mujoco

from jaxenv._util.config import check_within
from jaxenv.core.draws import uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import Goal, SuiteTask
from jaxenv.tasks.control.parts import Segment

_TIP_DISTANCE = 0.13  # from the paddle's hinge
_AXIS = (0, -1, 0)


class _FingerAndPaddle(SuiteTask):
    substeps: int = 2
    hinge_damping: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, -jnp.inf, jnp.inf, "hinge_damping")
        check_within(self, 0, jnp.inf, "hinge_damping", ends_included=True)

    def scene(self) -> mujoco.MjSpec:
        softness = parts.solimp(0, 0.9, 0.01)
        spec = build.new_scene("finger", timestep=0.01, disable="gravity", solimp=softness)
        spec.option.cone, spec.option.iterations = mujoco.mjtCone.mjCONE_ELLIPTIC, 200
        spec.default.geom.solimp, spec.default.geom.rgba = softness, build.TEAL
        build.add_camera(spec.worldbody, "front", eye=(-0.05, -1, 0.55), target=(-0.05, 0, 0.38))

        links = [
            Segment("proximal", (-0.2, 0, 0.4), (0, 0, -0.17), 0.03),
            Segment("distal", (0, 0, -0.18), (0, 0, -0.16), 0.028),
        ]
        proximal, distal = parts.add_chain(spec.worldbody, links)
        parts.add_axle(proximal, 0.034, 0.033, name="knuckle")
        spec.geom("distal").contype = spec.geom("distal").conaffinity = 0
        parts.add_rod(distal, (0, 0, -0.13), (0, 0, -0.161), 0.03, rgba=build.ORANGE)
        for body, ref, gear in ((proximal, -90, 30), (distal, 0, 15)):
            body.add_joint(name=body.name, axis=_AXIS, range=(-110, 110), ref=ref, damping=2.5)
            build.add_motor(spec, body.name, gear)
        for name, x in (("top", 0.01), ("bottom", -0.01)):
            distal.add_site(
                name=name, type=build.ELLIPSOID, size=(0.025, 0.03, 0.025), pos=(x, 0, -0.17)
            )

        paddle = spec.worldbody.add_body(name="paddle", pos=(0.2, 0, 0.4))
        paddle.add_joint(name="hinge", axis=_AXIS, frictionloss=0.1, damping=self.hinge_damping)
        for x in (0.02, -0.02):
            parts.add_capsule(paddle, 0.04, 0.09, (x, 0), rgba=build.SILVER)
        parts.add_axle(paddle, 0.02, 0.045, name="axle")
        build.tune_mjx(spec, planes_only=["knuckle", "axle"])
        return spec

    def readings(self) -> dict[str, Reading]:
        return {"touch": Reading("touch", site=("top", "bottom"))}

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        position = now.joint_pos(["proximal", "distal"]), _on_rim(now.joint_pos("hinge"))
        return jnp.hstack([*position, now.physics.qvel, jnp.log1p(now["touch"])])


class FingerSpin(_FingerAndPaddle):
    """Keep the paddle spinning clockwise.

    Attributes:
        speed: the least speed that is rewarded, in rad/s.
        hinge_damping: the paddle's, in N m s/rad.
    """

    speed: float = 15.0
    hinge_damping: float = 0.03

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.collision_free(self.model, key)[0])

    def metrics(self, before: View, now: View) -> Values:
        return {"speed": -now.joint_vel("hinge")}

    def reward_terms(self, before: View, now: View) -> Values:
        return {"spin": -now.joint_vel("hinge") >= self.speed}


class FingerTurn(_FingerAndPaddle):
    """Turn the paddle's tip into the target.

    `buffers.target` is (x, z) from the hinge.

    Attributes:
        target_radius: in m.
        hinge_damping: the paddle's, in N m s/rad.
    """

    target_radius: float = 0.07

    Buffers = Goal

    def begin(self, key: jax.Array, persistent: None) -> Start:
        pose_key, target_key = jax.random.split(key)
        (angle,) = uniforms(target_key, (-math.pi, math.pi))
        return Start(
            qpos=starts.collision_free(self.model, pose_key)[0], buffers=Goal(_on_rim(angle))
        )

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([super().observe(now, key), now.buffers.target, self._gap(now)])

    def metrics(self, before: View, now: View) -> Values:
        return {"success": self._gap(now) <= 0}

    def reward_terms(self, before: View, now: View) -> Values:
        return {"turn": self._gap(now) <= 0}

    def markers(self, buffers: Goal) -> list[Marker]:
        # The target lies behind the paddle, which it would hide.
        centre = self.model.body("paddle").pos + jnp.insert(
            buffers.target, 1, 0.04 + self.target_radius
        )
        tip = Marker.sphere((0, 0, _TIP_DISTANCE), 0.02, rgb=build.ORANGE[:3], body="paddle")
        return [Marker.sphere(centre, self.target_radius), tip]

    def _gap(self, now: View) -> jax.Array:
        return jnp.hypot(*now.buffers.target - _on_rim(now.joint_pos("hinge"))) - self.target_radius


def _on_rim(angle: jax.Array) -> jax.Array:
    """Where the paddle's tip is at that angle: (x, z) from the hinge."""
    return _TIP_DISTANCE * jnp.array([-jnp.sin(angle), jnp.cos(angle)])
