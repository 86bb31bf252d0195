"""One picture of a posed scene, in pure JAX: colour, depth or segmentation."""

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
from jaxenv.physics.engine import default_platform
from jaxenv.physics.names import part_names
from jaxenv.physics.poses import Poses
from jaxenv.physics.rays.shapes import Vec, along, dot
from jaxenv.render import shading
from jaxenv.render.camera import CameraChoice, aim, check_camera
from jaxenv.render.geoms import (
    HEIGHTFIELD,
    MESH,
    PLANE,
    Geoms,
    is_pale,
    marker_geoms,
    model_geoms,
    tendon_geoms,
)
from jaxenv.render.looks import Look
from jaxenv.render.raycast import Caster, Hits, Solid
from jaxenv.render.sensor import Sensor
from jaxenv.render.textures import texture_ids, textures_of

LARGEST_SIDE = 4096

Mode = Literal["rgb", "depth", "segmentation"]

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
        details: whether colour has textures, tendons, translucency, darker creases, and a ground
            that contrasts with the robot. The default camera is then "video", if there is one.
    """

    width: int = 480
    height: int = 360
    camera: CameraChoice = None
    mode: Mode = "rgb"
    shadows: bool = True
    antialias: bool = True
    details: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("width", "height"):
            if check_count(name, getattr(self, name)) > LARGEST_SIDE:
                raise ValueError(
                    f"{name} must be at most {LARGEST_SIDE}, not {getattr(self, name)}."
                )

    def camera_in(self, model: mujoco.MjModel) -> CameraChoice:
        has_own = self.camera is None and self.details and "video" in part_names(model, "camera")
        return "video" if has_own else self.camera


def picture(
    model: mujoco.MjModel,
    poses: Poses,
    markers: Sequence[Marker],
    options: RenderOptions,
    look: Look | None = None,
    by_tiles: bool | None = None,
) -> jax.Array:
    """`by_tiles` is the default on a CPU, and changes only the speed."""
    check_camera(model, options.camera)
    is_detailed = options.details and options.mode == "rgb"
    with jax.default_matmul_precision("highest"):
        lens, geoms = aim(model, poses, options.camera_in(model)), model_geoms(model, poses)
        if look:
            lens, geoms = look.jolted(lens), look.painted(geoms)
        # An opaque ghost would hide what it is a ghost of.
        shown = [x if is_detailed or x.shape != "ghost" else None for x in markers]
        geoms += marker_geoms(model, poses, shown)
        geoms = geoms + tendon_geoms(model, poses) if is_detailed else geoms
        # Relative to the camera, float32 is enough however far the robot has run.
        geoms = jax.tree.map(jnp.float32, geoms.replace(pos=geoms.pos - lens.pos))
        samples = 2 if options.antialias and options.mode == "rgb" else 1
        by_tiles = default_platform() == "cpu" if by_tiles is None else by_tiles
        by_tiles &= 0 < len(geoms.types) <= _MOST_GEOMS_BY_TILES
        sensor = Sensor(options.width * samples, options.height * samples, lens, by_tiles)
        tile = _Exposure(model, geoms, sensor, options, look).tile
        found = jax.vmap(simd.kernel(tile) if by_tiles else tile)(sensor.corners())
        image, *depth = map(sensor.assemble, found)
        if options.mode != "rgb":
            return image
        image = _developed(image, samples)
        if depth:
            light = shading.occlusion(1 / depth[0][::samples, ::samples], samples * sensor.pitch)
            image = jnp.uint8(image * light[..., None] + 0.5)
        return image


class _Exposure:
    """What the rays of a tile bring back."""

    def __init__(
        self,
        model: mujoco.MjModel,
        geoms: Geoms,
        sensor: Sensor,
        options: RenderOptions,
        look: Look | None,
    ) -> None:
        self._sensor, self._options, self._look = sensor, options, look
        self._is_detailed = is_detailed = options.details and options.mode == "rgb"
        is_clear = is_detailed & (np.array(geoms.opacities) < 1)
        self._clear, self._geoms = geoms[is_clear], (geoms := geoms[~is_clear])
        ids = np.array([x if 0 <= x < model.ngeom else model.ngeom for x in geoms.ids], np.int32)
        is_textured = is_detailed & (np.r_[texture_ids(model), -1][ids] >= 0)
        self._ids, self._textures = ids, None
        if is_textured.any():
            self._textures = textures_of(model, tuple(ids[is_textured].tolist()))
        with_uv = MESH in np.array(geoms.types)[is_textured]
        self._caster = Caster(model, geoms, sensor.by_tiles, with_uv)
        self._veil = Caster(model, self._clear, sensor.by_tiles) if is_clear.any() else None
        is_ground = np.isin(geoms.types, (PLANE, HEIGHTFIELD)) & ~is_textured
        self._grounds = [
            (i, geoms.pos[i], geoms.mat[i]) for i in np.flatnonzero(is_ground).tolist()
        ]
        tint = np.ones((len(geoms.types), 3), np.float32)
        if is_detailed and is_pale(model):
            tint[is_ground] = shading.SLATE
            tint[is_ground & np.equal(geoms.types, HEIGHTFIELD)] = 0.8  # darker hides its relief
        self._paints = _packed(list((geoms.rgb * tint).T))
        self._sun = look.sun if look else shading.SUN.astype(np.float32)

    def tile(self, corner: Any) -> tuple[jax.Array, ...]:
        """The values of the mode, and for a detailed picture depths too."""
        caster, sensor, mode = self._caster, self._sensor, self._options.mode
        indices = jnp.arange(math.prod(sensor.tile), dtype=jnp.int32)
        rays, sides = (
            caster.each(functools.partial(sensor.ray, corner), indices),
            sensor.sides(corner),
        )
        hits = caster.first_hits(rays, sides)
        if mode == "segmentation":
            ids = np.array([*self._geoms.ids, -1], np.int32)
            return (caster.each(lambda geom: jnp.asarray(ids)[geom], hits.geom),)
        back = list(sensor.mat[:, 2])
        depths = caster.each(lambda ray, x: -x * dot(ray, back), rays, hits.distance)
        if mode == "depth":
            return (depths,)
        points = caster.each(_lifted, rays, hits)
        is_lit = ~caster.in_shadow(points, hits, self._sun) if self._options.shadows else None
        veils = self._veil.first_hits(rays, sides) if self._veil else None
        colours = caster.each(self._colour, rays, hits, points, is_lit, veils)
        return (colours, depths) if self._is_detailed else (colours,)

    def _colour(self, ray: Vec, hit: Hits, point: Vec, is_lit: Any, veil: Hits | None) -> jax.Array:
        """Packed into one integer, so that XLA shades a ray once, not thrice."""
        slant = jax.lax.rsqrt(jnp.abs(dot(hit.normal, ray)) + 1e-4)
        footprint = hit.distance * self._sensor.pitch * slant

        # The ground is matt and chequered.
        pattern, gloss = jnp.float32(1), jnp.float32(_GLOSS)
        for index, pos, mat in self._grounds:
            offset = [point[i] - pos[i] for i in range(3)]
            x, y = (dot(list(axis), offset) for axis in mat.T[:2])
            pattern = jnp.where(hit.geom == index, shading.chequer(x, y, footprint), pattern)
            gloss = jnp.where(hit.geom == index, 0, gloss)
        albedo = [x * pattern for x in _unpacked(self._caster.looked_up(self._paints, hit.geom))]
        if self._textures:
            geom = jnp.maximum(hit.geom, 0)
            local = Solid.of(jnp.moveaxis(self._caster.table[geom], -1, 0)).local(point, ray)[0]
            blur = jnp.minimum(footprint, _FARTHEST)
            texel = self._textures.colour(
                jnp.asarray(self._ids)[geom], local, hit.uv or (0.0, 0.0), blur
            )
            albedo = [x * y**2 for x, y in zip(albedo, texel, strict=True)]
        is_lit, sun = jnp.ones((), bool) if is_lit is None else is_lit, list(self._sun)
        if self._look:
            albedo = [x * light for x, light in zip(albedo, self._look.light, strict=True)]
        colour = shading.shade(ray, hit.distance, hit.normal, albedo, gloss, is_lit, sun)
        if veil and self._veil:
            paint = _unpacked(self._veil.looked_up(_packed(list(self._clear.rgb.T)), veil.geom))
            over = shading.shade(ray, veil.distance, veil.normal, paint, _GLOSS, True, sun)
            percents = jnp.int32(np.round(100 * np.array(self._clear.opacities)))
            share = jnp.float32(self._veil.looked_up(percents, veil.geom)) / 100
            share = jnp.where(veil.distance < hit.distance, share, 0)
            colour = [x + share * (y - x) for x, y in zip(colour, over, strict=True)]
        return _packed([jnp.sqrt(channel) for channel in colour])


def _lifted(ray: Vec, hit: Hits) -> Vec:
    point = along((0.0, 0.0, 0.0), ray, jnp.minimum(hit.distance, _FARTHEST))
    return along(point, hit.normal, _LIFT)


def _unpacked(paint: jax.Array) -> Vec:
    """In linear RGB."""
    return [(jnp.float32(paint >> shift & 255) * (1 / 255)) ** 2 for shift in _SHIFTS]


def _packed(colour: Vec) -> jax.Array:
    red, green, blue = (jnp.int32(255 * jnp.clip(x, 0, 1) + 0.5) for x in colour)
    return red << _SHIFTS[0] | green << _SHIFTS[1] | blue << _SHIFTS[2]


def _developed(image: jax.Array, samples: int) -> jax.Array:
    """uint8 RGB from packed colours, averaged over squares with `samples` on a side."""
    parts = [image[i::samples, j::samples] for i in range(samples) for j in range(samples)]
    total = sum(parts[1:], parts[0])
    return jnp.uint8((total[..., None] >> np.array(_SHIFTS, np.int32) & 1023) // len(parts))
