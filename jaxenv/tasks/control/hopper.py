"""The planar one-legged hopper."""

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask, at_least, small_control
from jaxenv.tasks.control.parts import Segment
from jaxenv.tasks.tolerance import tolerance

_STANDING_HEIGHTS = (0.6, 2.0)  # of the torso above the foot
_TOE, _HEEL = (0.17, 0, 0), (-0.08, 0, 0)
# By its joint: a link, the joint's range and its gear.
_LEG = {
    "waist": (Segment("pelvis", (0, 0, -0.05), (0, 0, -0.15), 0.065), (-30, 30), 30),
    "hip": (Segment("thigh", (0, 0, -0.2), (0, 0, -0.33), 0.04), (-170, 10), 40),
    "knee": (Segment("calf", (0, 0, -0.33), (0, 0, -0.32), 0.03), (5, 150), 30),
    "ankle": (Segment("foot", (0, 0, -0.32), _TOE, 0.04, start=_HEEL), (-45, 45), 10),
}


class Hopper(SuiteTask):
    """Get up from a random pose, and stand or hop forward.

    Attributes:
        speed: the forward speed that earns the full reward, in m/s; None only to stand.
    """

    substeps: int = 4
    speed: float | None = 2.0

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("hopper", timestep=0.005)
        torso = parts.add_torso(spec, height=1, slides=("rootx", "rootz"))
        build.add_camera(torso, "side", eye=(0, -2.6, 0.1), target=(0, 0, -0.25))
        parts.add_rod(torso, (0, 0, -0.05), (0, 0, 0.2), 0.0653, rgba=build.ORANGE)
        parts.add_rod(torso, (0.08, 0, 0.13), (0.15, 0, 0.14), 0.03, rgba=build.ORANGE)
        leg = parts.add_chain(torso, (link for link, *_ in _LEG.values()), rgba=build.TEAL)
        for body, (joint, (_, limits, gear)) in zip(leg, _LEG.items(), strict=True):
            body.add_joint(name=joint, axis=build.Y, range=limits, damping=0.05, armature=0.2)
            build.add_motor(spec, joint, gear)
        for name, place in (("toe", _TOE), ("heel", _HEEL)):
            leg[-1].add_site(name=name, pos=place, size=[0.05])
        model = spec.compile()
        for body in (torso, leg[-1]):
            body.add_site(name=f"{body.name}_centre", pos=model.body(body.name).ipos)
        return spec

    def readings(self) -> dict[str, Reading]:
        return {
            "centres": Reading("framepos", site=("torso_centre", "foot_centre")),
            "velocity": Reading("subtreelinvel", body="torso"),
            "touch": Reading("touch", site=("toe", "heel")),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.random_pose(self.model, key))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([now.physics.qpos[1:], now.physics.qvel, jnp.log1p(now["touch"])])

    def metrics(self, before: View, now: View) -> Values:
        (torso, foot), speed = now["centres"][:, 2], now["velocity"][0]
        shared = {"standing": tolerance(torso - foot, *_STANDING_HEIGHTS, margin=0), "speed": speed}
        if self.speed is None:
            return shared | {"small_control": small_control(now.action)}
        return shared | {"hopping": at_least(speed, self.speed, self.speed / 2, at_margin=0.5)}

    def reward_terms(self, before: View, now: View) -> Values:
        factors = self.metrics(before, now)
        if self.speed is None:
            return {"stand": factors["standing"] * factors["small_control"]}
        return {"hop": factors["standing"] * factors["hopping"]}
