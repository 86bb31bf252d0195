"""What the tasks share whose scene has a geom "object", with a site "grip" where it is held."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.config import check_within
from jaxenv.core.view import View
from jaxenv.physics import Reading
from jaxenv.robots.arm import PADS, Arm
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.robot_task import Parts, action_rate, nearness, squared

_BETWEEN_PADS = 0.035  # m from the tool point; pads that both touch further off only push
_SQUEEZE = 0.015  # m
CUBE = 0.04  # m; the edge of the cube that the built-in grippers suit
_SHUT = 0.005  # m; as do fingers that have closed on nothing


class Grasping(ArmTask):
    """A base for tasks that begin with a grasp.

    Attributes:
        squeeze_distance: how near to the grasp point, in m, a reward term pays for closing.
        pays_progress: whether the terms "reach" and "align" are changes over the step. Then a
            policy that hovers earns nothing, and risks nothing by a try.
    """

    squeeze_distance: float | None = _SQUEEZE
    pays_progress: bool = True

    class Buffers(ArmTask.Buffers):
        has_grasped: jax.Array  # () at any step of this episode

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, 0, np.inf, "squeeze_distance")

    def options_for(self, robot: Any) -> dict[str, Any]:
        options = super().options_for(robot)
        squeeze_distance = round(_SQUEEZE * grip_size(robot), 4)
        friction = {"friction": {"*": (0.8, 1.3)}}
        return options | {"squeeze_distance": squeeze_distance, "randomization": friction}

    def readings(self) -> dict[str, Reading]:
        gripper = self.arm.gripper
        pads: dict[str, Any] = {"body": gripper.fingers} if gripper else {"geom": PADS}
        return super().readings() | {
            "grip_position": Reading("framepos", site="grip"),
            "pad_contacts": Reading("contact", relative_to="object", **pads),
        }

    def first_buffers(self, key: jax.Array) -> dict[str, Any]:
        return super().first_buffers(key) | {"has_grasped": jnp.zeros((), bool)}

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        has_grasped = now.buffers.has_grasped | self.is_held(now)
        return super().advance(before, now, key).replace(has_grasped=has_grasped)

    def reward_terms(self, before: View, now: View) -> Parts:
        terms = self._approach(now)
        if self.pays_progress:
            terms = {name: terms[name] - was for name, was in self._approach(before).items()}
        terms |= {
            "hold": self.is_held(now),
            "first_grasp": now.buffers.has_grasped & ~before.buffers.has_grasped,
            "success": self.is_solved(now),
            "action_rate": action_rate(before, now),
        }
        if self.squeeze_distance is not None:
            # On the action itself: fingers that are pressed open give no hint of how to close.
            is_there = jnp.exp(-squared(to_grip(before) / self.squeeze_distance))
            terms["squeeze"] = is_there * (1 - now.action[-1]) / 2
        return terms

    def metrics(self, before: View, now: View) -> Parts:
        return {"success": self.is_solved(now), "held": self.is_held(now)}

    def observation_parts(self, now: View) -> Parts:
        return super().observation_parts(now) | {"to_grip": to_grip(now)}

    def privileged_parts(self, now: View) -> Parts:
        return {"pad_contacts": now["pad_contacts"] > 0, "has_grasped": now.buffers.has_grasped}

    def is_held(self, now: View) -> jax.Array:
        """Whether the object is between the pads, and touches both."""
        finger, gripper = now.joint_pos(self.arm.joint_names[-1]), self.arm.gripper
        is_apart = finger > _SHUT
        if gripper:
            is_apart = (finger - gripper.shut) * (gripper.wide - gripper.shut) > 0
        is_between = is_apart & (
            jnp.linalg.norm(to_grip(now)) < _BETWEEN_PADS * grip_size(self.arm)
        )
        return (now["pad_contacts"] > 0).all() & is_between

    def is_solved(self, now: View) -> jax.Array:
        """Whether this step counts as a success."""
        raise NotImplementedError

    def alignment(self, now: View) -> jax.Array:
        """From 0 to 1, how well the tool is turned for the grasp: by default, from above."""
        return jnp.maximum(-now["tool_along"][2], 0) ** 4

    def _approach(self, now: View) -> Parts:
        reach = nearness(jnp.linalg.norm(to_grip(now)) / self.arm.size, 0.3, 0.05)
        return {"reach": reach, "align": self.alignment(now)}


def grip_size(arm: Arm) -> float:
    """The size of what its gripper suits, as a share of the Panda's."""
    return arm.gripper.cube / CUBE if arm.gripper else 1.0


def to_grip(now: View) -> jax.Array:
    return now["grip_position"] - now["tool_position"]


def effort(now: View) -> jax.Array:
    """Without its cost, a policy leans on the table so hard that no noise lifts it off."""
    return squared(now.buffers.command)
