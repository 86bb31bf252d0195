"""A traced function of one env, followed equation by equation into an ONNX graph.

jax2onnx would do this, but it has no rule for Flax's layers under `vmap`, and does not import with
JAX 0.12.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jaxenv.exporting import arithmetic, rearranging
from jaxenv.exporting.arithmetic import UnsupportedError
from jaxenv.exporting.onnx_graph import Graph, Tensor
from jaxenv.simd.scalarize import CALLS, operation_of, scan_counts

_MOST_UNROLLED = 256


def run(graph: Graph, closed: Any, *operands: Any) -> list[Any]:
    """Each value is a constant, a `Tensor` or an `UnsupportedError`.

    An error is handed on as a value, so it matters only if it reaches an output.
    """
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *operands), strict=True))

    def value_of(var: Any) -> Any:
        dtype = getattr(var.aval, "dtype", None)
        return np.asarray(var.val, dtype) if isinstance(var, Literal) else values[var]

    for eqn in jaxpr.eqns:
        try:
            results = _applied(graph, eqn, [value_of(var) for var in eqn.invars])
        except UnsupportedError as error:
            results = [error] * len(eqn.outvars)
        values.update(zip(eqn.outvars, results, strict=True))
    return [value_of(var) for var in jaxpr.outvars]


def _applied(graph: Graph, eqn: Any, operands: list[Any]) -> Sequence[Any]:
    if not eqn.outvars:  # such as a print
        return []
    name, params = operation_of(eqn)
    if name in CALLS:
        return run(graph, params[CALLS[name]], *operands)
    if name == "custom_linear_solve":  # its operands: each function's constants, then the vectors
        counts = params["const_lengths"]
        own = operands[counts.matvec + counts.vecmat :][: counts.solve]
        return run(graph, params["jaxprs"].solve, *own, *operands[sum(counts) :])
    if name == "cond" and not isinstance(operands[0], Tensor | UnsupportedError):
        return run(graph, params["branches"][int(operands[0])], *operands[1:])
    _raise_any(operands)
    if not any(isinstance(x, Tensor) for x in operands):
        results = eqn.primitive.bind(*operands, **params)
    elif not any(var.aval.size for var in eqn.outvars):
        return [np.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
    elif name == "cond":
        branches = [run(graph, branch, *operands[1:]) for branch in params["branches"]]
        _raise_any([x for results in branches for x in results])
        return [arithmetic.select(graph, operands[0], *x) for x in zip(*branches, strict=True)]
    elif name == "scan":
        return _unrolled(graph, operands, params)
    elif name in arithmetic.RULES:
        results = arithmetic.RULES[name](graph, *operands, **params)
    else:
        results = rearranging.apply(graph, eqn.primitive, operands, params)
    if eqn.primitive.multiple_results:
        return results
    if not isinstance(results, Tensor):
        return [results]
    # A rule may leave the type and the broadcasting to its result's user.
    wanted = eqn.outvars[0].aval
    return [graph.broadcast(graph.cast(results, wanted.dtype), wanted.shape)]


def _unrolled(graph: Graph, operands: list[Any], params: dict[str, Any]) -> list[Any]:
    if not 0 < (length := params["length"]) <= _MOST_UNROLLED:
        raise UnsupportedError(f"a scan of {length} steps, where up to {_MOST_UNROLLED} unroll")
    split, count = scan_counts(params)
    carries, outputs = operands[split : split + count], {}
    for i in range(length)[:: -1 if params["reverse"] else 1]:
        row = [_row(graph, x, i) for x in operands[split + count :]]
        _raise_any(results := run(graph, params["jaxpr"], *operands[:split], *carries, *row))
        carries, outputs[i] = results[:count], [graph.batched(y) for y in results[count:]]
    columns = zip(*(outputs[i] for i in range(length)), strict=True)
    stacked = [graph.concatenate([graph.reshape(y, (1, *y.shape)) for y in ys]) for ys in columns]
    return [*carries, *stacked]


def _row(graph: Graph, x: Any, index: int) -> Any:
    if not isinstance(x, Tensor):
        return x[index]
    return Tensor(graph.node("Gather", x, index, axis=1), x.shape[1:], x.dtype)


def _raise_any(values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, UnsupportedError):
            raise value
