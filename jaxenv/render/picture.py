"""One picture of a posed scene, in pure JAX: colour, depth or segmentation."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv import simd
from jaxenv._util.config import Config, check_count
from jaxenv.core.marker import Marker
from jaxenv.physics.poses import Poses
from jaxenv.physics.rays.shapes import Vec, along, dot, unit
from jaxenv.render import shading
from jaxenv.render.camera import CameraChoice, Lens, aim, check_camera
from jaxenv.render.geoms import HEIGHTFIELD, PLANE, scene_geoms
from jaxenv.render.raycast import Caster, Hits

LARGEST_SIDE = 4096

Mode = Literal["rgb", "depth", "segmentation"]

_TILE, _SQUARE = (8, 16), 4  # a tile's rays, and the tiles along a square's side
_MOST_GEOMS_BY_TILES = 2000
_LIFT = 1e-3  # in metres: shadow rays start this far off their surface
_GLOSS = 0.22
_FARTHEST = 1e4  # in metres: where a ray to the sky is taken to end
_SHIFTS = (0, 10, 20)  # two spare bits a channel let four packed colours be added


class RenderOptions(Config):
    """How to draw one picture.

    Attributes:
        width, height: in pixels, at most 4,096 each.
        camera: a camera of the model by name, or a `Camera`; by default the model's first.
        mode: "rgb" gives uint8 (height, width, 3). "depth" gives float32 (height, width): metres
            along the camera's axis, inf for the sky. "segmentation" gives int32 (height, width):
            geom ids, -1 for the sky, and `ngeom + i` for the task's marker i.
        shadows: whether the sun casts shadows.
        antialias: whether to average four rays for each pixel's colour.
    """

    width: int = 480
    height: int = 360
    camera: CameraChoice = None
    mode: Mode = "rgb"
    shadows: bool = True
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("width", "height"):
            if check_count(name, getattr(self, name)) > LARGEST_SIDE:
                raise ValueError(
                    f"{name} must be at most {LARGEST_SIDE}, not {getattr(self, name)}."
                )


def picture(
    model: mujoco.MjModel,
    poses: Poses,
    markers: Sequence[Marker],
    options: RenderOptions,
    by_tiles: bool,
) -> jax.Array:
    """`by_tiles` is for single large pictures on a CPU; it changes only the speed."""
    check_camera(model, options.camera)
    with jax.default_matmul_precision("highest"):
        lens, geoms = aim(model, poses, options.camera), scene_geoms(model, poses, markers)
        # Relative to the camera, float32 is enough however far the robot has run.
        geoms = jax.tree.map(jnp.float32, geoms.replace(pos=geoms.pos - lens.pos))
        samples = 2 if options.antialias and options.mode == "rgb" else 1
        by_tiles &= 0 < len(geoms.types) <= _MOST_GEOMS_BY_TILES
        sensor = _Sensor(options.width * samples, options.height * samples, lens, by_tiles)
        caster, paints = Caster(model, geoms, by_tiles), _packed(list(geoms.rgb.T))
        is_ground = np.isin(geoms.types, (PLANE, HEIGHTFIELD))
        grounds = list(
            zip(
                np.flatnonzero(is_ground).tolist(),
                geoms.pos[is_ground],
                geoms.mat[is_ground],
                strict=True,
            )
        )

        def tile(corner: Any) -> jax.Array:
            rays = caster.each(
                functools.partial(sensor.ray, corner),
                jnp.arange(math.prod(sensor.tile), dtype=jnp.int32),
            )
            hits = caster.first_hits(rays, sensor.sides(corner))
            if options.mode == "depth":
                return caster.each(
                    lambda ray, x: -x * dot(ray, list(sensor.mat[:, 2])), rays, hits.distance
                )
            if options.mode == "segmentation":
                return caster.each(
                    lambda geom: jnp.array([*geoms.ids, -1], jnp.int32)[geom], hits.geom
                )
            points = caster.each(_lifted, rays, hits)
            is_lit = ~caster.in_shadow(points, shading.SUN.copy()) if options.shadows else None
            expose = functools.partial(_exposed, caster, paints, grounds, sensor.pitch)
            return caster.each(expose, rays, hits, points, is_lit)

        image = sensor.assemble(jax.vmap(simd.kernel(tile) if by_tiles else tile)(sensor.corners()))
        return _developed(image, samples) if options.mode == "rgb" else image


def _lifted(ray: Vec, hit: Hits) -> Vec:
    point = along((0.0, 0.0, 0.0), ray, jnp.minimum(hit.distance, _FARTHEST))
    return along(point, hit.normal, _LIFT)


def _exposed(
    caster: Caster,
    paints: jax.Array,
    grounds: Sequence[tuple[int, jax.Array, jax.Array]],
    pitch: float,
    ray: Vec,
    hit: Hits,
    point: Vec,
    is_lit: jax.Array | None,
) -> jax.Array:
    """A ray's colour, packed into one integer so that XLA shades it once, not thrice."""
    footprint = hit.distance * pitch * jax.lax.rsqrt(jnp.abs(dot(hit.normal, ray)) + 1e-4)

    # The ground is matt and chequered.
    pattern, gloss = jnp.float32(1), jnp.float32(_GLOSS)
    for index, pos, mat in grounds:
        offset = [point[i] - pos[i] for i in range(3)]
        x, y = (dot(list(axis), offset) for axis in mat.T[:2])
        pattern = jnp.where(hit.geom == index, shading.chequer(x, y, footprint), pattern)
        gloss = jnp.where(hit.geom == index, 0, gloss)
    paint = caster.looked_up(paints, hit.geom)
    albedo = [(jnp.float32(paint >> shift & 255) * (1 / 255)) ** 2 * pattern for shift in _SHIFTS]
    is_lit = jnp.ones((), bool) if is_lit is None else is_lit
    colour = shading.shade(ray, hit.distance, hit.normal, albedo, gloss, is_lit)
    return _packed([jnp.sqrt(channel) for channel in colour])


