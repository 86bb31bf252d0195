"""Headings and rotations. Quaternions are wxyz, and leading axes broadcast."""

import jax
import jax.numpy as jnp


def heading_of(quat: jax.Array) -> jax.Array:
    """The direction of a frame's x axis, seen from above, in rad."""
    w, x, y, z = jnp.unstack(quat, axis=-1)
    return jnp.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def facing(heading: jax.Array) -> jax.Array:
    """(4,) the level frame with that heading."""
    return jnp.array([jnp.cos(heading / 2), 0, 0, jnp.sin(heading / 2)])


def wrapped(angle: jax.Array) -> jax.Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


def turned(xy: jax.Array, angle: jax.Array) -> jax.Array:
    """Points (..., 2) turned anticlockwise."""
    x, y, cos, sin = xy[..., 0], xy[..., 1], jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def inverse(quat: jax.Array) -> jax.Array:
    return quat * jnp.array([1, -1, -1, -1])


def product(first: jax.Array, second: jax.Array) -> jax.Array:
    (a, u), (b, v) = ((quat[..., :1], quat[..., 1:]) for quat in (first, second))
    scalar = a * b - jnp.sum(u * v, axis=-1, keepdims=True)
    return jnp.concatenate([scalar, a * v + b * u + jnp.cross(u, v)], axis=-1)


def rotated(vector: jax.Array, quat: jax.Array) -> jax.Array:
    twice = 2 * jnp.cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice + jnp.cross(quat[..., 1:], twice)


def rotation_between(start: jax.Array, end: jax.Array) -> jax.Array:
    """(..., 3) the axis of the turn, in `start`'s frame, times twice the sine of half its angle."""
    turn = product(inverse(start), end)
    return 2 * jnp.where(turn[..., :1] < 0, -turn[..., 1:], turn[..., 1:])
