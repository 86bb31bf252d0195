"""A camera's grid of rays, in tiles for the lanes of a `simd` kernel or as one array."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.rays.shapes import Vec, dot, unit
from jaxenv.render.camera import Lens

# A patch is shared by 4x4 tiles that take every fourth ray of it, so that the lanes of a vector
# have neighbouring rays, and agree on the shapes that they skip and the triangles that they meet.
_TILE, _STRIDE = (4, 4), 4


@dataclasses.dataclass
class Sensor:
    width: int
    height: int
    lens: Lens
    by_tiles: bool

    def __post_init__(self) -> None:
        self.mat = jnp.float32(self.lens.mat)
        self._focal, self._centre = self.lens.in_pixels(self.width, self.height)
        self.pitch = 1 / min(self._focal)
        tile = (4, 8) if self.width > 128 else _TILE
        self.tile, self._stride = (
            (tile, _STRIDE) if self.by_tiles else ((self.height, self.width), 1)
        )
        self._patch = np.multiply(self.tile, self._stride)
        self._grid = (*-(-np.array([self.height, self.width]) // self._patch), *[self._stride] * 2)

    def corners(self) -> np.ndarray:
        """(tiles, 2) the row and column of each one's first ray."""
        patches, shifts = np.indices(self._grid).reshape(2, 2, -1).transpose(0, 2, 1)
        return (patches * self._patch + shifts).astype(np.float32)

    def ray(self, corner: jax.Array, index: jax.Array) -> Vec:
        """The unit direction in the world of a tile's ray."""
        row = jnp.floor((jnp.float32(index) + 0.5) / self.tile[1])
        column = jnp.float32(index) - row * self.tile[1]
        place = corner[1] + self._stride * column + 0.5, corner[0] + self._stride * row + 0.5
        return unit([dot(list(axis), (*self._on_film(*place), -1.0)) for axis in self.mat])

    def sides(self, corner: jax.Array) -> jax.Array:
        """(4, 3) inward normals of the four planes around a tile's rays."""
        down, across = (self._patch - self._stride + 1).tolist()
        left, top = self._on_film(corner[1], corner[0])
        right, bottom = self._on_film(corner[1] + across, corner[0] + down)
        sides = [(1, 0, left), (-1, 0, -right), (0, 1, bottom), (0, -1, -top)]
        return jnp.array(sides, jnp.float32) @ self.mat.T

    def assemble(self, values: jax.Array) -> jax.Array:
        """(height, width) from (tiles, rays)."""
        image = values.reshape(*self._grid, *self.tile).transpose(0, 4, 2, 1, 5, 3)
        return image.reshape(math.prod(image.shape[:3]), -1)[: self.height, : self.width]

    def _on_film(self, column: Any, row: Any) -> tuple[Any, Any]:
        (x, y), (across, down) = self._centre, self._focal
        return (column - x) * (1 / across), (y - row) * (1 / down)
