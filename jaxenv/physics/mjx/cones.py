"""The laws by which constraints resist: for k rows, their forces from their excess accelerations.

Each force is the negative slope of a convex cost, as MuJoCo's manual defines it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv.physics.mjx.geometry import TINY, dot


class Response(NamedTuple):
    force: jax.Array  # (k,)
    curvature: jax.Array  # (k, k) of the cost
    zone: jax.Array  # flags that name the piece of the cost
    is_curved: jax.Array | bool = False  # whether that piece is no quadratic


class Clipped(NamedTuple):
    """One row whose force has bounds: an equality, dry friction, a limit or a slippery contact."""

    stiffness: jax.Array
    least: jax.Array
    most: jax.Array

    @jax.jit
    def respond(self, excess: jax.Array) -> Response:
        force = -self.stiffness * excess
        raised = jnp.maximum(force, self.least)
        clipped = jnp.minimum(raised, self.most)
        zone = jnp.concatenate([raised == force, clipped == raised])
        curvature = jnp.where(zone.all(), self.stiffness, 0).reshape(1, 1)
        return Response(clipped, curvature, zone)


class Pyramid(NamedTuple):
    """Each of its edges can only push."""

    stiffness: jax.Array
    friction: jax.Array  # (k - 1,)

    @jax.jit
    def respond(self, excess: jax.Array) -> Response:
        edges = excess[0] + np.array([[1.0], [-1.0]]) * (self.friction * excess[1:])
        stiffness = jnp.where(edges < 0, self.stiffness, 0)
        pushes, both = -stiffness * edges, stiffness[0] + stiffness[1]
        force = jnp.hstack([pushes.sum(), self.friction * (pushes[0] - pushes[1])])
        coupling = self.friction * (stiffness[0] - stiffness[1])
        sliding = jnp.where(np.eye(len(both), dtype=bool), self.friction**2 * both, 0)
        curvature = jnp.vstack(
            [jnp.hstack([both.sum(), coupling]), jnp.column_stack([coupling, sliding])]
        )
        return Response(force, curvature, edges < 0)


class Ellipse(NamedTuple):
    """It is apart, it sticks, or it slides on the cone's surface."""

    stiffness: jax.Array  # along the normal
    friction: jax.Array  # (k - 1,)
    mu: jax.Array  # the cone's slope, once `impratio` has been scaled away

    @jax.jit
    def respond(self, excess: jax.Array) -> Response:
        mu, eye = self.mu, np.eye(len(excess))
        scale = jnp.hstack([mu, self.friction])
        normal, tangents = mu * excess[0], self.friction * excess[1:]
        slip = jnp.sqrt(jnp.maximum(dot(tangents, tangents), TINY**2))
        is_apart, is_stuck = normal >= mu * slip, mu * normal + slip <= 0
        sticking = self.stiffness * (scale / mu) ** 2

        way, depth = jnp.hstack([0, tangents / slip]), normal - mu * slip
        slope, stiffness = scale * (eye[0] - mu * way), self.stiffness / (mu**2 * (1 + mu**2))
        across = (eye - np.outer(eye[0], eye[0]) - jnp.outer(way, way)) * jnp.outer(scale, scale)
        sliding = stiffness * (jnp.outer(slope, slope) - mu * depth / slip * across)
        force, curvature = (
            jnp.where(is_apart, 0, jnp.where(is_stuck, stuck, slid))
            for stuck, slid in (
                (-sticking * excess, -stiffness * depth * slope),
                (sticking * eye, sliding),
            )
        )
        return Response(force, curvature, jnp.stack([is_apart, is_stuck]), ~is_apart & ~is_stuck)


Law = Clipped | Pyramid | Ellipse
