"""Walking at a commanded velocity over terrain. Subclasses say where the commands come from."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_within
from jaxenv._util.quaternions import quat_from_yaw, rotate_2d, yaw_of
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.mirror import Mirror
from jaxenv.core.task import Interface, Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading
from jaxenv.robots.scene import build_scene
from jaxenv.sim2real import Command, GaitClock
from jaxenv.sim2real.buffers import STANDING_COMMAND, Range
from jaxenv.tasks.locomotion import gaits, legged
from jaxenv.tasks.locomotion.curriculum import Curriculum, Progress
from jaxenv.tasks.locomotion.legged import Legged
from jaxenv.tasks.locomotion.mirrors import walking_mirrors
from jaxenv.tasks.locomotion.terrain import Kind, Terrain, make_terrain
from jaxenv.tasks.robot_task import Parts, squared

# In units of the robot's height: the scan's points, and those round a foot that it must clear.
_SCAN = np.mgrid[-4:7, -1:2].reshape(2, -1).T * (1 / 3, 1 / 2)
_TOES = np.array([(-0.2, 0), (0, 0), (0.2, 0)])


class Walking(Legged):
    """A base for tasks that follow `buffers.command`, in step with a gait clock.

    It has the fields of `Legged` too.

    Attributes:
        terrain: "flat", "rough", "slopes", "obstacles", "stairs", "stairs_down", or "mixed".
        terrain_heights: for each level, the highest bump or obstacle, one step's rise, or a
            slope's over 0.3 m; in m.
        terrain_seed: decides the bumps, the obstacles and the treads.
        terrain_level: starts every episode on this level, in place of the curriculum.
        height_scan: whether the policy sees the ground's height at 33 points round the base.
        tracking_width: the error at which a tracking term falls to 1/e, in m/s or rad/s.
        gait_frequency: gait cycles per second.
        swing_share: the share of a cycle that a foot should spend in the air.
        swing_height: how high a foot should lift, in m.
        arm_swing: scales the joints' `swing`. With it, a term holds all joints above the legs.
        recovery_speed: the base's speed, in m/s, from which a standing robot may step for free.
            With it the policy sees the clock when standing too, to step in time.
        fall_tilt: the base's tilt that ends the episode, in rad.
        fall_height: the share of its standing height below which the base ends the episode.
    """

    push_speed: Range = (0.1, 0.6)
    weights: Mapping[str, float] = FrozenDict(gaits.WEIGHTS)
    terrain: Kind = "flat"
    terrain_heights: tuple[float, ...] = ()
    terrain_seed: int = 0
    terrain_level: int | None = None
    height_scan: bool = False
    tracking_width: float = 0.4
    gait_frequency: float = 2.0
    swing_share: float = 0.5
    swing_height: float = 0.07
    arm_swing: float | None = None
    recovery_speed: float | None = None
    fall_tilt: float = 1.0
    fall_height: float = 0.3

    class Buffers(Legged.Buffers):
        command: Command
        clock: GaitClock
        air_time: jax.Array  # (feet,) seconds since each foot touched the ground
        progress: Progress

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, 0, np.inf, "tracking_width", "gait_frequency", "swing_height")
        check_within(self, 0, np.inf, "recovery_speed")
        check_within(self, -np.inf, np.inf, "arm_swing")
        check_within(self, 0, 1, "swing_share", "fall_height")
        check_within(self, 0, np.pi, "fall_tilt")

    def options_for(self, robot: Any) -> dict[str, Any]:
        return super().options_for(robot) | gaits.options_for(robot)

    @property
    def trains_like(self) -> str:
        """The task whose training preset it takes."""
        like = ("biped" if gaits.is_biped(self.robot) else "go2") + "-joystick"
        return like + "-rough" * (self.terrain != "flat") if self.robot.source else self.name

    @property
    def ground(self) -> Terrain:
        """The terrain: `ground.height(xy)` is its height in m at points (..., 2) in the world."""
        return make_terrain(self.terrain, self.terrain_heights, self.terrain_seed)

    def scene(self) -> mujoco.MjSpec:
        spec = build_scene(self.robot, self.timestep, self.readings())
        self.ground.add_to(spec)
        return spec

    def readings(self) -> dict[str, Reading]:
        return legged.readings(self.robot) | legged.foot_readings(self.robot)

    def first_persistent(self, key: jax.Array) -> Curriculum | None:
        levels = len(self.terrain_heights)
        if self.terrain_level not in (None, *range(levels)):
            raise ValueError(
                f"terrain_level counts from 0 among the {levels} terrain_heights, so it cannot "
                f"be {self.terrain_level}."
            )
        return Curriculum.first(key, levels, self.terrain_level) if levels else None

    def next_persistent(self, now: View) -> Curriculum | None:
        if self.terrain_level is not None:
            return Curriculum(jnp.int32(self.terrain_level))
        if now.persistent is None:
            return None
        return now.persistent.after(now.buffers.progress, now.terminated, len(self.terrain_heights))

    def begin(self, key: jax.Array, persistent: Curriculum | None) -> Start:
        robot, (place_key, pose_key, kit_key, command_key) = self.robot, subkeys(key, 4)
        level = jnp.int32(self.terrain_level or 0)
        if persistent and self.terrain_level is None:
            level = persistent.level
        place, heading = self.ground.spawn(place_key, level)
        bends, push, phase = uniforms(
            pose_key, (-0.1, 0.1, robot.home.shape), (-0.3, 0.3, (6,)), (0.0, 1.0)
        )
        clear_of_ground = legged.starting_height(robot)
        root = jnp.hstack([place + np.array([0, 0, clear_of_ground]), quat_from_yaw(heading)])
        angles = robot.home + robot.mobility * bends
        return Start(
            qpos={"root": root, **robot.pose(angles)},
            qvel={"root": push},
            act=legged.activations(self, angles),
            buffers=self.Buffers(
                **legged.first_buffers(self, kit_key),
                **self.first_command(command_key, root),
                clock=GaitClock(phase),
                air_time=jnp.zeros(len(robot.feet)),
                progress=Progress.none(),
            ),
        )

    def control(self, before: View, action: jax.Array) -> jax.Array:
        return jnp.asarray(self.robot.home) + legged.target_offsets(self, before, action)

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        kit_key, command_key = subkeys(key, 2)
        buffers = super().advance(before, now, kit_key)
        asked, reached = buffers.command.velocity[:2], now["linear_velocity"][:2]
        return buffers.replace(
            **legged.next_buffers(self, before, kit_key),
            **self.next_command(command_key, now),
            clock=buffers.clock.tick(self.dt, self.gait_frequency),
            air_time=jnp.where(self.foot_contacts(now), 0.0, buffers.air_time + self.dt),
            progress=buffers.progress.after(asked, reached, self.dt),
        )

    def terminated(self, now: View) -> jax.Array:
        """On a fall: the trunk touches the ground, or the base tilts or sinks too far."""
        is_low = self._relative_height(now) < self.fall_height
        is_down = legged.is_down(self.robot, now)
        return (now["up"][2] < jnp.cos(self.fall_tilt)) | is_down | is_low

    def reward_terms(self, before: View, now: View) -> Values:
        command, touching = before.buffers.command, self.foot_contacts(now)
        velocity_error, yaw_rate_error = _tracking_errors(command, now)
        offsets = np.array(self.robot.gait_offsets)
        lift = now.buffers.clock.lift(offsets, self.swing_share) * command.is_moving
        lift_error = jnp.clip(self._foot_clearance(now) / self.swing_height - lift, -1.5, 1.5)
        landed = touching & (before.buffers.air_time > 0) & command.is_moving
        bends = now.joint_pos(self.robot.joint_names) - self.robot.home
        swing_time = self.swing_share / self.gait_frequency
        keeps_step: Any = True
        if self.recovery_speed is not None:
            is_calm = squared(now["linear_velocity"][:2]) < self.recovery_speed**2
            keeps_step = command.is_moving | is_calm
        terms = legged.effort_terms(self, before, now)
        if self.arm_swing is not None and self.robot.upper_body:
            terms["upper_body"] = squared(self._upper_body_errors(now, self.arm_swing))
        return terms | {
            "track_velocity": jnp.exp(-squared(velocity_error / self.tracking_width)),
            "track_yaw_rate": jnp.exp(-squared(yaw_rate_error / self.tracking_width)),
            "gait": jnp.where(keeps_step, jnp.mean(touching == (lift == 0)), 1),
            "foot_height": keeps_step * jnp.mean(lift_error**2),
            # A loaded foot does not rise, so only this tells a standing policy how to step.
            "knees": keeps_step * jnp.mean((self._knee_flexion(now) - lift) ** 2),
            # Only steps that are cut short cost anything, so that hopping does not pay.
            "air_time": jnp.sum(landed * jnp.minimum(before.buffers.air_time - swing_time, 0)),
            "height": squared(self._relative_height(now) - 1),
            "tilt": squared(now["up"][:2]),
            "bounce": squared(now["linear_velocity"][2]),
            "wobble": squared(now["angular_velocity"][:2]),
            "pose": squared(bends / self.robot.mobility),
            "alive": ~now.terminated,
            "fall": now.terminated,
        }

    def metrics(self, before: View, now: View) -> dict[str, jax.Array]:
        velocity_error, yaw_rate_error = _tracking_errors(before.buffers.command, now)
        level = {"terrain_level": now.persistent.level} if now.persistent else {}
        return level | {
            "velocity_error": jnp.linalg.norm(velocity_error),
            "yaw_rate_error": jnp.abs(yaw_rate_error),
        }

    def observation_parts(self, now: View) -> Parts:
        command = now.buffers.command
        commands = {
            "last_action": now.buffers.last_action,
            "command": command.velocity,
            "clock": now.buffers.clock.signal
            * (command.is_moving | (self.recovery_speed is not None)),
        }
        scan = self._scan(now) if self.height_scan else {}
        return legged.proprioception(self.robot, now) | commands | scan

    def perceived(self, now: View, parts: Parts) -> Parts:
        return parts | legged.delayed_proprioception(self.robot, now)

    def privileged_parts(self, now: View) -> Parts:
        feet = {
            "height": self._relative_height(now),
            "foot_clearance": self._foot_clearance(now),
            "foot_contacts": self.foot_contacts(now),
            "air_time": now.buffers.air_time,
        }
        scan = self._scan(now) if self.terrain_heights else {}
        return legged.privileged(self, now) | feet | scan

    def interface(self, now: View) -> Interface:
        # No command is within a negative bound, so a robot's clock then never stops.
        standing = STANDING_COMMAND if self.recovery_speed is None else -1.0
        constants = {"gait_frequency": self.gait_frequency, "standing_command": standing}
        scan = {"scan_points": _SCAN * self.robot.height} if self.height_scan else {}
        return legged.wired(self, super().interface(now), self.robot.home, **constants, **scan)

    def mirrors(self) -> dict[str, Mirror]:
        return walking_mirrors(self.robot, _SCAN)

    def first_command(self, key: jax.Array, root: jax.Array) -> dict[str, Any]:
        """The buffer "command" and any of a subclass's own, for a base at the pose `root` (7,)."""
        raise NotImplementedError

    def next_command(self, key: jax.Array, now: View) -> dict[str, Any]:
        """Those buffers after a step."""
        raise NotImplementedError

    def foot_contacts(self, now: View) -> jax.Array:
        """(feet,) whether each touches the ground."""
        return legged.foot_contacts(self.robot, now)

    def _scan(self, now: View) -> Parts:
        root = now.joint_pos("root")
        points = root[:2] + rotate_2d(jnp.asarray(_SCAN * self.robot.height), yaw_of(root[3:]))
        return {"height_scan": root[2] - self.ground.height(points) - self.robot.height}

    def _relative_height(self, now: View) -> jax.Array:
        """The base's height over the ground under the feet, as a share of its standing height."""
        ground = self.ground.height(now["foot_position"][:, :2]).mean()
        return (now.joint_pos("root")[2] - ground) / self.robot.height

    def _knee_flexion(self, now: View) -> jax.Array:
        """(feet,) from 0 at home to 1 at the top of a swing."""
        knees = self.robot.knees
        homes, flexions = np.array([(knee.home, knee.flexion) for knee in knees]).T
        return (now.joint_pos([knee.name for knee in knees]) - homes) / flexions

    def _upper_body_errors(self, now: View, scale: Any) -> jax.Array:
        """From home, or for a swinging joint from where the stride takes it; in rad."""
        robot, joints = self.robot, self.robot.upper_body
        feet = now["foot_position"][:, :2].reshape(len(robot.feet), -1, 2).mean(axis=1)
        stride = rotate_2d(feet[0] - feet[-1], -yaw_of(now.joint_pos("root")[3:]))[0]
        homes, swings = np.array([(joint.home, joint.swing) for joint in joints]).T
        return now.joint_pos([x.name for x in joints]) - homes - scale * stride * swings

    def _foot_clearance(self, now: View) -> jax.Array:
        """(feet,) over the ground just before and behind too, so that a step's edge counts."""
        soles, heading = now["foot_position"], yaw_of(now.joint_pos("root")[3:])
        toes = soles[:, None, :2] + rotate_2d(jnp.asarray(_TOES * self.robot.height), heading)
        radii = np.array([self.model.geom(sole).size[0] for sole in self.robot.soles])
        clearance = soles[:, 2] - radii - self.ground.height(toes).max(axis=1)
        return clearance.reshape(len(self.robot.feet), -1).min(axis=1)


def _tracking_errors(command: Command, now: View) -> tuple[jax.Array, jax.Array]:
    """The errors in planar velocity (2,) and yaw rate (), in the base's frame."""
    planar = now["linear_velocity"][:2] - command.velocity[:2]
    return planar, now["angular_velocity"][2] - command.velocity[2]
