"""A two-link arm on a table."""

import math

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.draws import uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import Goal, SuiteTask
from jaxenv.tasks.control.parts import Segment

_REACH = 0.12  # from joint to joint, and on to the fingertip
_FINGER_RADIUS = 0.01
_ARM = (
    Segment("arm", (0, 0, 0.01), (_REACH, 0, 0), 0.01),
    Segment("hand", (_REACH, 0, 0), (0.1, 0, 0), 0.01),
)


class Reacher(SuiteTask):
    """Touch the target with the fingertip.

    `buffers.target` is (x, y).

    Attributes:
        target_radius: in m.
    """

    target_radius: float = 0.05

    Buffers = Goal

    def scene(self) -> mujoco.MjSpec:
        spec = parts.table_scene("reacher")
        arm, hand = parts.add_chain(spec.worldbody, _ARM, rgba=build.TEAL)
        arm.add_joint(name="shoulder", axis=build.Z, damping=0.01)
        hand.add_joint(name="wrist", axis=build.Z, damping=0.01, range=(-160, 160))
        parts.add_ball(hand, _FINGER_RADIUS, pos=(_REACH, 0, 0), rgba=build.ORANGE)
        for joint in ("shoulder", "wrist"):
            build.add_motor(spec, joint, gear=0.05)
        return spec

    def begin(self, key: jax.Array, persistent: None) -> Start:
        ranges = (*starts.pose_ranges(self.model), (2,)), (0, 2 * math.pi), (0.05, 0.2)
        qpos, angle, distance = uniforms(key, *ranges)
        return Start(qpos=qpos, buffers=Goal(distance * _direction(angle)))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([now.physics.qpos, _to_target(now), now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        distance = jnp.hypot(*_to_target(now))
        return {"distance": distance, "success": distance <= self.target_radius + _FINGER_RADIUS}

    def reward_terms(self, before: View, now: View) -> Values:
        return {"reach": self.metrics(before, now)["success"]}

    def markers(self, buffers: Goal) -> list[Marker]:
        # Sunk into the table, so that the fingertip stays in sight.
        centre = jnp.append(buffers.target, 0.01 - self.target_radius / 2)
        return [Marker.sphere(centre, self.target_radius)]


def _direction(angle: jax.Array) -> jax.Array:
    return jnp.array([jnp.cos(angle), jnp.sin(angle)])


def _to_target(now: View) -> jax.Array:
    shoulder, wrist = now.physics.qpos
    return now.buffers.target - _REACH * (_direction(shoulder) + _direction(shoulder + wrist))
