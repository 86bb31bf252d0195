"""Reach a posture on flat ground and hold it: standing up after a fall, and a handstand."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_within
from jaxenv._util.quaternions import quat_from_uniforms, quat_from_yaw
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.mirror import Mirror
from jaxenv.core.task import Interface, Values
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.robots.description import Robot
from jaxenv.robots.scene import build_scene
from jaxenv.tasks.locomotion import legged
from jaxenv.tasks.locomotion.legged import Legged
from jaxenv.tasks.locomotion.mirrors import body_mirrors
from jaxenv.tasks.robot_task import Parts, nearness, squared

_DROP = 2.3  # standing heights, from which no foot reaches the floor


class Posture(Legged):
    """A base for tasks that succeed once a quadruped has held a posture for long enough.

    It has the fields of `Legged` too.

    Attributes:
        holding_time: how long the posture must last without a break, in s.
        tilt_tolerance: how far the base may then lean from it, in rad.
    """

    action_scale: float = 1.6
    holding_time: float = 2.0
    tilt_tolerance: float = 0.2

    class Buffers(Legged.Buffers):
        held_for: jax.Array  # () s

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, 0, np.inf, "holding_time")
        check_within(self, 0, np.pi, "tilt_tolerance")
        if len(self.robot.feet) != 4:
            raise ValueError(f"This task needs a quadruped, which {self.robot.name} is not.")

    def scene(self) -> mujoco.MjSpec:
        return build_scene(self.robot, self.timestep, self.readings(), fovy=38)

    def readings(self) -> dict[str, Reading]:
        return legged.readings(self.robot) | legged.foot_readings(self.robot)

    def control(self, before: View, action: jax.Array) -> jax.Array:
        return jnp.asarray(self.robot.home) + legged.target_offsets(self, before, action)

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        buffers = super().advance(before, now, key)
        held_for = jnp.where(self.is_in_posture(now), buffers.held_for + self.dt, 0)
        return buffers.replace(**legged.next_buffers(self, before, key), held_for=held_for)

    def reward_terms(self, before: View, now: View) -> Values:
        return legged.effort_terms(self, before, now) | {"posture": self.is_in_posture(now)}

    def metrics(self, before: View, now: View) -> Parts:
        return {"success": now.buffers.held_for > self.holding_time - self.dt / 2}

    def observation_parts(self, now: View) -> Parts:
        return legged.proprioception(self.robot, now) | {"last_action": now.buffers.last_action}

    def perceived(self, now: View, parts: Parts) -> Parts:
        return parts | legged.delayed_proprioception(self.robot, now)

    def privileged_parts(self, now: View) -> Parts:
        feet = legged.foot_contacts(self.robot, now)
        return legged.privileged(self, now) | {"height": self._height(now), "foot_contacts": feet}

    def interface(self, now: View) -> Interface:
        return legged.wired(self, super().interface(now), self.robot.home)

    def mirrors(self) -> dict[str, Mirror]:
        return body_mirrors(self.robot)

    def is_in_posture(self, now: View) -> jax.Array:
        """Whether this step counts toward `holding_time`."""
        raise NotImplementedError

    def _start(self, key: jax.Array, height: float, quat: jax.Array, angles: jax.Array) -> Start:
        return Start(
            qpos={"root": jnp.hstack([0, 0, height, quat]), **self.robot.pose(angles)},
            act=legged.activations(self, angles),
            buffers=self.Buffers(**legged.first_buffers(self, key), held_for=jnp.zeros(())),
        )

    def _height(self, now: View) -> jax.Array:
        """The base's, as a share of its standing height."""
        return now.joint_pos("root")[2] / self.robot.height

    def _bends(self, now: View) -> jax.Array:
        return now.joint_pos(self.robot.joint_names) - self.robot.home


