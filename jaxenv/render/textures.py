"""The colours of textures, mapped onto shapes as in MuJoCo, and blurred with distance."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import PIL.Image

from jaxenv.physics.rays.shapes import Vec
from jaxenv.render.meshes import at

_LARGEST = 10  # textures are resampled to squares of at most 2 to this power texels a side
_NONE, _PROJECTED, _CUBE, _OWN_UV = range(4)
_RGB = mujoco.mjtTextureRole.mjTEXROLE_RGB.value


class Textures(NamedTuple):
    """`texels` has each face's mipmaps in turn, from 1x1 up, as 8 bits a channel."""

    texels: np.ndarray
    # By geom id, and then one for all else: the mapping, the first texel, the finest level, the
    # texels from one face to the next, the scales (3) on a point, and the repeats in a metre.
    settings: list[np.ndarray]

    def colour(self, geom: jax.Array, point: Vec, uv: Vec, footprint: jax.Array) -> Vec:
        """From 0 to 1, at a `point` in the geom's frame, over about `footprint` metres."""
        kind, first, finest, stride, *scales, density = (at(x, geom) for x in self.settings)
        x, y, z = (value * scale for value, scale in zip(point, scales, strict=True))
        face, on_cube = _on_cube(x, y, z)
        s, t = (
            jnp.select([kind == _CUBE, kind == _OWN_UV], [cubic, own], projected)
            for cubic, own, projected in zip(
                on_cube, uv, (0.5 * x - 0.5, -0.5 * y - 0.5), strict=True
            )
        )
        level = jnp.clip(0.5 - jnp.log2(footprint * density + 1e-9), 0, finest).astype(jnp.int32)
        side = 1 << level
        first += jnp.where(kind == _CUBE, face * stride, 0) + (side * side - 1) // 3
        places = [(value - jnp.floor(value)) * jnp.float32(side) - 0.5 for value in (s, t)]
        colour: Any = [0.0] * 3
        for corner in np.ndindex(2, 2):
            cells = [jnp.floor(value) + shift for value, shift in zip(places, corner, strict=True)]
            weight = (1 - abs(places[0] - cells[0])) * (1 - abs(places[1] - cells[1]))
            column, row = (
                jnp.where(kind == _CUBE, jnp.clip(cell, 0, side - 1), cell & side - 1)
                for cell in map(jnp.int32, cells)
            )
            texel = at(self.texels, first + row * side + column)
            colour = [
                old + weight * jnp.float32(texel >> 8 * i & 255) for i, old in enumerate(colour)
            ]
        return [jnp.where(kind == _NONE, 1.0, value / 255) for value in colour]


def texture_ids(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom,) each one's texture, or -1."""
    return np.r_[model.mat_texid[:, _RGB], -1][model.geom_matid]


@functools.lru_cache(maxsize=4)
def textures_of(model: mujoco.MjModel, geoms: tuple[int, ...]) -> Textures:
    whole, scales = np.zeros((model.ngeom + 1, 4), np.int32), np.ones((model.ngeom + 1, 4))
    texels, known, ids = [np.zeros(1, np.int32)], {}, texture_ids(model)
    for geom in (x for x in geoms if ids[x] >= 0):
        if (texture := ids[geom]) not in known:
            faces, finest = _mipmaps(model, texture)
            known[texture] = sum(map(len, texels)), finest, len(faces[0]) * (len(faces) > 1)
            texels += faces
        material, size = model.geom_matid[geom], model.geom_aabb[geom, 3:].copy()
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE.value:
            size = np.r_[np.where(model.geom_size[geom, :2] > 0, model.geom_size[geom, :2], 1), 1]
        scale = np.ones(3) if model.mat_texuniform[material] else 1 / np.maximum(size, 1e-6)
        is_mesh = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH.value
        if model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D.value:
            kind, density = _CUBE, 0.5 / size.max()
        elif is_mesh and model.mesh_texcoordadr[model.geom_dataid[geom]] >= 0:
            kind, density = _OWN_UV, 0.25 / size.max()
        else:
            scale[:2] *= np.where(
                model.mat_texrepeat[material] > 0, model.mat_texrepeat[material], 1
            )
            kind, density = _PROJECTED, 0.5 * scale[:2].max()
        whole[geom], scales[geom] = (kind, *known[texture]), (*scale, density)
    columns = [*whole.T, *scales.T.astype(np.float32)]
    return Textures(np.concatenate(texels), [np.ascontiguousarray(x) for x in columns])


def texture_image(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """uint8 (height, width, 3), with a cube's faces one below the other."""
    height, width, channels = (
        int(getattr(model, f"tex_{x}")[texture]) for x in ("height", "width", "nchannel")
    )
    data = model.tex_data[model.tex_adr[texture] :][: height * width * channels]
    return data.reshape(height, width, channels)[..., [0, 1, 2] if channels > 2 else [0] * 3]


def _mipmaps(model: mujoco.MjModel, texture: int) -> tuple[list[np.ndarray], int]:
    image = texture_image(model, texture)
    height, width, _ = image.shape
    is_cube = model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D.value
    faces = np.split(image, height // width if is_cube else 1)
    finest = min(_LARGEST, (max(faces[0].shape[:2]) - 1).bit_length())

    def levels(face: np.ndarray) -> np.ndarray:
        picture, box = PIL.Image.fromarray(face), PIL.Image.Resampling.BOX
        shrunk = (picture.resize((1 << x, 1 << x), box) for x in range(finest + 1))
        rows = np.vstack([np.asarray(x, np.int32).reshape(-1, 3) for x in shrunk])
        return (rows[:, 0] | rows[:, 1] << 8 | rows[:, 2] << 16).astype(np.int32)

    return list(map(levels, faces)), finest


def _on_cube(x: Any, y: Any, z: Any) -> tuple[jax.Array, Vec]:
    """The face that a direction points at, and the place on it, by OpenGL's rule."""
    is_x, is_y = (abs(x) >= abs(y)) & (abs(x) >= abs(z)), abs(y) >= abs(z)

    def by_axis(*choices: Any) -> jax.Array:
        return jnp.where(is_x, choices[0], jnp.where(is_y, choices[1], choices[2]))

    major = by_axis(x, y, z)
    sign, inverse = jnp.sign(major), 0.4999 / jnp.maximum(abs(major), 1e-12)
    across, down = by_axis(-sign * z, x, sign * x), by_axis(-y, sign * z, -y)
    return jnp.int32(by_axis(0, 2, 4)) + (major < 0), [0.5 + inverse * across, 0.5 + inverse * down]