def _packed(colour: Vec) -> jax.Array:
    red, green, blue = (jnp.int32(255 * jnp.clip(x, 0, 1) + 0.5) for x in colour)
    return red << _SHIFTS[0] | green << _SHIFTS[1] | blue << _SHIFTS[2]


def _developed(image: jax.Array, samples: int) -> jax.Array:
    """uint8 RGB from packed colours, averaged over squares with `samples` on a side."""
    parts = [image[i::samples, j::samples] for i in range(samples) for j in range(samples)]
    total = sum(parts[1:], parts[0])
    return jnp.uint8((total[..., None] >> np.array(_SHIFTS, np.int32) & 1023) // len(parts))


@dataclasses.dataclass
class _Sensor:
    """A grid of rays through the lens: one tile, or squares of tiles for neighbouring lanes."""

    width: int
    height: int
    lens: Lens
    by_tiles: bool

    def __post_init__(self) -> None:
        self.mat = jnp.float32(self.lens.mat)
        self._focal, self._centre = self.lens.in_pixels(self.width, self.height)
        self.pitch = 1 / min(self._focal)
        self.tile, side = (_TILE, _SQUARE) if self.by_tiles else ((self.height, self.width), 1)
        squares = -(-self.height // (side * self.tile[0])), -(-self.width // (side * self.tile[1]))
        self._grid = (*squares, side, side)

    def corners(self) -> np.ndarray:
        """(tiles, 2) the row and column of each one's first ray."""
        places = np.indices(self._grid).reshape(2, 2, -1)
        return ((places[0] * self._grid[-1] + places[1]).T * self.tile).astype(np.float32)

    def ray(self, corner: jax.Array, index: jax.Array) -> Vec:
        """The unit direction in the world of a tile's ray."""
        row = jnp.floor((jnp.float32(index) + 0.5) / self.tile[1])
        column = jnp.float32(index) - row * self.tile[1]
        x, y = self._on_film(corner[1] + column + 0.5, corner[0] + row + 0.5)
        return unit([dot(list(axis), (x, y, -1.0)) for axis in self.mat])

    def sides(self, corner: jax.Array) -> jax.Array:
        """(4, 3) inward normals of the four planes around a tile's rays."""
        left, top = self._on_film(corner[1], corner[0])
        right, bottom = self._on_film(corner[1] + self.tile[1], corner[0] + self.tile[0])
        sides = [(1, 0, left), (-1, 0, -right), (0, 1, bottom), (0, -1, -top)]
        return jnp.array(sides, jnp.float32) @ self.mat.T

    def assemble(self, values: jax.Array) -> jax.Array:
        """(height, width) from (tiles, rays)."""
        image = values.reshape(self._grid + self.tile).transpose(0, 2, 4, 1, 3, 5)
        return image.reshape(math.prod(image.shape[:3]), -1)[: self.height, : self.width]

    def _on_film(self, column: Any, row: Any) -> tuple[Any, Any]:
        (x, y), (across, down) = self._centre, self._focal
        return (column - x) * (1 / across), (y - row) * (1 / down)
