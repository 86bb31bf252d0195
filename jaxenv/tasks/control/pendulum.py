"""A pendulum whose motor is too weak to lift it in one swing."""

import math

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask
from jaxenv.tasks.control.parts import Segment

_UPRIGHT = math.cos(math.radians(8))


class Pendulum(SuiteTask):
    """Swing up, and stay within 8 degrees of the vertical."""

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("pendulum", timestep=0.02, disable="contact")
        build.add_camera(spec.worldbody, "front", eye=(0, -1.7, 0.9), target=(0, 0, 0.58))
        rod = Segment("pole", (0, 0, 0.6), (0, 0, 0.5), 0.02)
        (pole,) = parts.add_chain(spec.worldbody, [rod], mass=0, rgba=build.TEAL)
        pole.add_joint(name="hinge", axis=build.Y, damping=0.1)
        parts.add_axle(pole, 0.03, 0.03, mass=0)
        parts.add_ball(pole, 0.05, pos=rod.end, mass=1, rgba=build.ORANGE)
        build.add_motor(spec, "hinge", gear=1)
        return spec

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.random_pose(self.model, key))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        angle = now.joint_pos("hinge")
        return jnp.array([jnp.cos(angle), jnp.sin(angle), now.joint_vel("hinge")])

    def reward_terms(self, before: View, now: View) -> Values:
        return {"upright": jnp.cos(now.joint_pos("hinge")) >= _UPRIGHT}