class GetUp(Posture):
    """Be dropped in any orientation and with any joint angles, then get up and stand still.

    Attributes:
        limp_time: how long the servos only damp the fall and actions are ignored, in s.
    """

    episode_length: int = 350
    weights: Mapping[str, float] = FrozenDict(
        {"upright": 1.0, "height": 1.0, "pose": 2.0, "posture": 0.5, "still": 0.5}
        | {"torque": -0.06, "action_rate": -0.05}
    )
    limp_time: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, 0, np.inf, "limp_time", ends_included=True)

    @property
    def trains_like(self) -> str:
        """The task whose training preset it takes."""
        return "go2-getup"

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        if not self.robot.source:  # a fallen robot also lies on its hips, and not on ice
            for knee in self.robot.knees:
                thigh = spec.joint(knee.name).parent.parent
                size = (self.robot.height / 6, 0, 0)
                thigh.add_geom(name=thigh.name, size=size, conaffinity=0, rgba=build.UNSEEN)
            for geom in spec.geoms:
                if geom.contype:
                    geom.condim, geom.priority = 3, 1
        return spec

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key = subkeys(key, 2)
        low, high = self.robot.ranges
        low, high = (np.where(low < high, x, self.robot.home) for x in (low, high))
        angles, share, turns = uniforms(
            pose_key, (low, high, low.shape), (0.0, 1.0), (-np.pi, np.pi, (2,))
        )
        quat = quat_from_uniforms(share, turns)[np.array([0, 2, 1, 3])]
        return self._start(kit_key, _DROP * self.robot.height, quat, angles)

    def control(self, before: View, action: jax.Array) -> jax.Array:
        limp = before.joint_pos(self.robot.joint_names)
        return jnp.where(self._is_limp(before), limp, super().control(before, action))

    def is_in_posture(self, now: View) -> jax.Array:
        """Level, on all four feet, at most a tenth below its height and 0.5 rad from home."""
        is_up = (now["up"][2] > jnp.cos(self.tilt_tolerance)) & (self._height(now) > 0.9)
        is_home = jnp.abs(self._bends(now)).max() < 0.5
        return is_up & is_home & legged.foot_contacts(self.robot, now).all()

    def reward_terms(self, before: View, now: View) -> Values:
        up = now["up"][2]
        is_over = jnp.clip(2 * up - 1, 0, 1) * ~self._is_limp(before)
        spread = jnp.sqrt(squared(self._bends(now)) + 1e-6)
        speed = jnp.sqrt(squared(now.joint_vel(self.robot.joint_names)) + 1e-6)
        return dict(super().reward_terms(before, now)) | {
            "upright": (1 + up) / 2,
            "height": is_over * jnp.minimum(self._height(now), 1),
            "pose": is_over * nearness(spread, 0.7, 5.0),
            "still": self.is_in_posture(now) * jnp.exp(-speed / 4),
        }

    def _is_limp(self, before: View) -> jax.Array:
        return (before.steps + 0.5) * self.dt < self.limp_time


class Handstand(Posture):
    """From standing, kick up onto the front feet and balance there with the nose down."""

    episode_length: int = 500
    action_scale: float = 1.8
    holding_time: float = 5.0
    tilt_tolerance: float = 0.35
    weights: Mapping[str, float] = FrozenDict(
        {"upright": 2.0, "height": 1.0, "hind_feet": 0.5, "posture": 0.5, "still": 1.0}
        | {"pose": -0.1, "torque": -0.06, "action_rate": -0.05, "fall": -10.0}
    )

    @property
    def trains_like(self) -> str:
        """The task whose training preset it takes."""
        return "go2-handstand"

    def readings(self) -> dict[str, Reading]:
        knees = [knee.name for knee in self.robot.knees]
        bodies = [x.name for x in self.robot.links if x.joint and x.joint.name in knees]
        return super().readings() | {"knee_position": Reading("framepos", body=bodies)}

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        robot, (pose_key, kit_key) = self.robot, subkeys(key, 2)
        bends, heading = uniforms(pose_key, (-0.1, 0.1, robot.home.shape), (-np.pi, np.pi))
        height = legged.starting_height(robot)
        return self._start(kit_key, height, quat_from_yaw(heading), robot.home + bends)

    def terminated(self, now: View) -> jax.Array:
        """On a fall: the trunk or a knee comes down, or the robot rolls or tips over."""
        is_kneeling = now["knee_position"][:, 2].min() < 0.12 * self.robot.height
        is_over = (now["up"][2] < -0.6) | (jnp.abs(now["up"][1]) > 0.7)
        return legged.is_down(self.robot, now) | is_kneeling | is_over

    def is_in_posture(self, now: View) -> jax.Array:
        """Nose down, with both hind feet higher than its back is when it stands."""
        is_steep = -now["up"][0] > jnp.cos(self.tilt_tolerance)
        return is_steep & (self._hind_height(now) > 1)

    def reward_terms(self, before: View, now: View) -> Values:
        steepness = jnp.maximum(-now["up"][0], 0)
        pitch = jnp.arctan2(jnp.linalg.norm(now["up"][1:]), -now["up"][0])
        speed = jnp.sqrt(
            squared(now["linear_velocity"]) + squared(0.3 * now["angular_velocity"]) + 1e-6
        )
        return dict(super().reward_terms(before, now)) | {
            "upright": 1 - pitch / np.pi * 1.5,
            "height": steepness * jnp.minimum(self._height(now) / 1.6, 1),
            "hind_feet": jnp.minimum(self._hind_height(now), 1),
            "still": self.is_in_posture(now) * jnp.exp(-speed / 0.5),
            "pose": squared(self._bends(now)),
            "fall": now.terminated,
        }

    def _hind_height(self, now: View) -> jax.Array:
        """The lower hind foot's, as a share of the base's standing height."""
        heights = now["foot_position"][:, 2].reshape(4, -1).min(axis=1)
        return heights[np.flatnonzero(_are_hind(self.model, self.robot))].min() / self.robot.height


@functools.lru_cache(maxsize=8)
def _are_hind(model: mujoco.MjModel, robot: Robot) -> np.ndarray:
    """(4,) whether each foot is one of the two at the back."""
    data = mujoco.MjData(model)
    for name, angle in robot.pose(robot.home).items():
        data.joint(name).qpos = angle
    mujoco.mj_kinematics(model, data)
    ahead = np.array([data.geom(foot[0]).xpos[0] for foot in robot.feet])
    return ahead < ahead.mean()
