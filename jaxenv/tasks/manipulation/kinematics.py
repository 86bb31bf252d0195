"""An arm's tool frame from its hinges' angles, and the hinges' speeds that move it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util import quaternions
from jaxenv.physics.linear import solve_definite
from jaxenv.robots.arm import Arm

_DAMPING = 0.02  # m; keeps the speeds finite where the arm is straight


def tool_frame(arm: Arm, angles: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The tool's position (3,) and quaternion (4,), and the Jacobian (6, hinges) of its twist."""
    position, quat, z = jnp.zeros(3), jnp.array([1.0, 0, 0, 0]), jnp.array([0.0, 0, 1])
    origins: list[jax.Array] = []
    axes: list[jax.Array] = []
    for link in arm.chain:
        position += quaternions.rotate(jnp.array(link.pos, float), quat)
        quat = quaternions.multiply(quat, jnp.array(link.quat) / np.linalg.norm(link.quat))
        if link.joint:
            quat = quaternions.multiply(quat, quaternions.quat_from_yaw(angles[len(axes)]))
            origins.append(position)
            axes.append(quaternions.rotate(z, quat))
    position += quaternions.rotate(arm.tool * z, quat)
    turning = jnp.array(axes)
    moving = jnp.cross(turning, position - jnp.array(origins))
    return position, quat, jnp.hstack([moving, turning]).T


def hinge_speeds(jacobian: jax.Array, twist: jax.Array) -> jax.Array:
    """Damped least squares, for a `twist` (6,) of m/s and rad/s in the world's frame."""
    matrix = jacobian @ jacobian.T + _DAMPING**2 * np.eye(6)
    return jacobian.T @ solve_definite(matrix, twist)


@functools.cache
def angles_for(arm: Arm, position: tuple[float, float, float]) -> np.ndarray:
    """(hinges,) that put the tool at `position`, turned as it is at home."""

    def closer(_step: int, angles: jax.Array) -> jax.Array:
        reached, _, jacobian = tool_frame(arm, angles)
        way = jnp.append(jnp.array(position) - reached, jnp.zeros(3))
        return angles + 0.1 * hinge_speeds(jacobian, way)

    with jax.core.eval_context():
        home = jnp.array(arm.home[: len(arm.hinges)], float)
        return np.asarray(jax.lax.fori_loop(0, 100, closer, home))
