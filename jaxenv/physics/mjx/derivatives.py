"""Reverse-mode derivatives through the constraint solver's while loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree


def reversible(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function of float arrays, with a derivative that `jax.grad` can transpose.

    JAX can only run forward through a while loop. So the derivative is a product with the whole
    Jacobian, found by one forward pass for each input value that is being varied.
    """
    wrapped = jax.custom_jvp(function)

    def derivative(primals: Any, tangents: Any) -> tuple[Any, Any]:
        inputs, tree = jax.tree.flatten(primals)
        varied = _varied(tangents)
        point, unravel = ravel_pytree({index: inputs[index] for index in varied})

        def at(point: jax.Array) -> tuple[Any, Any]:
            leaves = dict(enumerate(inputs)) | unravel(point)
            return (function(*jax.tree.unflatten(tree, leaves.values())),) * 2

        jacobians, outputs = jax.jacfwd(at, has_aux=True)(point)
        change = ravel_pytree(varied)[0]
        return outputs, jax.tree.map(lambda x: jnp.dot(x, change, precision="highest"), jacobians)

    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def with_derivative_of(
    function: Callable[..., Any], equal: Callable[..., Any]
) -> Callable[..., Any]:
    """`function`, in whose place `equal` runs wherever a derivative is taken."""
    wrapped = jax.custom_jvp(function)

    def derivative(primals: Any, tangents: Any) -> Any:
        inputs, tree = jax.tree.flatten(primals)
        varied = _varied(tangents)

        def at(values: dict[int, jax.Array]) -> Any:
            return equal(*jax.tree.unflatten(tree, (dict(enumerate(inputs)) | values).values()))

        return jax.jvp(at, [{index: inputs[index] for index in varied}], [varied])

    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def _varied(tangents: Any) -> dict[int, jax.Array]:
    leaves = enumerate(jax.tree.leaves(tangents))
    return {index: tangent for index, tangent in leaves if not isinstance(tangent, SymbolicZero)}
