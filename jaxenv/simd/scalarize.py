"""From a jaxpr to a graph of scalars: calls are inlined, loops and branches become regions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.extend.core import Literal

from jaxenv.simd import arithmetic, indexing, reductions, shapes
from jaxenv.simd.algebra import Algebra
from jaxenv.simd.arithmetic import Rule
from jaxenv.simd.functions import Scalar
from jaxenv.simd.graph import INDEX, Node, UnsupportedError
from jaxenv.simd.values import (
    Table,
    Value,
    as_nodes,
    as_table,
    boxed,
    check_size,
    checked_dtype,
    each,
    empty_table,
    is_key,
)

RELAXED = "simd_relaxed"
"""The name of a jitted function within which values are taken to be finite."""

_THREEFRY = jax.extend.random.threefry_prng_impl
_Body = Callable[[list[Value]], list[Value]]


@dataclasses.dataclass(frozen=True)
class Program:
    graph: Algebra
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


# The primitives that only call a jaxpr, with the parameter that holds it.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_vmap_call": "call"}
CALLS |= dict.fromkeys(("custom_jvp_call", "custom_vjp_call"), "call_jaxpr")


def scalarize(jaxpr: Any) -> Program:
    """Of a closed jaxpr whose inputs and outputs are plain arrays."""
    graph, inputs = Algebra(), []
    for aval in jaxpr.in_avals:
        check_size(aval.size)
        nodes = [graph.input(checked_dtype(aval.dtype)) for _ in range(aval.size)]
        inputs.append(np.array(nodes, object).reshape(aval.shape))
    with np.errstate(all="ignore"):
        return Program(graph, inputs, [as_nodes(graph, x) for x in _run(graph, jaxpr, *inputs)])


def _run(graph: Algebra, closed: Any, *operands: Value) -> list[Value]:
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values: dict[Any, Value] = dict(zip(jaxpr.invars, operands, strict=True))
    known = dict(zip(jaxpr.constvars, consts, strict=True))

    def value_of(var: Any) -> Value:
        if isinstance(var, Literal):
            return constant_of(var.val, var.aval)
        return values[var] if var in values else constant_of(known[var], var.aval)

    for eqn in _needed(jaxpr):
        results = _applied(graph, eqn, [value_of(var) for var in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [value_of(var) for var in jaxpr.outvars]


def _applied(graph: Algebra, eqn: Any, operands: list[Value]) -> list[Value]:
    name, params = operation_of(eqn)
    if name not in _RULES:
        raise UnsupportedError(f"the operation {name}")
    if name in reductions.RULES:
        params = params | {"out": eqn.outvars[0].aval}
    is_on_keys = name in arithmetic.ON_KEYS and is_key(eqn.invars[-1].aval)
    try:
        results = (arithmetic.ON_KEYS if is_on_keys else _RULES)[name](graph, *operands, **params)
    except UnsupportedError:
        raise
    except (TypeError, ValueError, LookupError) as error:  # such as a later JAX's new parameter
        raise UnsupportedError(f"this use of the operation {name}") from error
    results = results if type(results) is list else [results]
    # A result of another size would be written past the end of XLA's buffer.
    for var, result in zip(eqn.outvars, results, strict=True):
        if result.shape != var.aval.shape + (2,) * is_key(var.aval):
            raise UnsupportedError(f"this use of the operation {name}")
    return results


def operation_of(eqn: Any) -> tuple[str, dict[str, Any]]:
    """Its name and parameters. From JAX 0.11 some are written in others, and so are calls."""
    if eqn.primitive.name != "call_hi_primitive":
        return eqn.primitive.name, eqn.params
    expanded = jax.make_jaxpr(functools.partial(eqn.primitive.to_lojax, **eqn.params))
    return "jit", {"jaxpr": expanded(*(var.aval for var in eqn.invars))}


def _needed(jaxpr: Any) -> list[Any]:
    used, needed = {id(var) for var in jaxpr.outvars}, []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not used.isdisjoint(map(id, eqn.outvars)):
            used.update(map(id, eqn.invars))
            needed.append(eqn)
    return needed[::-1]


def constant_of(value: Any, aval: Any) -> np.ndarray:
    if is_key(aval):
        _check_generator(jax.random.key_impl(value))
        with jax.ensure_compile_time_eval():
            return np.asarray(jax.random.key_data(value))
    return np.asarray(value, checked_dtype(aval.dtype))


def _call(key: str) -> Rule:
    def rule(graph: Algebra, *operands: Value, **params: Any) -> list[Value]:
        before = graph.is_relaxed
        graph.is_relaxed |= params.get("name") == RELAXED
        results = _run(graph, params[key], *operands)
        graph.is_relaxed = before
        return results

    return rule


def _inner_kernel(graph: Algebra, *operands: Value, plan: Any, batch: Any) -> list[Value]:
    if batch.shape:
        raise UnsupportedError("another kernel under vmap")
    return _run(graph, plan.jaxpr, *operands)


def _nodes_of(graph: Algebra, value: Value) -> np.ndarray:
    return value.columns if isinstance(value, Table) else as_nodes(graph, value)


def _shaped_as(model: Value, nodes: np.ndarray) -> Value:
    return Table(model.length, nodes) if isinstance(model, Table) else nodes


def _region(
    graph: Algebra,
    enter: Node,
    firsts: list[Value],
    body: _Body,
    again: Callable[[list[Value]], Node] | None = None,
) -> list[Value]:
    """The variables after `body` has updated them: if `enter`, and then while `again`."""
    if enter.value is not None and not (enter.value and again):
        return body(firsts) if enter.value else firsts
    while True:
        with graph.within(enter, is_loop=again is not None) as region:
            insides = [_shaped_as(x, each(graph.carry, _nodes_of(graph, x))) for x in firsts]
            # A body that runs once can see what a variable holds. Memory it must own, to write it.
            seen = [
                y if again or isinstance(x, Table) else x
                for x, y in zip(firsts, insides, strict=True)
            ]
            nexts = body(seen)
            pairs = list(zip(firsts, nexts, strict=True))
            if all(isinstance(x, Table) or not isinstance(y, Table) for x, y in pairs):
                region.again = again(nexts) if again else None
                results = []
                for inside, value in zip(insides, nexts, strict=True):
                    value = as_table(graph, value) if isinstance(inside, Table) else value
                    nodes = each(graph.update, _nodes_of(graph, inside), _nodes_of(graph, value))
                    results.append(_shaped_as(inside, nodes))
                return results
        # The body has put a variable in memory, so it must start there.
        firsts = [as_table(graph, x) if isinstance(y, Table) else x for x, y in pairs]


def _while(graph: Algebra, *operands: Value, **params: Any) -> list[Value]:
    split = params["cond_nconsts"]
    end = split + params["body_nconsts"]

    def holds(values: list[Value]) -> Node:
        flags = as_nodes(graph, _run(graph, params["cond_jaxpr"], *operands[:split], *values)[0])
        if flags.shape:
            raise UnsupportedError("a while loop under vmap")
        return flags.item()

    def body(values: list[Value]) -> list[Value]:
        return _run(graph, params["body_jaxpr"], *operands[split:end], *values)

    return _region(graph, holds(list(operands[end:])), list(operands[end:]), body, holds)


def scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "ft_in" not in params:  # before JAX 0.11
        return params["num_consts"], params["num_carry"]
    constants, carries, _ = (len(list(part)) for part in params["ft_in"].unpack())
    return constants, carries


def _scan(graph: Algebra, *operands: Value, jaxpr: Any, length: int, **params: Any) -> list[Value]:
    split, count = scan_counts(params)
    carries, rows = list(operands[split : split + count]), operands[split + count :]
    avals = [jax.eval_shape(_words, aval) for aval in jaxpr.out_avals[count:]]
    if not length:
        return [*carries, *(np.zeros((0, *x.shape), x.dtype) for x in avals)]

    def once(carries: list[Value], index: indexing.Start) -> list[Value]:
        row = [indexing.read(graph, x, [index], [1])[0, ...] for x in rows]
        return _run(graph, jaxpr, *operands[:split], *carries, *row)

    if params["unroll"] == 0 or params["unroll"] >= length:
        ys = {}
        for i in range(length)[:: -1 if params["reverse"] else 1]:
            results = once(carries, i)
            carries, ys[i] = results[:count], [as_nodes(graph, y) for y in results[count:]]
        return [*carries, *map(np.stack, zip(*(ys[i] for i in range(length)), strict=True))]

    def body(values: list[Value]) -> list[Value]:
        step = Scalar(graph, as_nodes(graph, values[0]).item())
        index = length - 1 - step if params["reverse"] else step
        results = once(values[1 : 1 + count], index)
        for i in range(count, len(results)):
            row = as_nodes(graph, results[i])[None]
            results[i] = indexing.write(graph, values[1 + i], [index], row)
        return [boxed((step + 1).node), *results]

    def holds(values: list[Value]) -> Node:
        return (Scalar(graph, as_nodes(graph, values[0]).item()) < length).node

    tables = [empty_table(graph, (length, *x.shape), checked_dtype(x.dtype)) for x in avals]
    firsts = [np.zeros((), INDEX), *carries, *tables]
    return _region(graph, holds(firsts), firsts, body, holds)[1:]


def _cond(graph: Algebra, which: Value, *operands: Value, branches: Any, **params: Any) -> Any:
    if platforms := params.get("branches_platforms"):
        taken = next(i for i, names in enumerate(platforms) if names is None or "cpu" in names)
        return _run(graph, branches[taken], *operands)
    index = Scalar(graph, as_nodes(graph, which).item())
    if index.node.value is not None:
        return _run(graph, branches[int(index.node.value)], *operands)

    def branch(i: int, firsts: list[Value], seen: list[Value]) -> list[Value]:
        owned = {id(first): value for first, value in zip(firsts, seen, strict=True)}
        return _run(graph, branches[i], *(owned.get(id(x), x) for x in operands))

    # The shortest branch is never skipped, and each of the others overwrites its results.
    shortest, *others = sorted(range(len(branches)), key=lambda i: _size(branches[i]))
    results = _run(graph, branches[shortest], *operands)
    for i in others:
        body = functools.partial(branch, i, results)
        results = _region(graph, index.equals(i).node, results, body)
    return results


def _size(jaxpr: Any) -> int:
    inner = (x for eqn in jaxpr.eqns for x in jax.extend.core.jaxprs_in_params(eqn.params))
    return sum(eqn.primitive.name not in shapes.RULES for eqn in jaxpr.eqns) + sum(
        map(_size, inner)
    )


def _scatter(graph: Algebra, *operands: Value, update_jaxpr: Any, **params: Any) -> Value:
    if len(params["update_consts"]):
        raise UnsupportedError("a scatter whose update holds constants")

    def combine(old: Node, new: Node) -> Node:
        if update_jaxpr is None:
            return new
        return as_nodes(graph, _run(graph, update_jaxpr, boxed(old), boxed(new))[0]).item()

    return indexing.scatter(graph, *operands, combine=combine, **params)


def _words(x: jax.Array) -> jax.Array:
    return jax.random.key_data(x) if is_key(x) else x


def _check_generator(impl: Any) -> None:
    if getattr(impl, "name", str(impl)) != _THREEFRY.name:
        raise UnsupportedError(f"the random generator {getattr(impl, 'name', impl)}")


def _wrapped(graph: Algebra, words: Value, *, impl: Any) -> Value:
    _check_generator(impl)
    return words


def _random(method: str, ranks: Sequence[int], *names: str) -> Rule:
    """By the generator's own code, whose operands have so many axes for each key."""

    def rule(graph: Algebra, *operands: Value, **params: Any) -> list[Value]:
        _check_generator(params.get("impl", _THREEFRY))
        arrays = [as_nodes(graph, x) for x in operands]
        ends = [x.ndim - rank for x, rank in zip(arrays, ranks, strict=True)]
        batch = np.broadcast_shapes(*(x.shape[:n] for x, n in zip(arrays, ends, strict=True)))
        arrays = [
            np.broadcast_to(x, batch + x.shape[n:]) for x, n in zip(arrays, ends, strict=True)
        ]

        def function(*words: jax.Array) -> jax.Array:
            return getattr(_THREEFRY, method)(*words, *(params[name] for name in names))

        batched: Callable[..., jax.Array] = function
        for _ in batch:
            batched = jax.vmap(batched)
        likes = [
            jax.ShapeDtypeStruct(x.shape, x.flat[0].dtype if x.size else "uint32") for x in arrays
        ]
        return _run(graph, jax.make_jaxpr(batched)(*likes), *arrays)

    return rule


_SCATTERS = ("scatter", *(f"scatter-{op}" for op in ("add", "sub", "mul", "min", "max")))
_RULES: dict[str, Rule] = {
    **arithmetic.RULES,
    **reductions.RULES,
    **shapes.RULES,
    **{name: _call(parameter) for name, parameter in CALLS.items()},
    **dict.fromkeys(_SCATTERS, _scatter),
    "cond": _cond,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "platform_index": lambda graph, **_: np.zeros((), INDEX),
    "random_bits": _random("random_bits", [1], "bit_width", "shape"),
    "random_fold_in": _random("fold_in", [1, 0]),
    "random_seed": _random("seed", [0]),
    "random_split": _random("split", [1], "shape"),
    "random_wrap": _wrapped,
    "scan": _scan,
    "simd_kernel": _inner_kernel,
    "while": _while,
}
