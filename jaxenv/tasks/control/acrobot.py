"""A double pendulum with a motor only at its elbow."""

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask
from jaxenv.tasks.control.parts import Segment
from jaxenv.tasks.tolerance import tolerance

_SHOULDER_HEIGHT = 2.0
_TARGET_HEIGHT = 4.0
_TARGET_RADIUS = 0.2
_ARMS = (
    Segment("upper_arm", (0, 0, _SHOULDER_HEIGHT), build.Z, 0.05),
    Segment("lower_arm", build.Z, build.Z, 0.049),
)


class Acrobot(SuiteTask):
    """Swing up, and hold the tip in the target above the shoulder.

    Attributes:
        sparse: whether only a tip inside the target is rewarded, not one near it too.
    """

    sparse: bool = False

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("acrobot", timestep=0.01, disable="constraint", pos=(0, 0, -0.1))
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_RK4
        build.add_camera(spec.worldbody, "front", eye=(0, -5.6, 2.4), target=(0, 0, 2.05))
        upper, lower = parts.add_chain(spec.worldbody, _ARMS, mass=1, rgba=build.ORANGE)
        parts.add_axle(upper, 0.07, 0.07, mass=0)
        upper.add_joint(name="shoulder", axis=build.Y, damping=0.05)
        lower.add_joint(name="elbow", axis=build.Y, damping=0.05)
        build.add_motor(spec, "elbow", gear=2)
        return spec

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.random_pose(self.model, key))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([*_directions(now), now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        x, z = _directions(now).sum(axis=1)
        distance = jnp.hypot(x, _SHOULDER_HEIGHT + z - _TARGET_HEIGHT)
        return {"distance": distance, "success": distance <= _TARGET_RADIUS}

    def reward_terms(self, before: View, now: View) -> Values:
        distance = self.metrics(before, now)["distance"]
        return {"reach": tolerance(distance, 0, _TARGET_RADIUS, margin=0 if self.sparse else 1)}

    def markers(self, buffers: None) -> list[Marker]:
        # Behind the arms, which it would hide.
        return [Marker.sphere((0, 0.3, _TARGET_HEIGHT), _TARGET_RADIUS)]


def _directions(now: View) -> jax.Array:
    """(2, 2) the x and then the z of each arm's direction."""
    shoulder, elbow = now.physics.qpos
    angles = jnp.array([shoulder, shoulder + elbow])
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)])
