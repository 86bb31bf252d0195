"""What the arms' tasks share: the arm on a table, and the way from an action to its servos."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.checks import check_name
from jaxenv._util.config import check_ranges, check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.task import Interface
from jaxenv.core.view import View
from jaxenv.physics import Reading, build
from jaxenv.robots import ARMS
from jaxenv.robots.arm import LONGEST_TIMESTEP, PADS, SERVO_LAG, Arm
from jaxenv.robots.scene import add_robot
from jaxenv.robots.source import FRAME
from jaxenv.sim2real.buffers import Range
from jaxenv.tasks.manipulation.kinematics import hinge_speeds, tool_frame
from jaxenv.tasks.robot_task import Parts, RobotTask

TOOL_RADIUS = 0.3  # m; an action moves the tool as fast as a point this far from a hinge
_FINGER_SPEED = 0.15  # m/s
_GRIP_TIME = 0.3  # s in which a gripper from a file opens
_PERIOD = 0.04  # s; of the control, for an arm from a file
_LEADS = (0.1, 0.5)  # rad; the range of how far its targets may wind up ahead of its hinges


class ArmTask(RobotTask):
    """A base for tasks whose actions set an arm's targets ahead of where it is.

    Attributes:
        robot: the arm's description, or the name of one in `jaxenv.robots.ARMS`.
        actions: "joints" for one action for each hinge, or "tool" for six that move and turn the
            tool along the world's axes. A last one opens the fingers, if there are any.
        speed: how fast an action of 1 turns a hinge or the tool, in rad/s. It moves the tool at
            0.3 m times that. `speed_limit` still holds.
        speed_limit, acceleration_limit: the ranges of the limits on the hinges' commands, in
            rad/s and rad/s², drawn per episode.
        start_spread: how far each hinge may start from its usual angle, in rad.
    """

    robot: Arm
    substeps: int = 4
    actions: Literal["joints", "tool"] = "joints"
    speed: float = 1.2
    speed_limit: Range = (2.0, 2.0)
    acceleration_limit: Range = (100.0, 100.0)
    start_spread: float = 0.1

    class Buffers(RobotTask.Buffers):
        command: jax.Array  # (hinges,) the speeds that the servos were last asked for
        limits: jax.Array  # (2,) on those speeds, and on their rates of change
        # For an arm from a file: each hinge's target less its angle, and the gripper's opening.
        leads: jax.Array | None

    def __post_init__(self) -> None:
        if not isinstance(self.robot, Arm):
            check_name("arm", self.robot, ARMS)
            vars(self)["robot"] = ARMS[self.robot]
        super().__post_init__()
        check_within(self, 0, np.inf, "speed", "speed_limit", "acceleration_limit")
        check_ranges(self, "speed_limit", "acceleration_limit")
        check_within(self, 0, LONGEST_TIMESTEP, "timestep", ends_included=True)
        check_within(self, 0, 0.3, "start_spread", ends_included=True)

    def options_for(self, robot: Any) -> dict[str, Any]:
        if not isinstance(robot, Arm):
            raise TypeError(f"This task needs an arm, as arm_from_mjcf gives, not {robot!r}.")
        return robot.source.timing(_PERIOD) if robot.source else {}

    @property
    def trains_like(self) -> str:
        """The task whose training preset it takes."""
        return "panda-lift" if self.arm.source else self.name

    @property
    def arm(self) -> Arm:
        """The robot as it is fitted for this task."""
        return self.robot

    @property
    def action_size(self) -> int:
        hinges = len(self.arm.hinges)
        return len(self.arm.joints) - hinges + (6 if self.actions == "tool" else hinges)

    def scene(self) -> mujoco.MjSpec:
        if self.arm.source:
            spec = self.arm.source.scene(self.timestep, self.readings())
            spec.default.geom.solimp[:2] = build.FIRM
            if not spec.camera("wrist"):
                _add_wrist_camera(spec.site(FRAME), self.arm.size**0.5)
            return spec
        spec = build.new_scene(self.arm.name, self.timestep, **build.GROUND)
        spec.default.geom.solimp[:2] = spec.geom("floor").solimp[:2] = build.FIRM
        add_robot(spec, self.arm, gripping=PADS)
        for link in self.arm.links:
            spec.body(link.name).gravcomp = 1  # as the real arms' controllers do
        spec.body("hand").add_site(name="tool", pos=(0, 0, self.arm.tool))
        _add_wrist_camera(spec.site("tool"), 1.0)
        return spec

    def readings(self) -> dict[str, Reading]:
        tool = FRAME if self.arm.source else "tool"
        return {
            "tool_position": Reading("framepos", site=tool),
            "tool_across": Reading("frameyaxis", site=tool),
            "tool_along": Reading("framezaxis", site=tool),
        }

    def control(self, before: View, action: jax.Array) -> jax.Array:
        if gripper := self.arm.gripper:
            targets, opening = self._moved_targets(before, action)
            return jnp.append(targets, gripper.closed + opening * (gripper.opened - gripper.closed))
        speeds = self._speeds(before, action)
        return before.joint_pos(self.arm.joint_names) + self._lead * speeds

    def arm_action(self, before: View, action: jax.Array) -> jax.Array:
        """The action in the form that `actions` names, for a task that has fewer of its own."""
        return action

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        command = self._speeds(before, now.action)[: len(self.arm.hinges)]
        buffers = super().advance(before, now, key).replace(command=command)
        if self.arm.gripper:
            targets, opening = self._moved_targets(before, now.action)
            motors = [hinge.motor for hinge in self.arm.hinges]
            most = np.clip([2 * x.torque_limit / x.stiffness for x in motors], *_LEADS)
            leads = jnp.clip(targets - now.joint_pos(self.arm.joint_names[:-1]), -most, most)
            buffers = buffers.replace(leads=jnp.append(leads, opening))
        return buffers

    def interface(self, now: View) -> Interface:
        names = "speed", "speed_limit", "acceleration_limit"
        constants = {"lead": self._lead} | {name: getattr(self, name) for name in names}
        interface = super().interface(now).replace(constants=constants)
        if self.arm.gripper:
            travel = {"closed": self.arm.gripper.closed, "opened": self.arm.gripper.opened}
            del constants["lead"]
            return interface.replace(constants=constants | travel)
        if self.actions == "tool":
            return interface
        speeds = np.array([_FINGER_SPEED if x.slides else self.speed for x in self.arm.joints])
        return interface.replace(action_offset="joint_positions", action_scale=self._lead * speeds)

    @property
    def _lead(self) -> float:
        """By how many seconds of travel a target, held for one step, must lead its joint."""
        return self.dt / (1 - math.exp(-self.dt / SERVO_LAG))

    def _moved_targets(self, before: View, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The targets move on from the last ones, lest an arm that carries its own weight sag."""
        speeds, leads = self._speeds(before, action), before.buffers.leads
        targets = before.joint_pos(self.arm.joint_names[:-1]) + leads[:-1] + self.dt * speeds[:-1]
        low, high = self.arm.ranges[:, :-1]
        targets = jnp.where(low < high, jnp.clip(targets, low, high), targets)
        return targets, jnp.clip(
            leads[-1] + speeds[-1] / _FINGER_SPEED * self.dt / _GRIP_TIME, 0, 1
        )

    def _speeds(self, before: View, action: jax.Array) -> jax.Array:
        """(joints,) what the action that is now due asks for, within the limits."""
        buffers, arm = before.buffers, self.arm
        count = 6 if self.actions == "tool" else len(arm.hinges)
        moves, grip = jnp.split(self.arm_action(before, buffers.actions.delayed(action)), [count])
        speeds = self.speed * moves
        if self.actions == "tool":
            *_, jacobian = tool_frame(arm, before.joint_pos([x.name for x in arm.hinges]))
            speeds = hinge_speeds(jacobian, speeds * np.repeat([TOOL_RADIUS * arm.size, 1], 3))
        change = _capped(speeds, buffers.limits[0]) - buffers.command
        speeds = buffers.command + _capped(change, buffers.limits[1] * self.dt)
        return jnp.hstack([speeds, _FINGER_SPEED * grip])

    def first_pose(self, key: jax.Array, is_level: bool = False) -> dict[str, Any]:
        """The joints' positions for `begin`, with the tool pointing down or else level."""
        count = len(self.arm.hinges)
        usual, fingers = np.split(self.arm.home, [count])
        (bends,) = uniforms(key, (-self.start_spread, self.start_spread, (count,)))
        return self.arm.pose([*(np.array(self.arm.level) if is_level else usual) + bends, *fingers])

    def first_buffers(self, key: jax.Array) -> dict[str, Any]:
        delay_key, limit_key = subkeys(key, 2)
        drawn = uniforms(limit_key, self.speed_limit, self.acceleration_limit)
        widest = [self.speed_limit[1], self.acceleration_limit[1]]
        return super().first_buffers(delay_key) | {
            "command": jnp.zeros(len(self.arm.hinges)),
            "limits": jnp.array(widest if self.playback else drawn),
            "leads": jnp.eye(len(self.arm.joints))[-1] if self.arm.gripper else None,
        }

    def observation_parts(self, now: View) -> Parts:
        names, buffers = self.arm.joint_names, now.buffers
        return {
            "joint_positions": now.joint_pos(names),
            "joint_velocities": now.joint_vel(names),
            # All that may still be on their way, the newest first.
            "last_actions": jnp.vstack([buffers.last_action, buffers.actions.past[1:]]).ravel(),
            **{name: now[name] for name in ("tool_position", "tool_across", "tool_along")},
            **({"target_leads": buffers.leads} if self.arm.gripper else {}),
        }


