"""What the legged tasks share: a floating robot on position servos, its sensors and pushes."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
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
from jaxenv.robots.source import FRAME
from jaxenv.sim2real import Delay, Push
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.robot_task import Parts, RobotTask, action_rate, joined, squared

_PERIOD = 0.02  # s; of the control
RANDOMIZATION = {
    "mass": {"*": (0.85, 1.15)},
    "centre_of_mass": {"*": (-0.01, 0.01)},
    "friction": {"*": (0.5, 1.25)},
    "gains": {"*": (0.9, 1.1)},
    "armature": {"*": (0.9, 1.2)},
}
DAMPING = {"damping": {"*": (0.8, 1.2)}}
_DEFAULT_RANDOMIZATION: Randomization = FrozenDict(RANDOMIZATION)
_NOISE: Mapping[str, float] = FrozenDict(
    {"angular_velocity": 0.2, "up": 0.05, "joint_offsets": 0.02, "joint_velocities": 0.5}
)


class Legged(RobotTask):
    """A base for tasks in which a legged robot is pushed, and senses late and with noise.

    Attributes:
        robot: the robot's description, or the name of one in `jaxenv.robots.ROBOTS`.
        action_scale: how far an action of 1 moves the target of a joint of mobility 1, in rad.
        observation_delay: the range of control steps, drawn per episode, by which the robot's
            proprioception is late. Its commands are not.
        push_interval: the range of times between pushes to the base, in s.
        push_speed: the range of a push's change of velocity, in m/s.
    """

    robot: Robot
    timestep: float = 0.005
    substeps: int = 4
    action_scale: float = 0.6
    randomization: Randomization = _DEFAULT_RANDOMIZATION
    noise: Mapping[str, float] = _NOISE
    action_delay: tuple[int, int] = (0, 1)
    observation_delay: tuple[int, int] = (0, 0)
    push_interval: Range = (4.0, 10.0)
    push_speed: Range = (0.05, 0.3)

    class Buffers(RobotTask.Buffers):
        senses: Delay  # of the proprioception
        push: Push

    def __post_init__(self) -> None:
        if not isinstance(self.robot, Robot):
            check_name("robot", self.robot, ROBOTS)
            vars(self)["robot"] = ROBOTS[self.robot]
        if self.randomization is _DEFAULT_RANDOMIZATION:
            vars(self)["randomization"] = _randomization(self.robot)
        super().__post_init__()
        check_within(self, 0, np.inf, "action_scale")
        check_ranges(self, "observation_delay", "push_interval", "push_speed")

    def options_for(self, robot: Any) -> dict[str, Any]:
        if not isinstance(robot, Robot):
            raise TypeError(f"This task needs a legged robot, as from_mjcf gives, not {robot!r}.")
        timing = robot.source.timing(_PERIOD) if robot.source else {}
        damping = DAMPING if any(joint.motor.damping for joint in robot.joints) else {}
        return timing | {"randomization": {**_randomization(robot), **damping}}

    def disturb(self, before: View) -> Values | None:
        return None if self.playback else {"root": before.buffers.push.qvel}


def _randomization(robot: Robot) -> Randomization:
    has_armature = any(joint.motor.armature for joint in robot.joints)
    return {name: x for name, x in RANDOMIZATION.items() if has_armature or name != "armature"}


def readings(robot: Robot) -> dict[str, Reading]:
    imu = FRAME if robot.source else "imu"  # a file's own may be anywhere, and turned
    return {
        "up": Reading("framezaxis", body="world", relative_to=imu),
        "linear_velocity": Reading("velocimeter", site=imu),
        "angular_velocity": Reading("gyro", site=imu),
        "torque": Reading("actuatorfrc", actuator=[x.actuator or x.name for x in robot.joints]),
    }


def foot_readings(robot: Robot) -> dict[str, Reading]:
    ground = "world" if robot.source else None  # a file's robot may touch itself
    touching = {"foot_contacts": sum(robot.treads, ()), "fall_contacts": robot.fall_shapes}
    return {"foot_position": Reading("framepos", geom=robot.soles)} | {
        name: Reading("contact", geom=shapes, relative_to=ground)
        for name, shapes in touching.items()
        if shapes
    }


def foot_contacts(robot: Robot, now: View) -> jax.Array:
    ends = np.cumsum([len(shapes) for shapes in robot.treads])
    return jnp.array([foot.any() for foot in jnp.split(now["foot_contacts"] > 0, ends[:-1])])


def is_down(robot: Robot, now: View) -> jax.Array | bool:
    return (now["fall_contacts"] > 0).any() if robot.fall_shapes else False


def starting_height(robot: Robot) -> float:
    """Of the base, in m: with its joints a little off home, the feet just clear the ground."""
    return 0.03 + 1.04 * robot.height


def activations(task: Legged, angles: jax.Array) -> jax.Array | None:
    """With which the servos that filter their targets have settled at `angles` (joints,)."""
    return angles[np.flatnonzero(task.model.actuator_actnum)] if task.model.na else None


def first_buffers(task: Legged, key: jax.Array) -> dict[str, Any]:
    action_key, sense_key, push_key = subkeys(key, 3)
    senses = Delay.empty(sense_key, task.observation_delay, 6 + 2 * task.action_size)
    return task.first_buffers(action_key) | {
        "senses": task.shortest_in_playback(senses, task.observation_delay),
        "push": Push.draw(push_key, task.push_interval, task.push_speed),
    }


def next_buffers(task: Legged, before: View, key: jax.Array) -> dict[str, Any]:
    push = Push.draw(key, task.push_interval, task.push_speed)
    return {
        "senses": before.buffers.senses.after(joined(proprioception(task.robot, before))),
        "push": before.buffers.push.tick(task.dt, push),
    }


def target_offsets(task: Legged, before: View, action: jax.Array) -> jax.Array:
    """(joints,) how far the action that is now due moves the servos' targets, in rad."""
    return _reach(task) * before.buffers.actions.delayed(action)


