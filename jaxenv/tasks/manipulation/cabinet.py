"""Pull a drawer open by its handle."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.robots.arm import PANDAS_REACH, Arm
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.manipulation.arm_task import add_side_camera, scaled
from jaxenv.tasks.manipulation.grasping import Grasping, grip_size
from jaxenv.tasks.robot_task import Parts

_TRAVEL = 0.3
_PLACE = ("cabinet_y", "cabinet_z")
_STANDOFF = 0.045  # from the handle's axis to the drawer's front
_DRAWER = np.array([0.19, 0.22, 0.06])  # half-lengths
_OAK, _PALE = (0.62, 0.47, 0.32, 1), (0.86, 0.78, 0.64, 1)
_DRAWN = {"contype": 0, "conaffinity": 0, "mass": 0}
_WEIGHTS = {
    "reach": 25.0,
    "align": 12.5,
    "squeeze": 0.3,
    "hold": 0.5,
    "first_grasp": 2.0,
    "open": 3.0,
    "success": 1.0,
    "action_rate": -0.005,
}


class Cabinet(Grasping):
    """Take a drawer's handle between the fingers, and pull the drawer open.

    Attributes:
        handle_position: where the shut drawer's handle is, in m. The cabinet faces the arm.
        handle_spread: how far the cabinet may be from there along y and z, in m, drawn per episode.
        opening: how far the drawer must be open while it is held, in m.
        handle_bias: the half-width of an error in what the policy sees of the handle's position
            (m) and direction, which lasts for the episode.
    """

    episode_length: int = 100
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"damping": {"drawer": (0.5, 1.5)}})
    start_spread: float = 0.125
    handle_position: tuple[float, float, float] = (0.68, 0.0, 0.6)
    handle_spread: tuple[float, float] = (0.1, 0.04)
    opening: float = 0.2
    handle_bias: tuple[float, float] = (0.0, 0.0)

    class Buffers(Grasping.Buffers):
        bias: jax.Array  # (2, 3) on the handle's position and direction

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, -np.inf, np.inf, "handle_position")
        if not self.handle_position[2] > (least := 0.2 * self.arm.size):
            raise ValueError(f"handle_position must be over {least:g} m high, for the hand's sake.")
        away = np.linalg.norm(np.subtract(self.handle_position[:2], self.arm.origin))
        if self.arm.source and away > (reach := PANDAS_REACH * self.arm.size):
            raise ValueError(
                f"The handle is {away:.2f} m from the arm, which reaches {reach:.2f} m. Give a "
                "nearer handle_position, or start from Cabinet(robot=...), which fits it."
            )
        check_within(self, 0, 0.15, "handle_spread", ends_included=True)
        check_within(self, 0, _TRAVEL * self.arm.size, "opening")
        check_within(self, 0, 1, "handle_bias", ends_included=True)

    def options_for(self, robot: Any) -> dict[str, Any]:
        options: dict[str, Any] = super().options_for(robot) | {
            "randomization": Cabinet.randomization
        }
        names = "handle_position", "handle_spread", "opening"
        options |= scaled(robot, **{name: getattr(Cabinet, name) for name in names})
        handle = np.add(options["handle_position"], (*robot.origin, 0))
        return options | {"handle_position": handle.tolist()}

    def scene(self) -> mujoco.MjSpec:
        spec, (x, y, z) = super().scene(), self.handle_position
        size, standoff = self.arm.size, _STANDOFF * grip_size(self.arm)
        depth, width, height = size * (_DRAWER + 0.02)
        cabinet = spec.worldbody.add_body(name="cabinet", pos=(x, y, z), gravcomp=1)
        # Only a joint can place it anew in each episode. These are too sluggish for an arm to move.
        for name, axis in zip(_PLACE, (build.Y, build.Z), strict=True):
            cabinet.add_joint(name=name, type=build.SLIDE, axis=axis, armature=1e4, damping=1e6)
        tall = (z + 0.15 + height) / 2  # into the floor, however high it is placed
        cabinet.add_geom(
            type=build.BOX,
            pos=(standoff + 0.015 * size + depth, 0, height - tall),
            size=(depth, width, tall),
            mass=20,
            rgba=_OAK,
            **build.GROUND,
        )
        _add_drawer(cabinet.add_body(name="drawer", gravcomp=1), self.arm)
        level = z / size
        add_side_camera(spec, self.arm, (0.05, -1.45, level + 0.5), (0.45, 0, 0.7 * level))
        build.tune_mjx(spec, contacts=16)
        if not self.arm.source:  # or MuJoCo stops short where a grip works on dry friction
            spec.option.tolerance = 1e-14
        return spec

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {"handle_direction": Reading("frameyaxis", site="grip")}

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, bias_key, place_key = subkeys(key, 4)
        place = uniforms(place_key, *((-x, x) for x in self.handle_spread))
        bias = jnp.array(uniforms(bias_key, *((-x, x, (3,)) for x in self.handle_bias)))
        return Start(
            qpos=self.first_pose(pose_key, is_level=True) | dict(zip(_PLACE, place, strict=True)),
            buffers=self.Buffers(
                **self.first_buffers(kit_key),
                bias=bias * (not self.playback),
            ),
        )

    def reward_terms(self, before: View, now: View) -> Parts:
        share = jnp.clip(now.joint_pos("drawer") / self.opening, 0, 1)
        return super().reward_terms(before, now) | {"open": self.is_held(now) * share}

    def alignment(self, now: View) -> jax.Array:
        return (jnp.maximum(now["tool_along"][0], 0) * now["tool_across"][2]) ** 2

    def metrics(self, before: View, now: View) -> Parts:
        return super().metrics(before, now) | {"opening": now.joint_pos("drawer")}

    def observation_parts(self, now: View) -> Parts:
        return super().observation_parts(now) | {"handle_direction": now["handle_direction"]}

    def perceived(self, now: View, parts: Parts) -> Parts:
        biases = zip(("to_grip", "handle_direction"), now.buffers.bias, strict=True)
        return parts | {name: parts[name] + bias for name, bias in biases}

    def privileged_parts(self, now: View) -> Parts:
        return super().privileged_parts(now) | {"opening": now.joint_pos("drawer")}

    def is_solved(self, now: View) -> jax.Array:
        return self.is_held(now) & (now.joint_pos("drawer") > self.opening)


def _add_drawer(body: mujoco.MjsBody, arm: Arm) -> None:
    size, grip = arm.size, grip_size(arm)
    halves, standoff, half_bar = size * _DRAWER, grip * _STANDOFF, grip * 0.07
    slide = body.add_joint(name="drawer", type=build.SLIDE, axis=(-1, 0, 0))
    slide.range, slide.damping[0], slide.frictionloss = (0, size * _TRAVEL), 8 * size, 2 * size
    slide.solimp_limit[:2] = build.FIRM
    middle, mass = standoff + halves[0], 2 * size**3
    body.add_geom(
        type=build.BOX, pos=(middle, 0, 0), size=halves, mass=mass, rgba=_PALE, **build.GROUND
    )
    inside = (*halves[:2] - 0.015 * size, 0.001)
    body.add_geom(type=build.BOX, pos=(middle, 0, halves[2]), size=inside, rgba=_OAK, **_DRAWN)
    bar: dict[str, Any] = {"type": build.CAPSULE, "rgba": build.SILVER}
    ends = (0, -half_bar, 0, 0, half_bar, 0)
    body.add_geom(name="object", fromto=ends, size=[0.011 * grip], **bar, **build.GROUND)
    for y in (-half_bar, half_bar):
        body.add_geom(fromto=(0, y, 0, standoff, y, 0), size=[0.006 * grip], **bar, **_DRAWN)
    body.add_site(name="grip")
