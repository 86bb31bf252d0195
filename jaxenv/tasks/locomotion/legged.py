"""What all legged tasks share: a robot on position servos, and the sim-to-real kit wired to it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.checks import check_name
from jaxenv._util.config import check_ranges, check_within
from jaxenv.core.draws import subkeys
from jaxenv.core.task import Interface, Values
from jaxenv.core.view import View
from jaxenv.physics import Reading
from jaxenv.robots import ROBOTS
from jaxenv.robots.description import Robot
from jaxenv.robots.scene import build_scene
from jaxenv.sim2real import Delay, Push
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.robot_task import Parts, RobotTask, action_rate, joined, squared

RANDOMIZATION = {
    "mass": {"*": (0.85, 1.15)},
    "centre_of_mass": {"*": (-0.01, 0.01)},
    "friction": {"*": (0.5, 1.25)},
    "gains": {"*": (0.9, 1.1)},
    "armature": {"*": (0.9, 1.2)},
}
_DEFAULT_RANDOMIZATION: Randomization = FrozenDict(RANDOMIZATION)
_NOISE = {"angular_velocity": 0.2, "up": 0.05, "joint_offsets": 0.02, "joint_velocities": 0.5}


class Legged(RobotTask):
    """A base for tasks whose actions are a robot's joint targets.

    Attributes:
        robot: the robot's description, or the name of one in `jaxenv.robots.ROBOTS`.
        action_scale: how far an action of 1 moves the target of a joint of mobility 1, in rad.
        observation_delay: the range of control steps, drawn per episode, by which what the robot
            senses of itself is late. Its commands are not.
        push_interval: the range of times between pushes to the base, in s.
        push_speed: the range of a push's change of velocity, in m/s.
    """

    robot: Robot
    timestep: float = 0.005
    substeps: int = 4
    action_scale: float = 0.6
    randomization: Randomization = _DEFAULT_RANDOMIZATION
    noise: Mapping[str, float] = FrozenDict(_NOISE)
    action_delay: tuple[int, int] = (0, 1)
    observation_delay: tuple[int, int] = (0, 0)
    push_interval: Range = (4.0, 10.0)
    push_speed: Range = (0.1, 0.6)

    class Buffers(RobotTask.Buffers):
        senses: Delay
        push: Push

    def __post_init__(self) -> None:
        if not isinstance(self.robot, Robot):
            check_name("robot", self.robot, ROBOTS)
            vars(self)["robot"] = ROBOTS[self.robot]
        has_armature = any(joint.motor.armature for joint in self.robot.joints)
        if self.randomization is _DEFAULT_RANDOMIZATION and not has_armature:
            vars(self)["randomization"] = {
                name: parts for name, parts in RANDOMIZATION.items() if name != "armature"
            }
        super().__post_init__()
        check_within(self, 0, np.inf, "action_scale")
        check_ranges(self, "observation_delay", "push_interval", "push_speed")

    def scene(self) -> mujoco.MjSpec:
        return build_scene(self.robot, self.timestep)

    def readings(self) -> dict[str, Reading]:
        return {
            "up": Reading("framezaxis", body="world", relative_to="imu"),
            "linear_velocity": Reading("velocimeter", site="imu"),
            "angular_velocity": Reading("gyro", site="imu"),
            "torque": Reading("actuatorfrc", actuator=self.robot.joint_names),
        }

    def control(self, before: View, action: jax.Array) -> jax.Array:
        return self._idle_targets(before) + self._reach * before.buffers.actions.delayed(action)

    def disturb(self, before: View) -> Values | None:
        return None if self.playback else {"root": before.buffers.push.qvel}

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        buffers = super().advance(before, now, key)
        return buffers.replace(
            senses=buffers.senses.after(joined(self._senses(before))),
            push=buffers.push.tick(self.dt, Push.draw(key, self.push_interval, self.push_speed)),
        )

    def interface(self, now: View) -> Interface:
        return Interface(
            observation=self._parts(now),
            action_offset=self.robot.home,
            action_scale=self._reach,
            constants={"home": self.robot.home, "standing_height": self.robot.height},
        )

    @property
    def _reach(self) -> jax.Array:
        return self.action_scale * jnp.asarray(self.robot.mobility)

    def _first_buffers(self, key: jax.Array) -> dict[str, Any]:
        action_key, sense_key, push_key = subkeys(key, 3)
        senses = Delay.empty(sense_key, self.observation_delay, 6 + 2 * self.action_size)
        return super()._first_buffers(action_key) | {
            "senses": self._shortest_in_playback(senses, self.observation_delay),
            "push": Push.draw(push_key, self.push_interval, self.push_speed),
        }

    def _parts(self, now: View) -> Parts:
        return self._senses(now) | self._orders(now)

    def _perceived(self, now: View, parts: Parts) -> Parts:
        senses = self._senses(now)
        late = jnp.split(
            now.buffers.senses.delayed(joined(senses)),
            np.cumsum([part.size for part in senses.values()])[:-1],
        )
        return parts | dict(zip(senses, late, strict=True))

    def _idle_targets(self, before: View) -> jax.Array:
        """The joints' targets under a zero action."""
        return jnp.asarray(self.robot.home)

    def _senses(self, now: View) -> Parts:
        """What an IMU and the joints' encoders give."""
        return {
            "angular_velocity": now["angular_velocity"],
            "up": now["up"],
            "joint_offsets": now.joint_pos(self.robot.joint_names) - self.robot.home,
            "joint_velocities": now.joint_vel(self.robot.joint_names),
        }

    def _orders(self, now: View) -> Parts:
        """The rest of the policy's observation, which is never late."""
        return {"last_action": now.buffers.last_action}

    def _privileged(self, now: View) -> Parts:
        params, model = now.model_params, self.model
        sole = model.geom(self.robot.soles[0]).id
        return {
            "linear_velocity": now["linear_velocity"],
            "mass": jnp.sum(params.get("body_mass", model.body_mass)),
            "friction": jnp.asarray(params.get("geom_friction", model.geom_friction)[sole, 0]),
            "action_delay": now.buffers.actions.steps,
        }

    def _effort_terms(self, before: View, now: View) -> Parts:
        return {
            "torque": squared(now["torque"] / self.model.actuator_forcerange[:, 1]),
            "action_rate": action_rate(before, now),
        }
