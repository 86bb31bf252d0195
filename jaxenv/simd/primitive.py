"""A kernel as a JAX primitive: `vmap` widens it, and lowering compiles it to one custom call."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun, unmapped_aval
from jax.interpreters import ad, batching, mlir

from jaxenv.simd.plan import Plan

_kernel = Primitive("simd_kernel")
_kernel.multiple_results = True


@dataclasses.dataclass(frozen=True)
class _Batch:
    """The enclosing `vmap`s, outermost first. An operand has all of their axes, or none."""

    has_axes: tuple[bool, ...]
    shape: tuple[int, ...] = ()
    mesh_axes: tuple[Any, ...] = ()


def call_kernel(plan: Plan, operands: Sequence[jax.Array]) -> list[jax.Array]:
    batch = _Batch((False,) * len(operands))
    return list(_kernel.bind(*operands, plan=plan, batch=batch))


@_kernel.def_abstract_eval
def _result_types(*operands: Any, plan: Plan, batch: _Batch) -> list[Any]:
    avals = plan.jaxpr.out_avals
    for size, mesh_axis in zip(batch.shape[::-1], batch.mesh_axes[::-1], strict=True):
        avals = [unmapped_aval(size, 0, aval, mesh_axis) for aval in avals]
    if varying := frozenset().union(*(x.manual_axis_type.varying for x in operands)):
        kind = jax.sharding.ManualAxisType(varying=varying)
        sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
        avals = [aval.update(sharding=sharding, manual_axis_type=kind) for aval in avals]
    return avals


@_kernel.def_impl
def _eagerly(*operands: jax.Array, **params: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_kernel.bind, **params))(*operands)


def _widened(
    axis: Any, operands: Sequence[Any], dims: Sequence[int | None], *, batch: _Batch, **params: Any
) -> tuple[Any, Any]:
    if all(dim is None for dim in dims):
        results = _kernel.bind(*operands, batch=batch, **params)
        return results, [None] * len(results)

    def whole(x: jax.Array, dim: int | None, had_axes: bool) -> jax.Array:
        if dim is None:
            return jnp.broadcast_to(x, (axis.size, *x.shape)) if had_axes else x
        x = jnp.moveaxis(x, dim, 0)
        if had_axes:
            return x
        spread = jnp.expand_dims(x, range(1, 1 + len(batch.shape)))
        return jnp.broadcast_to(spread, (axis.size, *batch.shape, *x.shape[1:]))

    wider = _Batch(
        tuple(had or dim is not None for had, dim in zip(batch.has_axes, dims, strict=True)),
        (axis.size, *batch.shape),
        (axis.explicit_mesh_axis, *batch.mesh_axes),
    )
    results = _kernel.bind(*map(whole, operands, dims, batch.has_axes), batch=wider, **params)
    return results, [0] * len(results)


def _on_xla(jaxpr: Any, batch: _Batch) -> Callable[..., Any]:
    function = jaxpr_as_fun(jaxpr)
    for _ in batch.shape:
        function = jax.vmap(function, tuple(0 if x else None for x in batch.has_axes))
    return function


def _derivative(primals: Any, tangents: Any, *, plan: Plan, batch: _Batch) -> Any:
    varied = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]

    def function(*values: jax.Array) -> Any:
        operands = dict(enumerate(primals)) | dict(zip(varied, values, strict=True))
        return _on_xla(plan.jaxpr, batch)(*operands.values())

    results, changes = jax.jvp(
        function, [primals[i] for i in varied], [tangents[i] for i in varied]
    )
    return results, [ad.Zero(jax.typeof(x)) if x.dtype == jax.dtypes.float0 else x for x in changes]


def _custom_call(*operands: jax.Array, plan: Plan, batch: _Batch) -> list[jax.Array]:
    envs, avals, call = math.prod(batch.shape), plan.jaxpr.out_avals, plan.call
    if call is None or not call.written or not envs:
        return list(_on_xla(plan.jaxpr, batch)(*operands))
    types = [jax.ShapeDtypeStruct((envs, *avals[i].shape), avals[i].dtype) for i in call.written]
    rows = [operands[i].reshape(-1, *plan.jaxpr.in_avals[i].shape) for i in call.read]
    # A block reads its envs before it writes them, so a loop's state needs no copy at each step.
    olds = [] if plan.carried is None else [plan.carried + i for i in call.written]
    places = {call.read.index(old): new for new, old in enumerate(olds) if old in call.read}
    aliases = {
        old: new
        for old, new in places.items()
        if (rows[old].shape, rows[old].dtype) == (types[new].shape, types[new].dtype)
    }
    results = jax.ffi.ffi_call(call.name, types, input_output_aliases=aliases)(*rows)
    found = dict(enumerate(operands))
    for i, x in zip(call.written, results, strict=True):
        found[len(operands) + i] = x.reshape(batch.shape + avals[i].shape)
    return [
        jnp.broadcast_to(found[i], batch.shape + x.shape)
        if x.size
        else jnp.zeros(batch.shape + x.shape, x.dtype)
        for i, x in zip(call.sources, avals, strict=True)
    ]


def _on_a_cpu(context: Any, *operands: Any, **params: Any) -> Any:
    alike = jax.sharding.ManualAxisType()  # as the jaxpr was traced, on every device of a shard_map
    types = {
        name: [aval.update(manual_axis_type=alike) for aval in getattr(context, name)]
        for name in ("avals_in", "avals_out")
    }
    return mlir.lower_fun(_custom_call)(context.replace(**types), *operands, **params)


def _elsewhere(context: Any, *_: Any, **params: Any) -> Any:
    raise ValueError(
        "A simd kernel runs on a CPU, and this program is for a GPU or TPU. "
        "Choose the device cpu, or the engine 'mjx'."
    )


batching.fancy_primitive_batchers[_kernel] = _widened
ad.primitive_jvps[_kernel] = _derivative
mlir.register_lowering(_kernel, _on_a_cpu, platform="cpu")
mlir.register_lowering(_kernel, _elsewhere)
