"""A chain of links that swims in a plane."""

import jax
import jax.numpy as jnp
import mujoco

from jaxenv._util.config import check_count
from jaxenv.core.draws import uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import Goal, SuiteTask
from jaxenv.tasks.control.parts import Segment
from jaxenv.tasks.tolerance import tolerance

_HEIGHT = 0.05
_HALF_LENGTH = 0.05
_NOSE = -0.06  # along the head's y axis
_TARGET_RADIUS = 0.1
_NEAR_SHARE = 0.2  # of the targets


class Swimmer(SuiteTask):
    """Bring the nose into the target.

    `buffers.target` is (x, y).

    Attributes:
        links: how many, the head included; at least 3.
    """

    substeps: int = 15
    links: int = 6

    Buffers = Goal

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("links", self.links, least=3)

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("swimmer", timestep=0.002, disable="contact")
        spec.option.density = 3000
        spec.default.geom.contype = spec.default.geom.conaffinity = 0
        front, back = (0, -_HALF_LENGTH, 0), (0, _HALF_LENGTH, 0)
        origins = [(0, 0, _HEIGHT)] + [(0, 2 * _HALF_LENGTH, 0)] * (self.links - 1)
        links = [
            Segment(name, at, back, 0.01, front)
            for name, at in zip(self._names, origins, strict=True)
        ]
        head, *tail = parts.add_chain(spec.worldbody, links, mass=0, rgba=build.TEAL)
        build.add_camera(
            head, "top", eye=(0, -0.3, 0.7 + 0.09 * self.links), target=(0, 0.05 * self.links, 0)
        )
        head.add_geom(
            type=build.ELLIPSOID,
            size=(0.02, 0.04, 0.017),
            pos=(0, -0.022, 0),
            mass=0,
            rgba=build.ORANGE,
        )
        head.add_joint(name="rootx", type=build.SLIDE, axis=build.X)
        head.add_joint(name="rooty", type=build.SLIDE, axis=build.Y)
        head.add_joint(name="rootz", axis=build.Z, pos=front)
        head.add_site(name="nose", pos=(0, _NOSE, 0))
        for body in (head, *tail):
            # The fluid pushes on a box of the same inertia, so this is the blade that swims.
            body.add_geom(
                type=build.BOX, size=(0.001, _HALF_LENGTH, 0.01), mass=0.01, rgba=build.UNSEEN
            )
            body.add_site(name=body.name)
        for body in tail:
            joint = body.add_joint(name=body.name, axis=build.Z, pos=front, armature=1e-6)
            joint.range = -360 / self.links, 360 / self.links
            joint.solref_limit, joint.solimp_limit = (0.05, 1), parts.solimp(0, 0.8, 0.1)
            build.add_motor(spec, body.name, gear=5e-4)
        return spec

    def readings(self) -> dict[str, Reading]:
        return {
            "nose": Reading("framepos", site="nose"),
            "velocities": Reading("velocimeter", site=self._names),
            "spins": Reading("gyro", site=self._names),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        pose = (*starts.pose_ranges(self.model), (self.model.nq,))
        qpos, chance, place = uniforms(key, pose, (0, 1), (-1, 1, (2,)))
        return Start(qpos=qpos, buffers=Goal(place * jnp.where(chance < _NEAR_SHARE, 0.3, 2.0)))

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        (x, y), heading = now.buffers.target - now["nose"][:2], now.joint_pos("rootz")
        cos, sin = jnp.cos(heading), jnp.sin(heading)
        motion = jnp.hstack([now["velocities"][:, :2], now["spins"][:, 2:]])
        return jnp.hstack(
            [now.physics.qpos[3:], cos * x + sin * y, cos * y - sin * x, motion.ravel()]
        )

    def metrics(self, before: View, now: View) -> Values:
        distance = jnp.hypot(*now.buffers.target - now["nose"][:2])
        return {"distance": distance, "success": distance <= _TARGET_RADIUS}

    def reward_terms(self, before: View, now: View) -> Values:
        distance, margin = self.metrics(before, now)["distance"], 5 * _TARGET_RADIUS
        return {"reach": tolerance(distance, 0, _TARGET_RADIUS, margin=margin, falloff="long_tail")}

    def markers(self, buffers: Goal) -> list[Marker]:
        # Sunk into the floor, so that the head stays in sight.
        return [Marker.sphere(jnp.append(buffers.target, -_HEIGHT), _TARGET_RADIUS)]

    @property
    def _names(self) -> list[str]:
        return [f"link{index}" for index in range(self.links)]
