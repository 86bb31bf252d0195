"""A ball on a string, below a cup on springs."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.tasks.control import parts, starts
from jaxenv.tasks.control.base import SuiteTask

_CUP_HEIGHT, _BALL_HEIGHT = 0.6, 0.2
_BALL_RADIUS = 0.025
_CUP_RADIUS = 0.05  # of the square inside it, whose centre lies this far below the rim
_OUTLINE = ((-0.05, 0), (-0.05, -0.075), (-0.025, -0.1), (0.025, -0.1), (0.05, -0.075), (0.05, 0))


class BallInCup(SuiteTask):
    """Swing the ball up, and catch it."""

    substeps: int = 10

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("ball_in_cup", timestep=0.002)
        build.add_camera(spec.worldbody, "front", eye=(0, -1.15, 0.65), target=(0, 0, 0.47))
        cup = spec.worldbody.add_body(name="cup", pos=(0, 0, _CUP_HEIGHT))
        for start, end in itertools.pairwise((x, 0, z) for x, z in _OUTLINE):
            parts.add_rod(cup, start, end, 0.008, rgba=build.TEAL)
        ball = spec.worldbody.add_body(name="ball", pos=(0, 0, _BALL_HEIGHT))
        parts.add_ball(ball, _BALL_RADIUS, rgba=build.ORANGE)
        for name, axis in (("x", build.X), ("z", build.Z)):
            cup.add_joint(name=f"cup_{name}", type=build.SLIDE, axis=axis, damping=3, stiffness=20)
            ball.add_joint(name=f"ball_{name}", type=build.SLIDE, axis=axis)
            build.add_motor(spec, f"cup_{name}", gear=5)
        string = spec.add_tendon(name="string", range=(0, 0.3))
        for site in (ball.add_site(name="ball"), cup.add_site(name="knot", pos=(0, 0, -0.108))):
            string.wrap_site(site.name)
        return spec

    def begin(self, key: jax.Array, persistent: None) -> Start:
        return Start(qpos=starts.collision_free(self.model, key, _place_ball)[0])

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        return jnp.hstack([now.physics.qpos, now.physics.qvel])

    def metrics(self, before: View, now: View) -> Values:
        centre = now.joint_pos(["cup_x", "cup_z"]) + np.array([0, _CUP_HEIGHT - _CUP_RADIUS])
        ball = now.joint_pos(["ball_x", "ball_z"]) + np.array([0, _BALL_HEIGHT])
        return {"success": jnp.abs(centre - ball).max() < _CUP_RADIUS - _BALL_RADIUS}

    def reward_terms(self, before: View, now: View) -> Values:
        return {"catch": self.metrics(before, now)["success"]}


def _place_ball(data: mujoco.MjData, rng: np.random.Generator) -> None:
    data.qpos[2:] = rng.uniform(-0.2, 0.2), rng.uniform(0.2, 0.5)
