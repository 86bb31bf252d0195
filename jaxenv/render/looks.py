"""An episode's changes to colours, light and the camera's pose, for domain randomisation."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.checks import check_names
from jaxenv._util.config import coerce_float
from jaxenv._util.quaternions import to_matrix
from jaxenv.render import shading
from jaxenv.render.camera import CameraChoice, Lens, model_camera
from jaxenv.render.geoms import Geoms

USUAL = {"colour": 0.2, "light": 0.3, "camera_position": 0.02, "camera_angle": 0.03}
"""The half-widths of the draws: of RGB, of the light's strength and direction, in m and in rad."""
_MOST = {"colour": 1.0, "light": 0.9, "camera_position": 10.0, "camera_angle": 1.0}


def checked_widths(randomize: bool | Mapping[str, float], mode: str) -> dict[str, float]:
    usual = {k: x for k, x in USUAL.items() if mode == "rgb" or k.startswith("camera")}
    if isinstance(randomize, bool):
        return usual if randomize else {}
    if not isinstance(randomize, Mapping):
        raise TypeError(f"randomize must be a bool, or half-widths such as {usual}.")
    check_names("part of a picture to randomise", randomize, USUAL)
    for name in randomize.keys() - usual.keys():
        raise ValueError(f"The {name} does not show in {mode}. Randomise only the camera there.")
    widths = {name: float(coerce_float(name, x)) for name, x in randomize.items()}
    for name in (name for name, x in widths.items() if not 0 <= x <= _MOST[name]):
        raise ValueError(f"The half-width of {name} must be from 0 to {_MOST[name]:g}.")
    return widths


class Look(NamedTuple):
    tints: jax.Array  # (ngeom, 3) added to the geoms' colours
    light: jax.Array  # (3,) factors on red, green and blue
    sun: jax.Array  # (3,) a unit vector
    shift: jax.Array  # (3,) of the camera along its own axes, in m
    turn: jax.Array  # (3,) about them, in rad

    @classmethod
    def draw(
        cls,
        key: jax.Array,
        model: mujoco.MjModel,
        camera: CameraChoice,
        widths: Mapping[str, float],
    ) -> Self:
        """An episode's cameras share colours and light, and each has one pose in all modes."""
        colour, light, position, angle = (widths.get(name, 0.0) for name in USUAL)
        ngeom, which = model.ngeom, model_camera(model, camera)
        shared = jax.random.uniform(key, (ngeom + 3, 3), jnp.float32, -1, 1)
        own = jax.random.fold_in(key, zlib.crc32(repr(camera).encode()) if which is None else which)
        shift, turn = jax.random.uniform(own, (2, 3), jnp.float32, -1, 1)
        (strength, *_), hue, tilt = shared[ngeom:]
        sun = np.float32(shading.SUN) + 2 * light * tilt * np.array([1, 1, 0], np.float32)
        lights = 1 + light * (0.75 * strength + 0.25 * hue)
        return cls(
            colour * shared[:ngeom],
            lights,
            sun / jnp.linalg.norm(sun),
            position * shift,
            angle * turn,
        )

    def jolted(self, lens: Lens) -> Lens:
        quat = jnp.append(1, self.turn / 2)
        mat = lens.mat @ to_matrix(quat / jnp.linalg.norm(quat))
        return lens._replace(pos=lens.pos + lens.mat @ self.shift, mat=mat)

    def painted(self, geoms: Geoms) -> Geoms:
        return geoms.replace(rgb=jnp.clip(geoms.rgb + self.tints[np.array(geoms.ids, int)], 0, 1))
