"""What the tasks that take hold of something share."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxenv.core.view import View
from jaxenv.physics import Reading
from jaxenv.robots.arm import PADS
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.robot_task import Parts, action_rate, nearness, squared

_BETWEEN_PADS = 0.035  # m from the tool point; pads that both touch further off only push
_SHUT = 0.005  # m; as do fingers that have closed on nothing


class Grasping(ArmTask):
    """A base for tasks whose scene has a geom "object", with a site "grip" where it is held."""

    class Buffers(ArmTask.Buffers):
        has_grasped: jax.Array  # () at any step of this episode

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {
            "grip_position": Reading("framepos", site="grip"),
            "pad_contacts": Reading("contact", geom=PADS, relative_to="object"),
        }

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        has_grasped = now.buffers.has_grasped | self._is_held(now)
        return super().advance(before, now, key).replace(has_grasped=has_grasped)

    def reward_terms(self, before: View, now: View) -> Parts:
        return {
            "reach": nearness(self._grip_distance(now), 0.3, 0.05),
            "align": self._alignment(now),
            "hold": self._is_held(now),
            "first_grasp": now.buffers.has_grasped & ~before.buffers.has_grasped,
            "success": self._is_solved(now),
            "action_rate": action_rate(before, now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        return {"success": self._is_solved(now), "held": self._is_held(now)}

    def _first_buffers(self, key: jax.Array) -> dict[str, Any]:
        return super()._first_buffers(key) | {"has_grasped": jnp.zeros((), bool)}

    def _parts(self, now: View) -> Parts:
        return super()._parts(now) | {"to_grip": now["grip_position"] - now["tool_position"]}

    def _privileged(self, now: View) -> Parts:
        return {"pad_contacts": now["pad_contacts"] > 0, "has_grasped": now.buffers.has_grasped}

    def _effort(self, now: View) -> jax.Array:
        """Without its cost, a policy leans on the table so hard that no noise lifts it off."""
        return squared(now.buffers.command)

    def _grip_distance(self, now: View) -> jax.Array:
        return jnp.linalg.norm(now["grip_position"] - now["tool_position"])

    def _is_held(self, now: View) -> jax.Array:
        is_apart = now.joint_pos(self.arm.joint_names[-1]) > _SHUT
        is_between = is_apart & (self._grip_distance(now) < _BETWEEN_PADS)
        return (now["pad_contacts"] > 0).all() & is_between

    def _alignment(self, now: View) -> jax.Array:
        """From 0 to 1, how well the tool is turned for the grasp. By default it points down."""
        return jnp.maximum(-now["tool_along"][2], 0) ** 4

    def _is_solved(self, now: View) -> jax.Array:
        raise NotImplementedError
