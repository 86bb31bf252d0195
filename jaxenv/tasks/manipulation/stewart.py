"""Bring a ball to rest on a Stewart platform."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv._util.quaternions import rotate_2d
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Interface
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.robots.stewart import PLATE_HEIGHT, PLATE_RADIUS, add_platform, leg_extensions
from jaxenv.sim2real.buffers import Range
from jaxenv.tasks.robot_task import Parts, RobotTask, action_rate, nearness

_BALL_RADIUS = 0.1
_BASE = ("base_x", "base_y")
_RAMP = 0.8  # s for the shaking to build up
_WEIGHTS = {"centre": 1.0, "still": 1.0, "settled": 10.0, "fall": -10.0, "action_rate": -0.05}


class Stewart(RobotTask):
    """Tilt a Stewart platform's plate, to bring a ball to rest at its centre.

    Attributes:
        tilt: the roll or pitch that an action of 1 asks for, in rad.
        start_distance: the range of the ball's distances from the centre, in m.
        start_speed: the range of its speeds, in m/s.
        shake_amplitude, shake_frequency: the ranges of the base's swing along x and along y, in m
            and Hz, drawn per episode.
        tolerance, speed_tolerance: how near and how slow on the plate counts as at rest, in m
            and m/s.
        resting_time: how long the ball must be at rest to succeed, in s.
    """

    episode_length: int = 200
    substeps: int = 4
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    tilt: float = math.radians(6)
    start_distance: Range = (0.2, 0.5)
    start_speed: Range = (0.0, 0.2)
    shake_amplitude: Range = (0.0, 0.0)
    shake_frequency: Range = (0.2, 0.6)
    tolerance: float = 0.12
    speed_tolerance: float = 0.07
    resting_time: float = 1.0

    class Buffers(RobotTask.Buffers):
        shake: jax.Array  # (3, 2) amplitude, frequency and phase, for each axis
        rested_for: jax.Array  # () seconds
        has_settled: jax.Array  # () at any step of this episode

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, 0, 0.3, "tilt")
        check_ranges(self, "start_distance", "start_speed", "shake_amplitude", "shake_frequency")
        check_within(self, 0, PLATE_RADIUS, "start_distance", "tolerance", ends_included=True)
        check_within(self, 0, np.inf, "speed_tolerance", "resting_time")

    @property
    def action_size(self) -> int:
        return 2

    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("stewart", self.timestep, contype=0, conaffinity=0)
        add_platform(spec)
        ball = spec.worldbody.add_body(name="ball")
        ball.add_freejoint(name="ball")
        ball.add_geom(name="ball", size=[_BALL_RADIUS], mass=0.2, rgba=build.ORANGE)
        build.add_camera(spec.worldbody, "side", eye=(0.9, -2.7, 2.3), target=(0, 0, 0.65))
        return spec

    def readings(self) -> dict[str, Reading]:
        return {
            "ball_position": Reading("framepos", body="ball", relative_to="plate"),
            "ball_velocity": Reading("framelinvel", body="ball", relative_to="plate"),
            "plate_normal": Reading("framezaxis", site="plate"),
            "plate_spin": Reading("frameangvel", site="plate"),
        }

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        kit_key, ball_key, shake_key = subkeys(key, 3)
        turn = (-np.pi, np.pi, (2,))
        distance, speed, angles = uniforms(ball_key, self.start_distance, self.start_speed, turn)
        place, (vx, vy) = rotate_2d(jnp.array([[distance, 0], [speed, 0]]), angles)
        amplitude, *timing = uniforms(
            shake_key, (*self.shake_amplitude, (2,)), (*self.shake_frequency, (2,)), turn
        )
        return Start(
            qpos={"ball": jnp.hstack([place, PLATE_HEIGHT + _BALL_RADIUS, 1, 0, 0, 0])},
            qvel={"ball": jnp.array([vx, vy, 0, -vy / _BALL_RADIUS, vx / _BALL_RADIUS, 0])},
            buffers=self.Buffers(
                **self.first_buffers(kit_key),
                shake=jnp.array([amplitude * (not self.playback), *timing]),
                rested_for=jnp.zeros(()),
                has_settled=jnp.zeros((), bool),
            ),
        )

    def control(self, before: View, action: jax.Array) -> jax.Array:
        (amplitude, frequency, phase), time = before.buffers.shake, before.steps * self.dt
        swing = amplitude * jnp.sin(2 * np.pi * frequency * time + phase)
        legs = leg_extensions(*self.tilt * before.buffers.actions.delayed(action))
        return jnp.hstack([legs, swing * jnp.minimum(time / _RAMP, 1)])

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        is_resting = (_distance(now) < self.tolerance) & (_speed(now) < self.speed_tolerance)
        rested_for = jnp.where(is_resting, now.buffers.rested_for + self.dt, 0)
        has_settled = now.buffers.has_settled | self._is_enough(rested_for)
        buffers = super().advance(before, now, key)
        return buffers.replace(rested_for=rested_for, has_settled=has_settled)

    def terminated(self, now: View) -> jax.Array:
        """When the ball passes the plate's edge."""
        return _distance(now) > PLATE_RADIUS

    def reward_terms(self, before: View, now: View) -> Parts:
        return {
            "centre": nearness(_distance(now), 0.5, 0.1),
            "still": nearness(_distance(now), 0.2) * nearness(_speed(now), 0.1),
            "settled": now.buffers.has_settled & ~before.buffers.has_settled,
            "fall": now.terminated,
            "action_rate": action_rate(before, now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        success = self._is_enough(now.buffers.rested_for)
        return {"success": success, "distance": _distance(now), "speed": _speed(now)}

    def markers(self, buffers: Buffers) -> list[Marker]:
        sizes = (self.tolerance, 0.006, 0.002), (0.006, self.tolerance, 0.002)
        return [Marker.box((0, 0, 0), size, body="plate") for size in sizes]

    def interface(self, now: View) -> Interface:
        return super().interface(now).replace(constants={"tilt": self.tilt})

    def observation_parts(self, now: View) -> Parts:
        level = ("ball_position", "ball_velocity", "plate_normal", "plate_spin")
        return {name: now[name][:2] for name in level} | {
            "base_position": now.joint_pos(_BASE),
            "base_velocity": now.joint_vel(_BASE),
            "last_action": now.buffers.last_action,
        }

    def privileged_parts(self, now: View) -> Parts:
        buffers = now.buffers
        rest = jnp.minimum(buffers.rested_for, self.resting_time)
        return {"shake": buffers.shake[:2], "rested_for": rest, "has_settled": buffers.has_settled}

    def _is_enough(self, rested_for: jax.Array) -> jax.Array:
        return rested_for > self.resting_time - self.dt / 2


def _distance(now: View) -> jax.Array:
    return jnp.linalg.norm(now["ball_position"][:2])


def _speed(now: View) -> jax.Array:
    return jnp.linalg.norm(now["ball_velocity"][:2])
