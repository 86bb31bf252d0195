"""Lift a cube to a goal."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv._util.quaternions import quat_from_yaw
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.marker import Marker
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.manipulation import grasping
from jaxenv.tasks.manipulation.arm_task import add_side_camera, scaled
from jaxenv.tasks.manipulation.grasping import Grasping
from jaxenv.tasks.robot_task import Parts, nearness

_WEIGHTS = {
    "reach": 25.0,
    "align": 7.5,
    "squeeze": 0.3,
    "hold": 0.5,
    "first_grasp": 2.0,
    "carry": 4.0,
    "success": 1.0,
    "effort": -0.02,
    "action_rate": -0.005,
}


class Lift(Grasping):
    """Pick up a cube and hold it at a goal in the air.

    Attributes:
        ahead, aside: the ranges of x and y for the cube and for the goal, in m.
        goal_height: the range of the goal's z, in m.
        tolerance: how near to the goal the cube must be held, in m.
        cube_size: the length of its edge, in m.
    """

    episode_length: int = 100
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"friction": {"*_pad": (0.8, 1.3)}})
    ahead: Range = (0.4, 0.6)
    aside: Range = (-0.25, 0.25)
    goal_height: Range = (0.25, 0.5)
    tolerance: float = 0.03
    cube_size: float = grasping.CUBE

    class Buffers(Grasping.Buffers):
        goal: jax.Array  # (3,)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "ahead", "aside", least=-np.inf)
        check_ranges(self, "goal_height")
        check_within(self, 0, np.inf, "tolerance", "cube_size")

    def options_for(self, robot: Any) -> dict[str, Any]:
        options, size = super().options_for(robot), grasping.grip_size(robot)
        places = scaled(robot, ahead=Lift.ahead, aside=Lift.aside, goal_height=Lift.goal_height)
        sizes = {name: round(size * getattr(Lift, name), 4) for name in ("tolerance", "cube_size")}
        return options | places | sizes

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        cube = spec.worldbody.add_body(name="cube")
        cube.add_freejoint(name="cube")
        size = (self.cube_size / 2,) * 3
        cube.add_geom(name="object", type=build.BOX, size=size, rgba=build.ORANGE)
        cube.add_site(name="grip")
        add_side_camera(spec, self.arm, eye=(0.95, -1.05, 0.7), target=(0.33, 0, 0.34))
        build.tune_mjx(spec, contacts=24)
        return spec

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {
            "cube_x": Reading("framexaxis", site="grip"),
            "cube_z": Reading("framezaxis", site="grip"),
        }

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, place_key = subkeys(key, 3)
        x, y, height, heading = uniforms(
            place_key, (*self.ahead, (2,)), (*self.aside, (2,)), self.goal_height, (-0.785, 0.785)
        )
        return Start(
            qpos=self.first_pose(pose_key)
            | {"cube": jnp.hstack([x[0], y[0], self.cube_size / 2, quat_from_yaw(heading)])},
            buffers=self.Buffers(
                **self.first_buffers(kit_key),
                goal=jnp.array([x[1], y[1], height]),
            ),
        )

    def reward_terms(self, before: View, now: View) -> Parts:
        carry = self.is_held(now) * nearness(_miss(now) / self.arm.size, 0.5, 0.15, 0.04)
        return super().reward_terms(before, now) | {"carry": carry, "effort": grasping.effort(now)}

    def metrics(self, before: View, now: View) -> Parts:
        return super().metrics(before, now) | {"distance": _miss(now)}

    def markers(self, buffers: Buffers) -> list[Marker]:
        return [Marker.sphere(buffers.goal, 0.3 * self.cube_size)]

    def observation_parts(self, now: View) -> Parts:
        return super().observation_parts(now) | {
            "cube_x": now["cube_x"],
            "cube_z": now["cube_z"],
            "to_goal": now.buffers.goal - now["grip_position"],
        }

    def is_solved(self, now: View) -> jax.Array:
        return self.is_held(now) & (_miss(now) < self.tolerance)


def _miss(now: View) -> jax.Array:
    return jnp.linalg.norm(now.buffers.goal - now["grip_position"])
