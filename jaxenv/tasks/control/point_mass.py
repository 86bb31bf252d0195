"""A small ball that is pushed about a table."""

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask, small_control
from jaxenv.tasks.control.parts import ORIGIN
from jaxenv.tasks.tolerance import tolerance

_TARGET_RADIUS = 0.015


class PointMass(SuiteTask):
    """Move to the table's centre, with little force."""

    def scene(self) -> mujoco.MjSpec:
        spec = parts.table_scene("point_mass")
        body = spec.worldbody.add_body(name="mass", pos=(0, 0, 0.01))
        parts.add_ball(body, 0.01, mass=0.3, rgba=build.ORANGE)
        for name, axis in (("x", build.X), ("y", build.Y)):
            body.add_joint(name=name, type=build.SLIDE, axis=axis, range=(-0.29, 0.29), damping=1)
            build.add_motor(spec, name, gear=0.1)
        return spec

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.random_pose(self.model, key))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([now.physics.qpos, now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        distance = jnp.hypot(*now.physics.qpos)
        return {
            "near": tolerance(distance, 0, _TARGET_RADIUS, margin=_TARGET_RADIUS),
            "small_control": small_control(now.action),
            "success": distance <= _TARGET_RADIUS,
        }

    def reward_terms(self, before: View, now: View) -> Values:
        factors = self.metrics(before, now)
        return {"reach": factors["near"] * factors["small_control"]}

    def markers(self, buffers: None) -> list[Marker]:
        return [Marker.sphere(ORIGIN, _TARGET_RADIUS)]
