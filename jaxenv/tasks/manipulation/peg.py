"""Grasp a peg, carry it, and insert it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_ranges, check_within
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading, build
from jaxenv.sim2real.buffers import Range
from jaxenv.sim2real.randomization import Randomization
from jaxenv.tasks.manipulation import grasping
from jaxenv.tasks.manipulation.grasping import Grasping
from jaxenv.tasks.robot_task import Parts, nearness

_RADIUS, _LENGTH = 0.015, 0.1
_WALL, _RIM = 0.012, 0.08  # the walls' thickness and height
_HOVER = 0.015  # how far over the rim the tip is carried
_FUNNEL = 0.012  # the offset from which the way leads down, not across
_STANDS = 2  # the collision bit of the peg's flat foot and the table
_WEIGHTS = {
    "reach": 25.0,
    "align": 12.5,
    "squeeze": 0.3,
    "hold": 1.0,
    "first_grasp": 2.0,
    "carry": 4.0,
    "first_entry": 5.0,
    "success": 2.0,
    "effort": -0.02,
    "action_rate": -0.005,
}


class Peg(Grasping):
    """Pick up an upright peg, 3 cm thick and 10 cm long, and insert it into a square socket.

    Attributes:
        socket_position: its x and y, in m.
        peg_distance: the range of the peg's distances from the socket, to either side, in m.
        clearance: how much wider the hole is than the peg, in m.
        depth: how far under the rim the peg's tip must be, in m.
    """

    episode_length: int = 150
    timestep: float = 0.005
    substeps: int = 8
    speed: float = 0.8
    weights: Mapping[str, float] = FrozenDict(_WEIGHTS)
    randomization: Randomization = FrozenDict({"friction": {"*_pad": (0.8, 1.3)}})
    socket_position: tuple[float, float] = (0.3, 0.0)
    peg_distance: Range = (0.11, 0.18)
    clearance: float = 0.005
    depth: float = 0.045

    class Buffers(Grasping.Buffers):
        has_entered: jax.Array  # () whether the tip has been in the hole

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(self, -np.inf, np.inf, "socket_position")
        check_ranges(self, "peg_distance", least=0.06)
        check_within(self, 0, _RADIUS, "clearance")
        check_within(self, 0, _RIM, "depth")

    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        socket, inner = np.array(self.socket_position), _RADIUS + self.clearance / 2
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            spec.worldbody.add_geom(
                type=build.BOX,
                pos=(
                    *socket + (inner + _WALL / 2) * np.array([x, y]),
                    _RIM / 2,
                ),
                size=(*(_WALL / 2 if side else inner + _WALL for side in (x, y)), _RIM / 2),
                rgba=build.TEAL,
                **build.GROUND,
            )
        peg = spec.worldbody.add_body(name="peg")
        peg.add_freejoint(name="peg")
        # MJX cannot collide a cylinder with a box. So a capsule meets the fingers and the socket,
        # and a cylinder at its foot lets it stand.
        size = (_RADIUS, _LENGTH / 2 - _RADIUS)
        peg.add_geom(name="object", type=build.CAPSULE, size=size, mass=0.0707, rgba=build.ORANGE)
        foot = peg.add_geom(type=build.CYLINDER, size=(0.9 * _RADIUS, 0.006), mass=0)
        foot.pos, foot.rgba = (0, 0, 0.0055 - _LENGTH / 2), build.ORANGE
        foot.contype, foot.conaffinity = _STANDS, 0
        spec.geom("floor").conaffinity |= _STANDS
        peg.add_site(name="grip", pos=(0, 0, 0.024))
        peg.add_site(name="tip", pos=(0, 0, -_LENGTH / 2))
        build.add_camera(spec.worldbody, "side", eye=(0.9, -0.55, 0.5), target=(0.2, 0, 0.24))
        build.tune_mjx(spec, contacts=24)
        return spec

    def readings(self) -> dict[str, Reading]:
        return super().readings() | {
            "tip_position": Reading("framepos", site="tip"),
            "peg_axis": Reading("framezaxis", site="tip"),
        }

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        pose_key, kit_key, place_key = subkeys(key, 3)
        distance, slant, side = uniforms(place_key, self.peg_distance, (-0.5, 0.3), (-1, 1))
        away = jnp.array([jnp.sin(slant), jnp.where(side < 0, -1, 1) * jnp.cos(slant)])
        place = jnp.array(self.socket_position) + distance * away
        peg = jnp.hstack([place, _LENGTH / 2 + 0.0005, 1, 0, 0, 0])
        return Start(
            qpos=self.first_pose(pose_key) | {"peg": peg},
            buffers=self.Buffers(
                **self.first_buffers(kit_key),
                has_entered=jnp.zeros((), bool),
            ),
        )

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        has_entered = now.buffers.has_entered | (self._depth(now) > _RADIUS)
        return super().advance(before, now, key).replace(has_entered=has_entered)

    def terminated(self, now: View) -> jax.Array:
        """When the peg lies on the table."""
        return now["grip_position"][2] < 1.5 * _RADIUS

    def reward_terms(self, before: View, now: View) -> Parts:
        carry = nearness(self._way_left(now), 0.3, 0.08) * jnp.maximum(now["peg_axis"][2], 0) ** 4
        return super().reward_terms(before, now) | {
            "carry": self.is_held(now) * carry,
            "first_entry": now.buffers.has_entered & ~before.buffers.has_entered,
            "effort": grasping.effort(now),
        }

    def metrics(self, before: View, now: View) -> Parts:
        return super().metrics(before, now) | {"depth": self._depth(now)}

    def observation_parts(self, now: View) -> Parts:
        return super().observation_parts(now) | {
            "peg_axis": now["peg_axis"],
            "to_socket": self._to_socket(now),
        }

    def privileged_parts(self, now: View) -> Parts:
        return super().privileged_parts(now) | {"has_entered": now.buffers.has_entered}

    def _depth(self, now: View) -> jax.Array:
        """How far the tip is down the hole; zero outside it."""
        way = self._to_socket(now)
        return jnp.maximum(way[2], 0) * (jnp.abs(way[:2]) < _RADIUS + self.clearance / 2).all()

    def _way_left(self, now: View) -> jax.Array:
        """The length of the tip's path: up over the rim, across, and down the hole."""
        way, end = self._to_socket(now), -self.depth - 0.005
        across = jnp.linalg.norm(way[:2])
        due = end + (_HOVER - end) * jnp.clip(across / _FUNNEL - 0.3, 0, 1)
        return across + jnp.abs(-way[2] - due) + due - end

    def is_solved(self, now: View) -> jax.Array:
        return (self._depth(now) > self.depth) & (now["peg_axis"][2] > 0.98)

    def _to_socket(self, now: View) -> jax.Array:
        """(3,) from the tip to the middle of the hole's mouth."""
        return np.array([*self.socket_position, _RIM]) - now["tip_position"]
