"""The look of a picture: sun, sky, haze and a chequered floor. Colours are linear RGB."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.rays.shapes import Vec, dot, unit

SUN = np.array([0.38, -0.42, 0.82]) / np.linalg.norm([0.38, -0.42, 0.82])

_SUNLIGHT = (0.74, 0.70, 0.62)
_SKYLIGHT = (0.40, 0.44, 0.52)
_HORIZON = (0.78, 0.84, 0.91)
_ZENITH = (0.22, 0.42, 0.80)
_HAZE_DISTANCE = 28.0  # in metres: half of a surface's colour is lost over this much air
_SQUARE = 0.5  # in metres
_CHEQUER_CONTRAST = 0.13
SLATE = (0.56, 0.62, 0.69)
"""In a detailed picture it darkens the ground, from which a pale robot then stands out."""
_OCCLUSION_REACH, _OCCLUSION_DEPTH = 0.03, 0.5  # as a share of the picture, and at its darkest


def chequer(x: jax.Array, y: jax.Array, footprint: jax.Array) -> jax.Array:
    """The floor's brightness at (x, y), averaged over `footprint` metres so as not to shimmer."""
    width = jnp.maximum(footprint / _SQUARE, 1e-3)

    def stripes(position: jax.Array) -> jax.Array:
        cycle = position / (2 * _SQUARE) + 0.25
        to_edge = 2 * jnp.abs(cycle - jnp.floor(cycle) - 0.5) - 0.5
        return jnp.clip(2 * to_edge / width, -1, 1) / jnp.maximum(width, 1)

    return 1 + _CHEQUER_CONTRAST * (stripes(x) * stripes(y) - 1)


def shade(
    rays: Vec, distance: jax.Array, normal: Vec, albedo: Vec, gloss: Any, is_lit: Any, sun: Vec
) -> Vec:
    """The colour that each ray brings back; the sky's where `distance` is infinite."""
    sunlight = jnp.maximum(dot(normal, sun), 0) * is_lit
    # A little light from the camera keeps the shapes of shaded sides readable.
    skylight = 0.62 + 0.3 * normal[2] - 0.22 * dot(normal, rays)
    halfway = unit([toward - ray for toward, ray in zip(sun, rays, strict=True)])
    highlight = gloss * is_lit * jnp.maximum(dot(normal, halfway), 0) ** 32
    clearness = 1 / (1 + (distance / _HAZE_DISTANCE) ** 2)
    altitude = jnp.maximum(rays[2], 0)
    altitude = altitude / (altitude + 0.3)

    colour = []
    for i in range(3):
        surface = albedo[i] * (_SUNLIGHT[i] * sunlight + _SKYLIGHT[i] * skylight) + highlight
        sky = _HORIZON[i] + altitude * (_ZENITH[i] - _HORIZON[i])
        colour.append(sky + clearness * (surface - sky))
    return colour


def occlusion(nearness: jax.Array, pitch: float) -> jax.Array:
    """(height, width) the light that creases keep, from 1 / depth. `pitch` is rad per pixel.

    Across a plane that nearness changes linearly, so opposite neighbours cancel.
    """
    (height, width), reach = nearness.shape, max(2, round(_OCCLUSION_REACH * min(nearness.shape)))
    padded, here = jnp.pad(nearness, reach, "reflect", reflect_type="odd"), nearness + 1e-6
    total, taps = jnp.zeros_like(nearness), 8
    for tap in range(taps):  # on a spiral
        radius, angle = max(1, reach * (tap + 1) / taps), 2.4 * tap
        down, across = round(radius * np.sin(angle)), round(radius * np.cos(angle))
        rises = [
            (padded[reach + side * down :, reach + side * across :][:height, :width] - nearness)
            / (here * pitch * radius)
            for side in (1, -1)
        ]
        gap = jnp.maximum(*rises) * radius / reach  # what is far in front shades nothing
        total += jnp.clip(0.5 * (rises[0] + rises[1]) - 0.05, 0, 1) / (1 + (gap / 4) ** 2)
    return 1 - _OCCLUSION_DEPTH * (nearness > 0) * total / taps
