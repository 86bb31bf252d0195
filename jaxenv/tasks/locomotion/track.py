"""Track a motion clip with the whole body."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util import quaternions
from jaxenv._util.config import check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.task import Interface, Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading
from jaxenv.physics.names import names_in_order
from jaxenv.robots import G1
from jaxenv.robots.scene import build_scene
from jaxenv.tasks.locomotion import legged
from jaxenv.tasks.locomotion.failures import Failures
from jaxenv.tasks.locomotion.legged import Legged
from jaxenv.tasks.locomotion.lifts import Lifts
from jaxenv.tasks.locomotion.motion.clip import Frames, MotionClip, frames_of
from jaxenv.tasks.locomotion.motion.files import read_clip
from jaxenv.tasks.locomotion.motion.routine import routine
from jaxenv.tasks.robot_task import Parts, squared

_WEIGHTS = {
    "base_position": 0.5,
    "base_rotation": 0.5,
    "link_positions": 1.5,
    "link_rotations": 1.0,
    "link_velocities": 1.0,
    "torque": -0.03,
    "action_rate": -0.02,
}
# The error at which each tracking term falls to 1/e, in m, rad and m/s.
_WIDTHS = {
    "base_position": 0.3,
    "base_rotation": 0.4,
    "link_positions": 0.15,
    "link_rotations": 0.4,
    "link_velocities": 0.7,
    "foot_lifts": 0.025,
}


class Track(Legged):
    """Follow a motion clip with the whole body. Actions move the targets from the clip's angles.

    It has the fields of `Legged` too.

    Attributes:
        links: the links that are compared with the clip's, the base first.
        motion: a CSV or NPZ file; by default a routine that is generated for the G1.
        motion_fps: the frame rate of a file that does not store it.
        start_time: the place in the clip at which to start, in s, in place of draws. Playback
            starts at 0 unless this is set.
        lost_height: the error in any link's height that ends the episode, in m.
        lost_tilt: the error in the base's tilt that ends it, in rad.
        lost_heading: the error in the base's heading that ends it, in rad.
        lost_distance: the error in the base's position that ends it, in m.
        lost_lift: it ends when the clip lifts a foot or jumps, and the robot rises by under this
            share as much. With it, a reward term compares the feet's lifts.
        odometry: whether the policy sees the base's velocity, and where the clip's base is.
    """

    links: tuple[str, ...]
    action_scale: float = 0.7
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    motion: str | None = None
    motion_fps: float | None = None
    start_time: float | None = None
    lost_height: float = 0.25
    lost_tilt: float = 0.8
    lost_heading: float | None = 0.8
    lost_distance: float | None = 0.3
    lost_lift: float | None = 0.5
    odometry: bool = True

    class Buffers(Legged.Buffers):
        frame: jax.Array  # () the clip's frame that the robot should now be in

    def __post_init__(self) -> None:
        if isinstance(self.motion, str | Path):  # so that a run finds it from any folder
            vars(self)["motion"] = str(Path(self.motion).expanduser().absolute())
        super().__post_init__()
        check_within(self, 0, np.inf, "lost_height", "lost_distance")
        check_within(self, 0, 1, "lost_lift")
        check_within(self, 0, np.pi, "lost_tilt", "lost_heading")

    @property
    def trains_like(self) -> str:
        """The task whose training preset it takes."""
        return "g1-track" if self.robot.source else self.name

    @property
    def clip(self) -> Frames:
        """The motion, at one frame for each control step."""
        return _frames(self.model, self.dt, self.links)

    def scene(self) -> mujoco.MjSpec:
        if self.robot.source and self.robot.source.resting:
            raise ValueError("A clip has the angles of driven joints alone: fix the passive ones.")
        spec = build_scene(self.robot, self.timestep, self.readings())
        if self.motion is not None:
            clip = read_clip(Path(self.motion), self.motion_fps, spec.compile())
        elif self.motion_fps is not None or self.robot != G1:
            raise ValueError(
                "Give a file as motion: the built-in clip is the G1's, at its own rate."
            )
        else:
            clip = routine()
        qpos = clip.resampled(1 / (self.timestep * self.substeps)).qpos
        if len(qpos) < 2:
            raise ValueError(f"The motion lasts {clip.duration:g} s, less than one control step.")
        if not 0 <= (self.start_time or 0) < clip.duration:
            raise ValueError(f"start_time must be within the clip's {clip.duration:g} s.")
        # In the model, so that envs with different clips never share a compiled program.
        spec.add_numeric(name="clip", size=qpos.size, data=qpos.ravel())
        return spec

    def readings(self) -> dict[str, Reading]:
        if self.links[:1] != (self.robot.base,):
            raise ValueError(f"links must begin with the robot's base, {self.robot.base!r}.")
        soles = (
            {}
            if self.lost_lift is None
            else {"foot_position": Reading("framepos", geom=self.robot.soles)}
        )
        return (
            legged.readings(self.robot)
            | soles
            | {
                "link_position": Reading("framepos", body=self.links),
                "link_quat": Reading("framequat", body=self.links),
                "link_velocity": Reading("framelinvel", body=self.links),
            }
        )

    def first_persistent(self, key: jax.Array) -> Failures:
        return Failures.none(self._last_frame)

    def next_persistent(self, now: View) -> Failures:
        frame = now.buffers.frame
        has_failed = now.terminated & ((frame < self._last_frame) | self._is_lost(now))
        return now.persistent.after(frame, self._last_frame, has_failed)

    def begin(self, key: jax.Array, persistent: Failures) -> Start:
        frame_key, pose_key, kit_key = subkeys(key, 3)
        frame = self._first_frame(frame_key, persistent)
        target, mobility = self._target(frame), self.robot.mobility
        bends, push = uniforms(pose_key, (-0.05, 0.05, mobility.shape), (-0.15, 0.15, (6,)))
        rise = np.array([0, 0, 0.01, 0, 0, 0, 0])  # clear of the floor, though the joints are bent
        noise = 0 if self.playback else 1
        return Start(
            qpos=target.qpos + noise * jnp.hstack([rise, mobility * bends]),
            qvel=target.qvel.at[:6].add(noise * push),
            act=legged.activations(self, target.qpos[7:]),
            buffers=self.Buffers(**legged.first_buffers(self, kit_key), frame=frame),
        )

    def control(self, before: View, action: jax.Array) -> jax.Array:
        return self._target(before.buffers.frame + 1).qpos[7:] + legged.target_offsets(
            self, before, action
        )

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        buffers = super().advance(before, now, key).replace(frame=now.buffers.frame + 1)
        return buffers.replace(**legged.next_buffers(self, before, key))

    def terminated(self, now: View) -> jax.Array:
        """At the clip's end, or on losing it by one of the `lost_` limits."""
        return self._is_lost(now) | (now.buffers.frame >= self._last_frame)

    def reward_terms(self, before: View, now: View) -> Values:
        return legged.effort_terms(self, before, now) | {
            name: jnp.exp(-jnp.mean(jnp.sum(error**2, axis=-1)) / _WIDTHS[name] ** 2)
            for name, error in self._errors(now).items()
        }

    def metrics(self, before: View, now: View) -> Values:
        errors, angles = self._errors(now), self._target(now.buffers.frame).qpos[7:]
        has_ended = now.terminated | (now.steps >= self.episode_length)
        return {
            "success": has_ended & ~self._is_lost(now),
            "base_error": jnp.linalg.norm(errors["base_position"]),
            "link_error": jnp.linalg.norm(errors["link_positions"], axis=-1).mean(),
            "joint_error": jnp.abs(now.joint_pos(self.robot.joint_names) - angles).mean(),
        }

    def observation_parts(self, now: View) -> Parts:
        """Proprioception, and the frame to reach by the next step."""
        target, quat = self._target(now.buffers.frame + 1), now["link_quat"][0]
        back = quaternions.conjugate(quat)
        odometry = {
            "linear_velocity": now["linear_velocity"],
            "clip_position": quaternions.rotate(target.qpos[:3] - now["link_position"][0], back),
        }
        parts = legged.proprioception(self.robot, now) | {
            "last_action": now.buffers.last_action,
            "clip_angles": target.qpos[7:],
            "clip_joint_velocities": target.qvel[6:],
            "clip_rotation": quaternions.rotation_between(quat, target.qpos[3:7]),
            "clip_velocity": quaternions.rotate(target.qvel[:3], back),
            "clip_height": target.qpos[2:3],
        }
        return parts | odometry if self.odometry else parts

    def perceived(self, now: View, parts: Parts) -> Parts:
        return parts | legged.delayed_proprioception(self.robot, now)

    def privileged_parts(self, now: View) -> Parts:
        errors, back = self._errors(now), quaternions.conjugate(now["link_quat"][0])
        return legged.privileged(self, now) | {
            "base_error": quaternions.rotate(errors["base_position"], back),
            "link_errors": quaternions.rotate(errors["link_positions"], back),
            "frames_left": jnp.minimum(self._last_frame - now.buffers.frame, 200),
        }

    def markers(self, buffers: Buffers) -> list[Marker]:
        """The clip, as a ghost."""
        clip = _frames(self.model, self.dt, tuple(names_in_order(self.model, "body")))
        poses = (clip.link_position, clip.link_quat)
        return [Marker.ghost(*(jnp.take(x, buffers.frame, 0, mode="clip") for x in poses))]

    def interface(self, now: View) -> Interface:
        clip = {f"clip_{x}": np.float64(getattr(self.clip, x)).round(6) for x in ("qpos", "qvel")}
        return legged.wired(self, super().interface(now), "clip_angles", **clip)

    @property
    def _last_frame(self) -> int:
        return len(self.clip.qpos) - 1

    def _first_frame(self, key: jax.Array, failures: Failures) -> jax.Array:
        if self.start_time is None:
            return jnp.int32(0) if self.playback else failures.draw(key, self._last_frame)
        return jnp.int32(min(round(self.start_time / self.dt), self._last_frame - 1))

    def _target(self, frame: jax.Array) -> Any:
        return jax.tree.map(
            lambda rows: jnp.take(rows, frame, 0, mode="clip").astype(float), self.clip
        )

    def _errors(self, now: View) -> Parts:
        """Links are compared after the clip is moved to the robot's place and heading."""
        target, positions, quats = (
            self._target(now.buffers.frame),
            now["link_position"],
            now["link_quat"],
        )
        base, level = target.link_position[0], np.array([1, 1, 0])
        turn = quaternions.quat_from_yaw(_heading_error(target, now))
        moved = quaternions.rotate(target.link_position - level * base, turn) + level * positions[0]
        feet = {} if self.lost_lift is None else {"foot_lifts": self._lifts(now).error}
        return feet | {
            "base_position": base - positions[0],
            "base_rotation": quaternions.rotation_between(quats[0], target.link_quat[0]),
            "link_positions": moved - positions,
            "link_rotations": quaternions.rotation_between(
                quats, quaternions.multiply(turn, target.link_quat)
            ),
            "link_velocities": target.link_velocity - now["link_velocity"],
        }

    def _is_lost(self, now: View) -> jax.Array:
        target = self._target(now.buffers.frame)
        up = quaternions.rotate(jnp.array([0.0, 0, 1]), quaternions.conjugate(target.link_quat[0]))
        heights = jnp.abs(target.link_position[:, 2] - now["link_position"][:, 2])
        is_lost = heights.max() > self.lost_height
        is_lost |= jnp.sum(up * now["up"]) < jnp.cos(self.lost_tilt)
        if self.lost_heading is not None:
            is_lost |= jnp.abs(_heading_error(target, now)) > self.lost_heading
        if self.lost_distance is not None:
            is_lost |= squared(target.qpos[:3] - now["link_position"][0]) > self.lost_distance**2
        if self.lost_lift is not None:
            is_lost |= self._lifts(now).fall_short(self.lost_lift)
        return is_lost

    def _lifts(self, now: View) -> Lifts:
        return Lifts.of(self.model, self.robot, self.dt, now.buffers.frame, now["foot_position"])


def _heading_error(target: Frames, now: View) -> jax.Array:
    back = quaternions.conjugate(target.link_quat[0])
    return quaternions.yaw_of(quaternions.multiply(now["link_quat"][0], back))


@functools.lru_cache(maxsize=16)
def _frames(model: mujoco.MjModel, dt: float, links: tuple[str, ...]) -> Frames:
    return frames_of(
        model, MotionClip(model.numeric("clip").data.reshape(-1, model.nq), 1 / dt), links
    )
