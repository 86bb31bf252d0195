"""Follow velocity commands on flat ground."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv.core.marker import Marker
from jaxenv.core.task import Task, Values
from jaxenv.core.tree import Struct
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading
from jaxenv.robots.description import Robot, build_scene
from jaxenv.tasks.draws import uniforms
from jaxenv.tasks.locomotion.buffers import Command, air_time_after

Range = tuple[float, float]

_TURN_RGB = (0.2, 0.45, 0.9)
_WEIGHTS = {
    "track_velocity": 1.5,
    "track_yaw_rate": 0.75,
    "gait": 0.5,
    "foot_height": -0.4,
    "air_time": 2.0,
    "height": -30.0,
    "tilt": -5.0,
    "bounce": -0.5,
    "wobble": -0.03,
    "pose": -0.1,
    "torque": -1e-4,
    "action_rate": -0.01,
    "fall": -10.0,
}


class Joystick(Task):
    """Walk at a commanded velocity, in step with a gait clock; stand when the command is zero.

    Attributes:
        robot: the robot's description.
        timestep: the physics step, in s.
        action_scale: how far an action of 1 moves a joint's target from its home, in rad.
        forward_speed, sideways_speed: the ranges of commands, in m/s in the base's frame.
        yaw_rate: the range of turning commands, in rad/s.
        command_duration: the range of times for which a command holds, in s.
        stand_probability: the share of commands that are zero.
        tracking_width: the error at which a tracking term falls to 1/e, in m/s or rad/s.
        gait_frequency: gait cycles per second.
        swing_height: how high a foot should lift, in m.
        mass_scale: the range of the factor on each link's mass and inertia, drawn per episode.
        friction: the range of the feet's friction coefficient, drawn per episode.
        fall_tilt: the base's tilt that ends the episode, in rad.
    """

    robot: Robot
    timestep: float = 0.005
    substeps: int = 4
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    action_scale: float = 0.6
    forward_speed: Range = (-1.0, 1.0)
    sideways_speed: Range = (-0.5, 0.5)
    yaw_rate: Range = (-1.0, 1.0)
    command_duration: Range = (3.0, 8.0)
    stand_probability: float = 0.1
    tracking_width: float = 0.4
    gait_frequency: float = 2.0
    swing_height: float = 0.07
    mass_scale: Range = (0.85, 1.15)
    friction: Range = (0.5, 1.25)
    fall_tilt: float = 1.0

    class Buffers(Struct):
        command: Command
        phase: jax.Array  # () the gait clock, in cycles
        air_time: jax.Array  # (feet,) seconds since each foot touched the ground
        last_action: jax.Array  # (joints,)

    def scene(self) -> mujoco.MjSpec:
        return build_scene(self.robot, self.timestep)

    def readings(self) -> dict[str, Reading]:
        robot = self.robot
        return {
            "base_position": Reading("framepos", site="imu"),
            "up": Reading("framezaxis", body="world", relative_to="imu"),
            "linear_velocity": Reading("velocimeter", site="imu"),
            "angular_velocity": Reading("gyro", site="imu"),
            "foot_position": Reading("framepos", geom=robot.feet),
            "foot_contacts": Reading("contact", geom=robot.feet),
            "fall_contacts": Reading("contact", geom=robot.fall_shapes),
            "torque": Reading("actuatorfrc", actuator=robot.joint_names),
        }

    def randomize(self, key: jax.Array, persistent: None) -> Values:
        model = self.model
        scale, sliding = uniforms(key, (*self.mass_scale, (model.nbody,)), self.friction)
        return {
            "body_mass": scale * model.body_mass,
            "body_inertia": scale[:, None] * model.body_inertia,
            # A contact takes the larger of its two geoms' frictions, so all get the same.
            "geom_friction": jnp.where(np.arange(3) == 0, sliding, model.geom_friction),
        }

    def begin(self, key: jax.Array, persistent: None) -> Start:
        robot = self.robot
        bends, half_heading, push, phase, *command = uniforms(
            key,
            (-0.1, 0.1, robot.home.shape),
            (-np.pi / 2, np.pi / 2),
            (-0.3, 0.3, (6,)),
            (0.0, 1.0),
            *self._command_ranges(),
        )
        angles = robot.home + bends
        clear_of_floor = 1.1 * robot.height
        root = (0, 0, clear_of_floor, jnp.cos(half_heading), 0, 0, jnp.sin(half_heading))
        return Start(
            qpos={"root": jnp.array(root), **dict(zip(robot.joint_names, angles, strict=True))},
            qvel={"root": push},
            buffers=self.Buffers(
                command=self._command(*command),
                phase=phase,
                air_time=jnp.zeros(len(robot.feet)),
                last_action=jnp.zeros(self.action_size),
            ),
        )

    def control(self, before: View, action: jax.Array) -> jax.Array:
        return self.robot.home + self.action_scale * action

    def advance(self, before: View, now: View, key: jax.Array) -> Buffers:
        buffers, successor = now.buffers, self._command(*uniforms(key, *self._command_ranges()))
        return buffers.replace(
            command=buffers.command.tick(self.dt, successor),
            phase=(buffers.phase + self.gait_frequency * self.dt) % 1,
            air_time=air_time_after(buffers.air_time, now["foot_contacts"] > 0, self.dt),
            last_action=now.action,
        )

    def terminated(self, now: View) -> jax.Array:
        """When the trunk touches the floor, or the base tilts by `fall_tilt`."""
        return (now["up"][2] < jnp.cos(self.fall_tilt)) | (now["fall_contacts"] > 0).any()

    def reward_terms(self, before: View, now: View) -> Values:
        command = before.buffers.command
        velocity_error, yaw_rate_error = _tracking_errors(command, now)
        touching = now["foot_contacts"] > 0
        # Each foot swings during the first half of its cycle and stands during the second.
        wave = jnp.sin(2 * jnp.pi * (now.buffers.phase + np.array(self.robot.gait_offsets)))
        lift = jnp.maximum(wave, 0) * command.is_moving
        landed = touching & (before.buffers.air_time > 0) & command.is_moving
        swing_time = 0.5 / self.gait_frequency
        return {
            "track_velocity": jnp.exp(-_squared(velocity_error / self.tracking_width)),
            "track_yaw_rate": jnp.exp(-_squared(yaw_rate_error / self.tracking_width)),
            "gait": jnp.mean(touching == (lift == 0)),
            "foot_height": jnp.mean((self._foot_clearance(now) / self.swing_height - lift) ** 2),
            # Only steps that are cut short cost anything, so that hopping does not pay.
            "air_time": jnp.sum(landed * jnp.minimum(before.buffers.air_time - swing_time, 0)),
            "height": _squared(now["base_position"][2] - self.robot.height),
            "tilt": _squared(now["up"][:2]),
            "bounce": _squared(now["linear_velocity"][2]),
            "wobble": _squared(now["angular_velocity"][:2]),
            "pose": _squared(self._joint_offsets(now)),
            "torque": _squared(now["torque"]),
            "action_rate": _squared(now.action - before.buffers.last_action),
            "fall": now.terminated,
        }

    def metrics(self, before: View, now: View) -> Values:
        velocity_error, yaw_rate_error = _tracking_errors(before.buffers.command, now)
        return {
            "velocity_error": jnp.linalg.norm(velocity_error),
            "yaw_rate_error": jnp.abs(yaw_rate_error),
        }

    def observe(self, now: View, key: jax.Array) -> Values:
        buffers = now.buffers
        clock = 2 * jnp.pi * buffers.phase
        on_board = [
            now["angular_velocity"],
            now["up"],
            self._joint_offsets(now),
            now.joint_vel(self.robot.joint_names),
            buffers.last_action,
            buffers.command.velocity,
            jnp.array([jnp.sin(clock), jnp.cos(clock)]) * buffers.command.is_moving,
        ]
        privileged = [
            now["linear_velocity"],
            now["base_position"][2],
            self._foot_clearance(now),
            now["foot_contacts"] > 0,
            buffers.air_time,
            now.model_params["body_mass"].sum(),
            now.model_params["geom_friction"][self.model.geom("floor").id, 0],
        ]
        return {"policy": jnp.hstack(on_board), "critic": jnp.hstack(on_board + privileged)}

    def markers(self, buffers: Buffers) -> list[Marker]:
        """An arrow for the commanded velocity, and one at the nose for the commanded turn."""
        (forward, left, turn), size = buffers.command.velocity, self.robot.height
        base, above = self.robot.base, size / 2
        return [
            Marker.arrow((0, 0, above), (1.6 * size * forward, 1.6 * size * left, 0), body=base),
            Marker.arrow((size, 0, above), (0, size * turn, 0), rgb=_TURN_RGB, body=base),
        ]

    def _command_ranges(self) -> list[Range]:
        velocity = [self.forward_speed, self.sideways_speed, self.yaw_rate]
        return [self.command_duration, (0.0, 1.0), *velocity]

    def _command(self, duration: jax.Array, chance: jax.Array, *velocity: jax.Array) -> Command:
        return Command(jnp.array(velocity) * (chance >= self.stand_probability), duration)

    def _joint_offsets(self, now: View) -> jax.Array:
        return now.joint_pos(self.robot.joint_names) - self.robot.home

    def _foot_clearance(self, now: View) -> jax.Array:
        radii = np.array([self.model.geom(foot).size[0] for foot in self.robot.feet])
        return now["foot_position"][:, 2] - radii


def _tracking_errors(command: Command, now: View) -> tuple[jax.Array, jax.Array]:
    """The errors in planar velocity (2,) and yaw rate (), in the base's frame."""
    planar = now["linear_velocity"][:2] - command.velocity[:2]
    return planar, now["angular_velocity"][2] - command.velocity[2]


def _squared(x: jax.Array) -> jax.Array:
    return jnp.sum(x**2)
