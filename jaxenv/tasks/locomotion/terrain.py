"""Seeded ground in levels of difficulty, which lie side by side along y. Lengths are in metres."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.draws import uniforms
from jaxenv.physics import build

Kind = Literal["flat", "rough", "stairs"]

_LANE = 12.0  # the width of one level
_EARTH = (0.62, 0.58, 0.5, 1)
_STONE = (0.6, 0.64, 0.7, 1)


class Terrain:
    """The floor alone. Subclasses stand on it."""

    def add_to(self, spec: mujoco.MjSpec) -> None:
        pass

    def height(self, xy: jax.Array) -> jax.Array:
        """(...) the height of the ground at points (..., 2) in the world."""
        return jnp.zeros(xy.shape[:-1])

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A place (3,) that no ground within a metre rises above, and a heading in rad."""
        return jnp.zeros(3), uniforms(key, (-np.pi, np.pi))[0]


class Rough(Terrain):
    """A heightfield of independent uniform heights, up to each level's own."""

    CELL = 0.25
    MARGIN = 24.0  # from the levels' centres to the edges

    def __init__(self, heights: tuple[float, ...], seed: int) -> None:
        self._tops = np.array(heights, np.float32)
        span = _LANE * (len(heights) - 1)
        self._corner = np.full(2, -self.MARGIN, np.float32)
        x, y = (
            np.arange(-self.MARGIN, end + self.MARGIN + self.CELL / 2, self.CELL)
            for end in (0, span)
        )
        levels = np.clip(np.round(y / _LANE), 0, len(heights) - 1).astype(int)
        grid = np.random.default_rng(seed).random((len(y), len(x))) * self._tops[levels, None]
        grid[[0, -1]] = grid[:, [0, -1]] = 0  # so that it meets the floor
        self._grid = grid.astype(np.float32)

    def add_to(self, spec: mujoco.MjSpec) -> None:
        rows, columns = self._grid.shape
        half = self.CELL * (np.array([columns, rows]) - 1) / 2
        size = (*half, self._grid.max(), 0.5)
        spec.add_hfield(name="rough", nrow=rows, ncol=columns, size=size)
        spec.hfield("rough").userdata = self._grid.ravel()
        build.add_ground(
            spec,
            name="terrain",
            type=mujoco.mjtGeom.mjGEOM_HFIELD,
            hfieldname="rough",
            pos=(*(self._corner + half), 0),
            rgba=_EARTH,
        )
        # Else MuJoCo only estimates the contact of a foot that lands deeper than its radius.
        spec.option.ccd_tolerance, spec.option.ccd_iterations = 1e-12, 50
        build.tune_mjx(spec, contacts=32)

    def height(self, xy: jax.Array) -> jax.Array:
        rows, columns = self._grid.shape
        place = jnp.clip((xy - self._corner) / self.CELL, 0, np.array([columns - 1, rows - 1]))
        cell = jnp.minimum(jnp.floor(place), np.array([columns - 2, rows - 2]))
        u, v = jnp.unstack(place - cell, axis=-1)
        corner = cell[..., 1].astype(int) * columns + cell[..., 0].astype(int)
        # A cell is two triangles, which share the diagonal from its near corner to its far one.
        near, side, far = (
            jnp.take(self._grid.ravel(), corner + offset, mode="clip")
            for offset in (0, jnp.where(u > v, 1, columns), columns + 1)
        )
        return near + jnp.maximum(u, v) * (side - near) + jnp.minimum(u, v) * (far - side)

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, y, heading = uniforms(key, (-8.0, 8.0), (-2.0, 2.0), (-np.pi, np.pi))
        return jnp.array([x, y + _LANE * level, jnp.take(self._tops, level)]), heading


class Stairs(Terrain):
    """For each level, a flight up along x, a landing, and a flight down. Steps are boxes."""

    STEPS = 8
    TREADS = (0.28, 0.34)
    LANDING = 0.8

    def __init__(self, heights: tuple[float, ...], seed: int) -> None:
        self._rises = np.array(heights, np.float32)
        treads = np.random.default_rng(seed).uniform(*self.TREADS, (len(heights), self.STEPS))
        treads[:, 0] = self.LANDING / 2
        # (levels, steps) how far each step reaches from x = 0, the top one first.
        self._reaches = treads.cumsum(axis=1).astype(np.float32)

    def add_to(self, spec: mujoco.MjSpec) -> None:
        for (level, step), reach in np.ndenumerate(self._reaches):
            top = self._rises[level] * (self.STEPS - step)
            build.add_ground(
                spec,
                type=build.BOX,
                # Sunk into the floor, lest a foot that lands hard be pushed out underneath.
                pos=(0, _LANE * level, top - 0.5 - top / 2),
                size=(reach, _LANE / 2, 0.5 + top / 2),
                rgba=np.multiply(_STONE, (*[1 - 0.12 * (step % 2)] * 3, 1)),
            )
        if camera := spec.camera("video"):  # from the side, where the steps show their rises
            build.aim(camera, 1.25 * np.linalg.norm(camera.pos) * np.array([-0.3, -0.94, 0.16]))
        build.tune_mjx(spec, contacts=24)

    def height(self, xy: jax.Array) -> jax.Array:
        level = jnp.round(xy[..., 1] / _LANE).astype(int)
        is_on_lane = (level >= 0) & (level < len(self._rises))
        reaches = jnp.take(self._reaches, level, axis=0, mode="clip")
        steps = (jnp.abs(xy[..., :1]) < reaches).sum(axis=-1)
        return jnp.where(is_on_lane, steps * jnp.take(self._rises, level, mode="clip"), 0)

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        gap, y, heading = uniforms(key, (1.0, 1.3), (-1.0, 1.0), (-0.3, 0.3))
        x = -jnp.take(self._reaches[:, -1], level) - gap
        return jnp.array([x, y + _LANE * level, 0]), heading


@functools.lru_cache(maxsize=16)
def make_terrain(kind: Kind, heights: tuple[float, ...], seed: int) -> Terrain:
    if kind == "flat":
        if heights or seed:
            raise ValueError("Flat terrain needs terrain_heights=() and terrain_seed=0.")
        return Terrain()
    if not heights or not all(0 < height < 1 for height in heights):
        raise ValueError(
            f"{kind} terrain needs terrain_heights: one for each level, between 0 and 1 m."
        )
    if seed < 0:
        raise ValueError(f"terrain_seed must be at least 0, not {seed}.")
    return {"rough": Rough, "stairs": Stairs}[kind](heights, seed)
