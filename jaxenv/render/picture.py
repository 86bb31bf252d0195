"""One picture of a posed scene, in pure JAX: colour, depth or segmentation."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.core.config import Config, check_count
from jaxenv.core.marker import Marker
from jaxenv.physics.poses import Poses
from jaxenv.render import shading
from jaxenv.render.camera import CameraChoice, Lens, aim, check_camera
from jaxenv.render.geoms import HEIGHTFIELD, PLANE, Geoms, scene_geoms
from jaxenv.render.raycast import Caster, Hits
from jaxenv.render.shapes import Vec, along, dot, unit

LARGEST_SIDE = 4096

Mode = Literal["rgb", "depth", "segmentation"]

_TILE = 32  # rays along a tile's side
_LIFT = 1e-3  # in metres: shadow rays start this far off their surface
_GLOSS = 0.22
_FARTHEST = 1e4  # in metres: where a ray to the sky is taken to end
_SHIFTS = (0, 10, 20)  # two spare bits a channel let four packed colours be added


class Look(Config):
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
    model: mujoco.MjModel, poses: Poses, markers: Sequence[Marker], look: Look, cull: bool
) -> jax.Array:
    """Draws `look`. `cull` is for single large pictures; it changes only the speed."""
    check_camera(model, look.camera)
    with jax.default_matmul_precision("highest"):
        lens, geoms = aim(model, poses, look.camera), scene_geoms(model, poses, markers)
        # Relative to the camera, float32 is enough however far the robot has run.
        geoms = jax.tree.map(jnp.float32, geoms.replace(pos=geoms.pos - lens.pos))
        samples = 2 if look.antialias and look.mode == "rgb" else 1
        film = _Film(look.width * samples, look.height * samples, lens, cull)
        caster = Caster(model, geoms, cull)
        rays = film.rays()
        hits = caster.first_hits(rays, film.tile_sides())
        if look.mode == "depth":
            return film.assemble(-hits.distance * dot(rays, list(film.mat[:, 2])))
        if look.mode == "segmentation":
            return film.assemble(jnp.array([*geoms.ids, -1], jnp.int32)[hits.geom])

        return _developed(
            film.assemble(_exposed(caster, geoms, rays, hits, film.pitch, look)), samples
        )


def _exposed(
    caster: Caster, geoms: Geoms, rays: Vec, hits: Hits, pitch: float, look: Look
) -> jax.Array:
    """Each ray's colour, packed into one integer so that XLA shades it once, not thrice."""
    points = along((0.0, 0.0, 0.0), rays, jnp.minimum(hits.distance, _FARTHEST))
    points = along(points, hits.normal, _LIFT)
    is_lit = ~caster.in_shadow(points, shading.SUN) if look.shadows else True
    footprint = hits.distance * pitch * jax.lax.rsqrt(jnp.abs(dot(hits.normal, rays)) + 1e-4)

    # The ground is matt and chequered.
    pattern, gloss = jnp.float32(1), jnp.float32(_GLOSS)
    for index in np.flatnonzero(np.isin(geoms.types, (PLANE, HEIGHTFIELD))).tolist():
        offset = [points[i] - geoms.pos[index, i] for i in range(3)]
        x, y = (dot(list(axis), offset) for axis in geoms.mat[index].T[:2])
        pattern = jnp.where(hits.geom == index, shading.chequer(x, y, footprint), pattern)
        gloss = jnp.where(hits.geom == index, 0, gloss)
    paint = jnp.zeros_like(hits.geom)
    for index, colour in enumerate(_packed(list(geoms.rgb.T))):
        paint = jnp.where(hits.geom == index, colour, paint)
    albedo = [(jnp.float32(paint >> shift & 255) / 255) ** 2 * pattern for shift in _SHIFTS]
    colour = shading.shade(rays, hits.distance, hits.normal, albedo, gloss, is_lit)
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
class _Film:
    """A grid of rays through the lens, cut into tiles."""

    width: int
    height: int
    lens: Lens
    cull: bool

    def __post_init__(self) -> None:
        self.mat = jnp.float32(self.lens.mat)
        self.pitch = 2 * math.tan(math.radians(self.lens.fovy) / 2) / self.height
        self._tile = (_TILE, _TILE) if self.cull else (self.height, self.width)
        self._grid = (-(-self.height // self._tile[0]), -(-self.width // self._tile[1]))

    def rays(self) -> Vec:
        """Unit directions in the world, (tiles, rays) each."""
        tile_row, tile_column, row, column = jnp.indices(self._grid + self._tile, jnp.float32)
        x, y = self._on_film(
            tile_column * self._tile[1] + column + 0.5, tile_row * self._tile[0] + row + 0.5
        )
        rays = unit([dot(list(axis), (x, y, -1.0)) for axis in self.mat])
        return [x.reshape(math.prod(self._grid), -1) for x in rays]

    def tile_sides(self) -> jax.Array:
        """(tiles, 4, 3) inward normals of the four planes around each tile's rays."""
        row, column = np.indices(self._grid).reshape(2, -1)
        left, top = self._on_film(column * self._tile[1], row * self._tile[0])
        right, bottom = self._on_film((column + 1) * self._tile[1], (row + 1) * self._tile[0])
        one, zero = np.ones_like(left), np.zeros_like(left)
        sides = [(one, zero, left), (-one, zero, -right), (zero, one, bottom), (zero, -one, -top)]
        return np.array(sides, np.float32).transpose(2, 0, 1) @ self.mat.T

    def assemble(self, values: jax.Array) -> jax.Array:
        """(height, width) from (tiles, rays)."""
        image = values.reshape(self._grid + self._tile).swapaxes(1, 2)
        return image.reshape(self._grid[0] * self._tile[0], -1)[: self.height, : self.width]

    def _on_film(self, column: Any, row: Any) -> tuple[Any, Any]:
        return (column - self.width / 2) * self.pitch, (self.height / 2 - row) * self.pitch
