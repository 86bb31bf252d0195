"""Hand-written controllers that solve the tasks from the policy's own observation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.quaternions import wrap_angle
from jaxenv.core.env import Env, check_env
from jaxenv.core.layout import is_described
from jaxenv.core.state import Arrays
from jaxenv.tasks.manipulation.arm_task import TOOL_RADIUS, ArmTask
from jaxenv.tasks.manipulation.bounce import Bounce
from jaxenv.tasks.manipulation.cabinet import Cabinet
from jaxenv.tasks.manipulation.kinematics import hinge_speeds, tool_frame
from jaxenv.tasks.manipulation.lift import Lift
from jaxenv.tasks.manipulation.peg import Peg
from jaxenv.tasks.manipulation.reach import Reach
from jaxenv.tasks.manipulation.stewart import Stewart
from jaxenv.tasks.robot_task import Parts

_X, _, _UP = np.eye(3, dtype=np.float32)
_GRAVITY = 9.81
_RESTITUTION = 0.85
_ROLLING = 5 / 7  # of the acceleration of a ball that slides
_SHAKE_RATE = 2.5  # rad/s, a guess at the base's
_SWING_TIME = 0.15  # s before the ball lands

_length = jnp.linalg.norm


def scripted_policy(env: Env) -> Callable[[Arrays, jax.Array], jax.Array]:
    """A policy that solves an arm's or the Stewart platform's task, as for demonstrations."""
    check_env(env)
    task = env.task
    controller = next((x for kind, x in _CONTROLLERS.items() if isinstance(task, kind)), None)
    if controller is None:
        kinds = ", ".join(kind.__name__ for kind in _CONTROLLERS)
        raise ValueError(f"{env!r} has no scripted policy. The tasks with one are {kinds}.")
    if isinstance(task, ArmTask) and task.arm.source:
        raise ValueError("The scripts know the built-in arms' grippers alone. Train a policy.")
    if not is_described(task, "observe"):
        raise ValueError(
            f"A script cannot tell the parts of {type(task).__name__}.observe. Override "
            "observation_parts instead, or name them in interface."
        )
    layout = env.observation_layout["policy"]

    def policy(obs: Arrays, key: jax.Array) -> jax.Array:
        seen = {name: obs["policy"][part] for name, part in layout.items()}
        return jnp.clip(controller(task, seen), -1, 1)

    return policy


def _reach(task: Reach, seen: Parts) -> jax.Array:
    turn = jnp.cross(seen["tool_along"], -_UP)
    return _action(task, seen, 6 * seen["to_goal"], turn, jnp.zeros((), bool))


def _lift(task: Lift, seen: Parts) -> jax.Array:
    across, cube = (jnp.arctan2(*seen[name][1::-1]) for name in ("tool_across", "cube_x"))
    yaw = wrap_angle(4 * (cube - across)) / 4  # any two faces will do
    is_closing, is_held = _grasp(task, seen, near=0.008, width=0.02)
    way = jnp.where(is_held, seen["to_goal"], _from_above(seen["to_grip"], 0.1 * jnp.abs(yaw)))
    turn = jnp.cross(seen["tool_along"], -_UP) + ~is_held * yaw * _UP
    return _action(task, seen, 6 * way, 6 * turn, is_closing)


def _cabinet(task: Cabinet, seen: Parts) -> jax.Array:
    gain = 1 / (0.15 + 2 * task.dt * task.action_delay[1])
    seen = seen | {"to_grip": seen["to_grip"] + 0.012 * _X}  # deep between the pads
    is_closing, is_held = _grasp(task, seen, near=0.012, width=0.011)
    approach = seen["to_grip"] - _X * jnp.clip(2 * jnp.abs(seen["to_grip"][2]) - 0.05, 0, 0.1)
    pull = _X * (task.handle_position[0] - task.opening - 0.04 - seen["tool_position"][0])
    over = jnp.sign(seen["tool_across"][2]) * _UP
    turn = jnp.cross(seen["tool_along"], _X) + jnp.cross(seen["tool_across"], over)
    way = jnp.where(is_held, jnp.clip(pull, -0.25 / gain, None), approach)
    return _action(task, seen, gain * way, gain * turn, is_closing)


def _peg(task: Peg, seen: Parts) -> jax.Array:
    is_closing, is_held = _grasp(task, seen, near=0.006, width=0.015)
    way = seen["to_socket"]
    is_over_hole = _length(way[:2]) < jnp.where(way[2] > 0.005, 0.01, 0.002)
    carry = jnp.where(is_over_hole | (way[2] < -0.005), way, way[2] * _UP)
    carry += _UP * jnp.where(is_over_hole, -task.depth - 0.008, 0.02)
    turn = jnp.where(is_held, jnp.cross(seen["peg_axis"], _UP), jnp.cross(seen["tool_along"], -_UP))
    way = jnp.where(is_held, carry, _from_above(seen["to_grip"]))
    return _action(task, seen, 6 * way, 6 * turn, is_closing)


def _bounce(task: Bounce, seen: Parts) -> jax.Array:
    """Meets the ball at the paddle's usual height, with the swing that sends it to the goal."""
    paddle, velocity = seen["tool_position"], seen["ball_velocity"]
    ball, usual = paddle + seen["to_ball"], tool_frame(task.arm, jnp.array(task.arm.level))[0][2]
    goal, floor = ball + seen["to_goal"], usual + 0.0225
    falling = jnp.sqrt(jnp.maximum(velocity[2] ** 2 + 2 * _GRAVITY * (ball[2] - floor), 0.1))
    time_left = jnp.maximum((velocity[2] + falling) / _GRAVITY, 0)
    landing = ball[:2] + velocity[:2] * time_left
    rising = jnp.sqrt(2 * _GRAVITY * (goal[2] - floor))
    back = 0.5 * (goal[:2] - landing) * _GRAVITY / (2 * rising)
    change = jnp.append(back - velocity[:2], rising + falling)
    swing = (rising - _RESTITUTION * falling) / (1 + _RESTITUTION)
    target = jnp.append(landing, usual - swing * jnp.minimum(time_left, _SWING_TIME))
    move = 12 * (target - paddle) + _UP * swing * (time_left < _SWING_TIME + 0.04)
    face = seen["tool_across"] * jnp.sign(seen["tool_across"][2])
    turn = jnp.cross(face, change / _length(change)) - 0.3 * _UP * seen["tool_along"][1]
    return _action(task, seen, move, 12 * turn)


