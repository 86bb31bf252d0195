"""The transforms that the package offers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from jaxenv.simd.graph import UnsupportedError
from jaxenv.simd.native import Target
from jaxenv.simd.plan import Plan
from jaxenv.simd.primitive import call_kernel
from jaxenv.simd.scalarize import RELAXED, scalarize
from jaxenv.simd.values import is_key

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, *, or_xla: bool = False, target: Target | None = None) -> Function:
    """`function` as vector code for the CPU, with each element of a `vmap` in a lane of its own.

    Derivatives are left to XLA.

    Args:
        function: pure, of pytrees of small arrays.
        or_xla: if it holds something that the compiler cannot take, XLA runs it, and kernels
            within it stay kernels. Without this that raises `UnsupportedError`.
        target: a CPU with fewer features than this one, to compile for.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        config: Any = jax.config
        if config.jax_disable_jit:
            return function(*args)
        traced = _Traced(function, args)
        plan = Plan(traced.jaxpr, or_xla, target or Target.host(), traced.carried)
        if traced.jaxpr.effects and not plan.call:
            return function(*args)
        return traced.rebuild(call_kernel(plan, traced.operands))

    return cast(Function, jax.jit(call))


def relaxed(function: Function) -> Function:
    """Within a kernel, lets the compiler take the values in `function` to be finite.

    A product with a constant zero is then zero, as in a sparse matrix; `minimum` and `maximum` may
    drop a NaN; a quotient is a product with a reciprocal; and a power's base is not negative.
    """

    def call(*args: Any) -> Any:
        return function(*args)

    call.__name__ = RELAXED
    return cast(Function, jax.jit(call))


def obstacle(function: Callable[..., Any], *args: Any) -> str | None:
    """What keeps `function(*args)` from being one kernel, if anything. It compiles nothing."""
    return _Traced(function, args).obstacle()


class _Traced:
    """A function as a jaxpr of plain arrays: keys are their words, and closures are operands."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        tree: Any
        leaves, tree = jax.tree.flatten(args)
        operands, wrap = _unwrapped([jnp.asarray(x) for x in leaves])

        def flat(*operands: jax.Array) -> list[jax.Array]:
            results, self._tree = jax.tree.flatten(
                function(*jax.tree.unflatten(tree, wrap(operands)))
            )
            results, self._wrap = _unwrapped([jnp.asarray(x) for x in results])
            return results

        # Within `shard_map`, which operands vary between devices is left out of the kernel.
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in operands]
        self.jaxpr: Any = jax.make_jaxpr(flat)(*types)
        self.operands = operands
        if held := [x for x in self.jaxpr.consts if isinstance(x, jax.core.Tracer)]:
            jaxpr, (words, wrap_held) = self.jaxpr, _unwrapped(held)

            def opened(words: list[jax.Array], *operands: jax.Array) -> list[jax.Array]:
                given = dict(zip(map(id, held), wrap_held(words), strict=True))
                consts = [given.get(id(x), x) for x in jaxpr.consts]
                return jax.core.eval_jaxpr(jaxpr.jaxpr, consts, *operands)

            self.jaxpr, self.operands = jax.make_jaxpr(opened)(words, *operands), words + operands

        self.carried: int | None = None
        """Where among the operands the argument starts that the result is like, as a state is."""
        start = len(self.operands) - len(operands)
        for child in tree.children():
            self.carried = start if child == self._tree else self.carried
            start += child.num_leaves

    def rebuild(self, results: Sequence[jax.Array]) -> Any:
        return jax.tree.unflatten(self._tree, self._wrap(results))

    def obstacle(self) -> str | None:
        try:
            scalarize(self.jaxpr)
        except UnsupportedError as error:
            return error.cause
        return None


def _unwrapped(arrays: Sequence[Any]) -> tuple[list[jax.Array], Callable[..., list[jax.Array]]]:
    """The arrays with words for keys, and the way back."""
    impls = [jax.random.key_impl(x) if is_key(x) else None for x in arrays]

    def wrap(words: Sequence[jax.Array]) -> list[jax.Array]:
        pairs = zip(words, impls, strict=True)
        return [jax.random.wrap_key_data(x, impl=impl) if impl else x for x, impl in pairs]

    return [jax.random.key_data(x) if is_key(x) else x for x in arrays], wrap