def scaled(arm: Arm, **lengths: Any) -> dict[str, Any]:
    """The Panda's distances at that arm's size. "ahead" and "aside" are from its origin."""
    shifts = dict(zip(("ahead", "aside"), arm.origin, strict=True))
    return {
        name: np.round(arm.size * np.array(x) + shifts.get(name, 0), 3).tolist()
        for name, x in lengths.items()
    }


def add_side_camera(spec: mujoco.MjSpec, arm: Arm, eye: Any, target: Any) -> None:
    """Placed as for the Panda, and scaled to the arm."""
    build.add_camera(spec.worldbody, "side", *(arm.size * np.array(x) for x in (eye, target)))


def _add_wrist_camera(tool: mujoco.MjsSite, scale: float) -> None:
    """Beside the fingers and behind the tool point, which it sees below the picture's middle."""
    turn, tilt = np.zeros(9), 0.45
    mujoco.mju_quat2Mat(turn, tool.quat)
    side, across, along = turn.reshape(3, 3).T
    eye = tool.pos + scale * (0.075 * side - 0.07 * along)
    up = np.cos(tilt) * side + np.sin(tilt) * along
    tool.parent.add_camera(name="wrist", pos=eye, xyaxes=[*across, *up], fovy=75)


def _capped(values: jax.Array, limit: jax.Array) -> jax.Array:
    """Scaled as a whole, so that the direction of a motion stays."""
    return values * limit / jnp.maximum(jnp.abs(values).max(), limit)