def _stewart(task: Stewart, seen: Parts) -> jax.Array:
    # A turn of the plate spins the ball, and moves it less than it seems to from the plate.
    roll, pitch = seen["plate_spin"]
    velocity = seen["ball_velocity"] + _ROLLING * 0.1 * jnp.array([pitch, -roll])
    shove = -(_SHAKE_RATE**2) * seen["base_position"]
    x, y = (shove - (4 * seen["ball_position"] + 6 * velocity) / _ROLLING) / _GRAVITY
    return jnp.array([-y, x]) / task.tilt


def _from_above(way: jax.Array, misalignment: Any = 0.0) -> jax.Array:
    """The way to a point that sinks onto the grip as the tool comes in line over it."""
    return way + _UP * jnp.clip(2 * _length(way[:2]) + misalignment - 0.01, 0, 0.08)


def _grasp(task: ArmTask, seen: Parts, near: float, width: float) -> tuple[jax.Array, jax.Array]:
    """Whether to close the fingers, and whether they have closed on something of that `width`."""
    was_closing = seen["last_actions"][task.action_size - 1] < 0
    finger = seen["joint_positions"][-1]
    is_closing = jnp.where(was_closing, finger > width / 2, _length(seen["to_grip"]) < near)
    return is_closing, is_closing & (finger < width + 0.001)


def _action(
    task: ArmTask, seen: Parts, move: jax.Array, turn: jax.Array, *is_closing: jax.Array
) -> jax.Array:
    """From the tool's velocity in m/s and its spin in rad/s."""
    speeds = jnp.hstack([move / TOOL_RADIUS, turn])
    if task.actions == "joints":
        *_, jacobian = tool_frame(task.arm, seen["joint_positions"][: len(task.arm.hinges)])
        speeds = hinge_speeds(jacobian, jnp.hstack([move, turn]))
    grip = (jnp.where(closing, -1.0, 1.0) for closing in is_closing)
    return jnp.hstack([speeds / jnp.maximum(task.speed, jnp.abs(speeds).max()), *grip])


_CONTROLLERS: dict[Any, Callable[[Any, Parts], jax.Array]] = {
    Bounce: _bounce,
    Cabinet: _cabinet,
    Lift: _lift,
    Peg: _peg,
    Reach: _reach,
    Stewart: _stewart,
}
