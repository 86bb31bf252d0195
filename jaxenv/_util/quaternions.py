"""Rotations. Quaternions are wxyz, and leading axes broadcast."""

import jax
import jax.numpy as jnp
import numpy as np


def yaw_of(quat: jax.Array) -> jax.Array:
    """The direction of a frame's x axis, seen from above, in rad."""
    w, x, y, z = jnp.unstack(quat, axis=-1)
    return jnp.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def quat_from_yaw(heading: jax.Array) -> jax.Array:
    """(4,) the level frame with that heading."""
    return jnp.array([jnp.cos(heading / 2), 0, 0, jnp.sin(heading / 2)])


def quat_from_uniforms(share: jax.Array, angles: jax.Array) -> jax.Array:
    """(4,) uniform over all rotations, from uniform draws in [0, 1] and (2,) in rad (Shoemake)."""
    radii = jnp.sqrt(jnp.array([share, 1 - share]))
    return jnp.hstack([radii * jnp.cos(angles), radii * jnp.sin(angles)])


def wrap_angle(angle: jax.Array) -> jax.Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


def rotate_2d(xy: jax.Array, angle: jax.Array) -> jax.Array:
    """Points (..., 2) turned anticlockwise."""
    x, y, cos, sin = xy[..., 0], xy[..., 1], jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def conjugate(quat: jax.Array) -> jax.Array:
    return quat * jnp.array([1, -1, -1, -1])


def multiply(first: jax.Array, second: jax.Array) -> jax.Array:
    (a, u), (b, v) = ((quat[..., :1], quat[..., 1:]) for quat in (first, second))
    x, y, z = jnp.split(
        u * v, 3, axis=-1
    )  # unlike a reduction, additions fuse with their neighbours
    return jnp.concatenate([a * b - (x + y + z), a * v + b * u + jnp.cross(u, v)], axis=-1)


def rotate(vector: jax.Array | np.ndarray, quat: jax.Array) -> jax.Array:
    twice = 2 * jnp.cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice + jnp.cross(quat[..., 1:], twice)


@jax.jit
def to_matrix(quat: jax.Array) -> jax.Array:
    """(..., 3, 3) of unit quaternions."""
    (w, x, y, z), (_, a, b, c) = (jnp.moveaxis(q, -1, 0) for q in (quat, 2 * quat))
    rows = (
        (1 - (b * y + c * z), a * y - c * w, a * z + b * w),
        (a * y + c * w, 1 - (a * x + c * z), b * z - a * w),
        (a * z - b * w, b * z + a * w, 1 - (a * x + b * y)),
    )
    return jnp.moveaxis(jnp.array(rows), (0, 1), (-2, -1))


def rotation_between(start: jax.Array, end: jax.Array) -> jax.Array:
    """(..., 3) the axis of the turn, in `start`'s frame, times twice the sine of half its angle."""
    turn = multiply(conjugate(start), end)
    return 2 * jnp.where(turn[..., :1] < 0, -turn[..., 1:], turn[..., 1:])
