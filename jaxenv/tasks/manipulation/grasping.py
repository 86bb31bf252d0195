"""What the tasks share whose scene has a geom "object", with a site "grip" where it is held."""

import jax
import jax.numpy as jnp

from jaxenv.core.view import View
from jaxenv.physics import Reading
from jaxenv.robots.arm import PADS, Arm
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.robot_task import Parts, action_rate, nearness, squared

_BETWEEN_PADS = 0.035  # m from the tool point; pads that both touch further off only push
_SHUT = 0.005  # m; as do fingers that have closed on nothing

READINGS = {
    "grip_position": Reading("framepos", site="grip"),
    "pad_contacts": Reading("contact", geom=PADS, relative_to="object"),
}


class Buffers(ArmTask.Buffers):
    has_grasped: jax.Array  # () at any step of this episode


def has_grasped(arm: Arm, now: View) -> jax.Array:
    return now.buffers.has_grasped | is_held(arm, now)


def reward_terms(arm: Arm, before: View, now: View) -> Parts:
    return {
        "reach": nearness(jnp.linalg.norm(to_grip(now)), 0.3, 0.05),
        "hold": is_held(arm, now),
        "first_grasp": now.buffers.has_grasped & ~before.buffers.has_grasped,
        "action_rate": action_rate(before, now),
    }


def privileged(now: View) -> Parts:
    return {"pad_contacts": now["pad_contacts"] > 0, "has_grasped": now.buffers.has_grasped}


def to_grip(now: View) -> jax.Array:
    return now["grip_position"] - now["tool_position"]


def is_held(arm: Arm, now: View) -> jax.Array:
    is_apart = now.joint_pos(arm.joint_names[-1]) > _SHUT
    is_between = is_apart & (jnp.linalg.norm(to_grip(now)) < _BETWEEN_PADS)
    return (now["pad_contacts"] > 0).all() & is_between


def points_down(now: View) -> jax.Array:
    """From 0 to 1, how well the tool is turned for a grasp from above."""
    return jnp.maximum(-now["tool_along"][2], 0) ** 4


def effort(now: View) -> jax.Array:
    """Without its cost, a policy leans on the table so hard that no noise lifts it off."""
    return squared(now.buffers.command)