def proprioception(robot: Robot, now: View) -> Parts:
    """What an IMU and the joints' encoders give."""
    return {
        "angular_velocity": now["angular_velocity"],
        "up": now["up"],
        "joint_offsets": now.joint_pos(robot.joint_names) - robot.home,
        "joint_velocities": now.joint_vel(robot.joint_names),
    }


def delayed_proprioception(robot: Robot, now: View) -> Parts:
    parts = proprioception(robot, now)
    ends = np.cumsum([part.size for part in parts.values()])
    late = jnp.split(now.buffers.senses.delayed(joined(parts)), ends[:-1])
    return dict(zip(parts, late, strict=True))


def privileged(task: Legged, now: View) -> Parts:
    params, model = now.model_params, task.model
    sole = model.geom(task.robot.treads[0][0]).id
    return {
        "linear_velocity": now["linear_velocity"],
        "mass": jnp.sum(params.get("body_mass", model.body_mass)),
        "friction": jnp.asarray(params.get("geom_friction", model.geom_friction)[sole, 0]),
        "action_delay": now.buffers.actions.steps,
    }


def effort_terms(task: Legged, before: View, now: View) -> Parts:
    limits = np.array([joint.motor.torque_limit / joint.motor.gear for joint in task.robot.joints])
    # A limit on the joint does not show in its actuator's force.
    used = jnp.clip(now["torque"] / limits, -1, 1) if task.robot.source else now["torque"] / limits
    return {
        "torque": squared(used),
        "action_rate": action_rate(before, now),
    }


def wired(task: Legged, interface: Interface, offset: Any, **constants: Any) -> Interface:
    standing = {"home": task.robot.home, "standing_height": task.robot.height}
    return interface.replace(
        action_offset=offset, action_scale=_reach(task), constants=standing | constants
    )


def _reach(task: Legged) -> jax.Array:
    return task.action_scale * jnp.asarray(task.robot.mobility)
