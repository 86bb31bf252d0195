"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_REFRESH = 32  # gradient steps between eigendecompositions
_MEMORY = 0.99  # of the second moments
_WIDEST = 256  # a longer side of a matrix would cost more than it gains, and keeps its axes


class Side(NamedTuple):
    """The gradients' covariance along one axis of a matrix, and its eigenvectors as columns."""

    covariance: jax.Array
    basis: jax.Array


class SoapState(NamedTuple):
    adam: Any  # with moments in the eigenbases
    sides: list[dict[int, Side]]  # for each leaf, by axis


def scale_by_soap() -> optax.GradientTransformation:
    """As `optax.scale_by_adam`, which it is for all leaves but matrices."""
    adam = optax.scale_by_adam(b2=_MEMORY, eps=1e-6)

    def init(params: Any) -> SoapState:
        leaves = jax.tree.leaves(params)
        return SoapState(adam.init(leaves), [_first_sides(x) for x in leaves])

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        leaves, tree = jax.tree.flatten(grads)
        sides = list(map(_with_gradient, leaves, state.sides))
        is_due = state.adam.count % _REFRESH == 0
        momenta, sides = jax.lax.cond(is_due, _refreshed, lambda *x: x, state.adam.mu, sides)
        steps: Any
        steps, moments = adam.update(
            list(map(_into, leaves, sides)), state.adam._replace(mu=momenta)
        )
        return jax.tree.unflatten(tree, map(_out_of, steps, sides)), SoapState(moments, sides)

    return optax.GradientTransformation(init, update)


def _first_sides(x: jax.Array) -> dict[int, Side]:
    sizes = enumerate(x.shape if x.ndim == 2 else ())
    eyes = {axis: jnp.eye(size, dtype=x.dtype) for axis, size in sizes if size <= _WIDEST}
    return {axis: Side(0 * eye, eye) for axis, eye in eyes.items()}


def _with_gradient(x: jax.Array, sides: dict[int, Side]) -> dict[int, Side]:
    return {
        axis: Side(_MEMORY * side.covariance + (x.T @ x if axis else x @ x.T), side.basis)
        for axis, side in sides.items()
    }


def _refreshed(momenta: Any, sides: list[dict[int, Side]]) -> tuple[Any, Any]:
    """Eigenvalues come sorted, so Adam's second moments still fit the new bases, roughly."""
    fresh = [{axis: _decomposed(x.covariance) for axis, x in each.items()} for each in sides]
    return list(map(_into, map(_out_of, momenta, sides), fresh)), fresh


def _decomposed(covariance: jax.Array) -> Side:
    scaled = covariance / (jnp.trace(covariance) + 1e-30) + 1e-9 * jnp.eye(len(covariance))
    return Side(covariance, jnp.linalg.eigh(scaled)[1].astype(covariance.dtype))


def _into(x: jax.Array, sides: dict[int, Side]) -> jax.Array:
    for axis, side in sides.items():
        x = x @ side.basis if axis else side.basis.T @ x
    return x


def _out_of(x: jax.Array, sides: dict[int, Side]) -> jax.Array:
    for axis, side in sides.items():
        x = x @ side.basis.T if axis else side.basis @ x
    return x
