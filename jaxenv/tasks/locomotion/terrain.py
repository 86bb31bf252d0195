"""Seeded ground in levels of difficulty, which lie side by side along y. Lengths are in metres."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.draws import subkeys, uniforms
from jaxenv.physics import build

Kind = Literal["flat", "rough", "slopes", "obstacles", "stairs", "stairs_down", "mixed"]

_LANE = 12.0  # the width of one level
_EARTH = (0.62, 0.58, 0.5, 1)
_STONE = (0.6, 0.64, 0.7, 1)


class Terrain:
    """The floor alone. Subclasses stand on it."""

    def add_to(self, spec: mujoco.MjSpec) -> None:
        """Adds its geoms, with their middle at x = 0."""

    def height(self, xy: jax.Array) -> jax.Array:
        """(...) the height of the ground at points (..., 2) in the world."""
        return jnp.zeros(xy.shape[:-1])

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A place (3,) that no ground within a metre rises above, and a heading in rad."""
        return jnp.zeros(3), uniforms(key, (-np.pi, np.pi))[0]

    def must_go_ahead(self, xy: jax.Array) -> jax.Array | None:
        """Whether a robot that starts at (2,) would else miss what it is to practise."""
        return None


class Heightfield(Terrain):
    """Heights at the nodes of a square grid."""

    NAME, GEOM = "rough", "terrain"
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
        grid = self.relief(x, y, seed) * self._tops[levels, None]
        grid[[0, -1]] = grid[:, [0, -1]] = 0  # so that it meets the floor
        self._grid = grid.astype(np.float32)

    def relief(self, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
        """(len(y), len(x)) the nodes' heights, in units of their level's."""
        raise NotImplementedError

    def add_to(self, spec: mujoco.MjSpec) -> None:
        rows, columns = self._grid.shape
        half = self.CELL * (np.array([columns, rows]) - 1) / 2
        size = (*half, self._grid.max(), 0.5)
        spec.add_hfield(name=self.NAME, nrow=rows, ncol=columns, size=size)
        spec.hfield(self.NAME).userdata = self._grid.ravel()
        build.add_ground(
            spec,
            name=self.GEOM,
            type=mujoco.mjtGeom.mjGEOM_HFIELD,
            hfieldname=self.NAME,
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


class Rough(Heightfield):
    """Independent uniform heights, up to each level's own."""

    def relief(self, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).random((len(y), len(x)))

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, y, heading = uniforms(key, (-8.0, 8.0), (-2.0, 2.0), (-np.pi, np.pi))
        return jnp.array([x, y + _LANE * level, jnp.take(self._tops, level)]), heading


class Slopes(Heightfield):
    """Pyramids with level tops and level paths between them. Robots start on a top."""

    NAME = GEOM = "slopes"
    MARGIN = 22.0
    PITCH, TOP, FLANK = 4.0, 1.0, 1.25
    RUN = 0.3  # over which a flank rises by its level's height, as stairs do
    PATH = 0.25  # of that height; in the floor's own plane, the floor would show through

    def relief(self, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
        across, along = (np.abs((u + self.PITCH / 2) % self.PITCH - self.PITCH / 2) for u in (y, x))
        inward = self.TOP / 2 + self.FLANK - np.maximum.outer(across, along)
        return self.PATH + np.clip(inward, 0, self.FLANK) / self.RUN

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        (x, y), heading = uniforms(key, (-0.3, 0.3, (2,)), (-np.pi, np.pi))
        top = jnp.take(self._tops, level) * (self.PATH + self.FLANK / self.RUN)
        return jnp.array([x, y + _LANE * level, top]), heading


class Obstacles(Terrain):
    """Low boxes, one in each cell of a grid, from half as high as their level's height to whole."""

    CELL = 2.0
    COLUMNS = 6
    HALF_SIDES = (0.35, 0.85)

    def __init__(self, heights: tuple[float, ...], seed: int) -> None:
        self._tops, random = np.array(heights, np.float32), np.random.default_rng(seed)
        tops = np.repeat(heights, round(_LANE / self.CELL))
        cells = np.moveaxis(np.indices((self.COLUMNS, len(tops))), 0, -1)
        self._corner = -np.array([self.COLUMNS * self.CELL, _LANE], np.float32) / 2
        halves = random.uniform(*self.HALF_SIDES, cells.shape)
        shifts = random.uniform(-1, 1, cells.shape) * (0.49 * self.CELL - halves)
        centres = self._corner + self.CELL * (cells + 0.5) + shifts
        rises = random.uniform(0.5, 1, cells.shape[:2]) * tops
        # (columns, rows, 5) each box's centre, half sides and top.
        self._boxes = np.dstack([centres, halves, rises]).astype(np.float32)

    def add_to(self, spec: mujoco.MjSpec) -> None:
        for x, y, *halves, top in self._boxes.reshape(-1, 5):
            _add_block(spec, (x, y), halves, top, shade=0.2)
        build.tune_mjx(spec, contacts=24)

    def height(self, xy: jax.Array) -> jax.Array:
        columns, rows, _ = self._boxes.shape
        last = np.array([columns - 1, rows - 1])
        cell = jnp.clip(jnp.floor((xy - self._corner) / self.CELL), 0, last).astype(int)
        index = cell[..., 0] * rows + cell[..., 1]
        box = jnp.take(self._boxes.reshape(-1, 5), index, axis=0, mode="clip")
        return (jnp.abs(xy - box[..., :2]) < box[..., 2:4]).all(axis=-1) * box[..., 4]

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        (x, y), heading = uniforms(key, (-2.0, 2.0, (2,)), (-np.pi, np.pi))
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
            _add_block(spec, (0, _LANE * level), (reach, _LANE / 2), top, shade=0.12 * (step % 2))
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


class StairsDown(Stairs):
    """The same flights, with the robots starting on the landing."""

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        y, heading = uniforms(key, (-1.0, 1.0), (-0.3, 0.3))
        top = self.STEPS * jnp.take(self._rises, level)
        return jnp.array([0, y + _LANE * level, top]), heading


class Mixed(Terrain):
    """All the kinds in a row along x. Each episode starts on one of the five, drawn evenly."""

    def __init__(self, heights: tuple[float, ...], seed: int) -> None:
        middles = {Stairs: 0.0, Obstacles: 12.0, Slopes: 44.0, Rough: -32.0}
        self._parts = [(kind(heights, seed), x) for kind, x in middles.items()]
        self._starts = [*self._parts, (StairsDown(heights, seed), 0.0)]

    def add_to(self, spec: mujoco.MjSpec) -> None:
        build.tune_mjx(spec, contacts=32)
        for part, x in self._parts:
            earlier = len(spec.worldbody.geoms)
            part.add_to(spec)
            for geom in spec.worldbody.geoms[earlier:]:
                geom.pos[0] += x

    def height(self, xy: jax.Array) -> jax.Array:
        return jnp.array([part.height(xy - np.array([x, 0])) for part, x in self._parts]).max(0)

    def spawn(self, key: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        choice_key, key = subkeys(key, 2)
        starts = jnp.array(
            [jnp.append(*part.spawn(key, level)).at[0].add(x) for part, x in self._starts]
        )
        chosen = uniforms(choice_key, (0, len(starts)))[0].astype(int)
        start = jnp.take(starts, chosen, axis=0, mode="clip")
        return start[:3], start[3]

    def must_go_ahead(self, xy: jax.Array) -> jax.Array:
        return jnp.abs(xy[0]) < _LANE / 2  # at the stairs


def _add_block(spec: mujoco.MjSpec, xy: Any, halves: Any, top: float, shade: float) -> None:
    # Sunk into the floor, lest a foot that lands hard be pushed out underneath.
    place = {"pos": (*xy, top - 0.5 - top / 2), "size": (*halves, 0.5 + top / 2)}
    build.add_ground(spec, type=build.BOX, rgba=np.multiply(_STONE, (*[1 - shade] * 3, 1)), **place)


_KINDS = {"rough": Rough, "slopes": Slopes, "obstacles": Obstacles, "mixed": Mixed}
_KINDS |= {"stairs": Stairs, "stairs_down": StairsDown}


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
    if kind == "slopes" and seed:
        raise ValueError("Slopes are regular, so they need terrain_seed=0.")
    if seed < 0:
        raise ValueError(f"terrain_seed must be at least 0, not {seed}.")
    return _KINDS[kind](heights, seed)
