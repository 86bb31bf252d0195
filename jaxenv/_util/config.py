"""Frozen configurations whose float fields are pytree leaves and whose other fields are static."""

import copy
import dataclasses
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar, dataclass_transform

import jax
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.checks import check_name, check_names, shown

Result = TypeVar("Result")


def _per_class(function: Callable[[Any], Result]) -> Callable[[Any], Result]:
    return functools.cache(function)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Config:
    """Makes each subclass a frozen, keyword-only dataclass and a pytree.

    A field is a leaf if its annotation mentions `float`, an array or another `Config`, unless
    `pin` has made it static. Values are checked against their annotations.
    """

    _pinned: frozenset[str] = frozenset()
    _attachment: Any = None  # static data that is derived from the static fields

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherited = getattr(cls, "__dataclass_fields__", {})
        # A dataclass would silently ignore `episode_length = 5` for its lack of an annotation.
        overridden = {name: inherited[name].type for name in vars(cls) if name in inherited}
        cls.__annotations__ = overridden | inspect.get_annotations(cls)
        for name in cls.__annotations__:
            default = vars(cls).get(name)
            if isinstance(default, dict):
                setattr(cls, name, FrozenDict(default))
            elif isinstance(default, list | np.ndarray | jax.Array):
                setattr(
                    cls,
                    name,
                    dataclasses.field(default_factory=functools.partial(copy.copy, default)),
                )
        dataclasses.dataclass(cls, frozen=True, kw_only=True)
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))

    def __new__(cls, *_: Any, **values: Any) -> Self:
        check_names("option", values, annotations(cls))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in annotations(type(self)).items():
            if not _is_numeric(annotation):
                refuse_traced(name, vars(self)[name])
            vars(self)[name] = _coerce(name, annotation, vars(self)[name])

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        for name in self._pinned & set(changes):
            refuse_traced(name, changes[name])
        changed = dataclasses.replace(typing.cast(Any, self), **changes)
        if set(changes) <= set(_leaf_fields(self)):
            vars(changed).update(_pinned=self._pinned, _attachment=self._attachment)
        return changed


C = TypeVar("C", bound=Config)


def pin(config: C, fields: set[str], attachment: Any) -> C:
    """A copy in which `fields` are static, and which carries `attachment`."""
    pinned = frozenset(name for name in fields if _is_numeric(annotations(type(config))[name]))
    return _assemble(type(config), vars(config) | {"_pinned": pinned, "_attachment": attachment})


def watched(config: C, reads: set[str]) -> C:
    """A stand-in for `config` that notes in `reads` each field that is read, refusing tracers."""
    return _assemble(_watching_class(type(config)), vars(config) | {"_reads": reads})


@_per_class
def _watching_class(cls: Any) -> Any:
    def note_read(self: Any, name: str) -> Any:
        value = object.__getattribute__(self, name)
        if name in annotations(cls):
            refuse_traced(name, value)
            if isinstance(value, np.ndarray | jax.Array):
                raise TypeError(f"{name} builds the scene, so it must be a tuple, not an array.")
            object.__getattribute__(self, "_reads").add(name)
        return value

    return type(cls.__name__, (cls,), {"__getattribute__": note_read, "__module__": cls.__module__})


def refuse_traced(name: str, value: Any) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        raise TypeError(
            f"{name} is static, since it is not a float or it builds the scene, so it cannot "
            "take a traced value. Set it outside jit and vmap."
        )


@_per_class
def annotations(cls: Any) -> dict[str, Any]:
    """The fields' types by name, with those written as strings evaluated."""

    def resolve(field: dataclasses.Field[Any]) -> Any:
        if not isinstance(field.type, str):
            return field.type
        for owner in cls.__mro__:
            holder = types.SimpleNamespace(__annotations__={field.name: field.type})
            module = vars(inspect.getmodule(owner) or typing)
            try:
                return typing.get_type_hints(holder, module, dict(vars(owner)))[field.name]
            except NameError:
                continue
        return Any

    return {field.name: resolve(field) for field in dataclasses.fields(cls)}


def _is_numeric(annotation: Any) -> bool:
    if annotation in (float, jax.Array, np.ndarray):
        return True
    if isinstance(annotation, type) and issubclass(annotation, Config):
        return True
    if typing.get_origin(annotation) is Callable:
        return False
    return any(_is_numeric(argument) for argument in typing.get_args(annotation))


def _leaf_fields(config: Config) -> list[str]:
    return [name for name in _numeric_fields(type(config)) if name not in config._pinned]


@_per_class
def _numeric_fields(cls: Any) -> list[str]:
    return [name for name, annotation in annotations(cls).items() if _is_numeric(annotation)]


def _flatten(config: Config) -> tuple[list[tuple[Any, Any]], Any]:
    values, leaves = vars(config), tuple(_leaf_fields(config))
    static = tuple((name, values[name]) for name in annotations(type(config)) if name not in leaves)
    children = [(jax.tree_util.GetAttrKey(name), values[name]) for name in leaves]
    return children, (leaves, static, config._pinned, config._attachment)


def _unflatten(cls: type[C], meta: Any, children: Any) -> C:
    leaves, static, pinned, attachment = meta
    values = dict(static) | dict(zip(leaves, children, strict=True))
    return _assemble(cls, values | {"_pinned": pinned, "_attachment": attachment})


def _assemble(cls: type[C], attributes: dict[str, Any]) -> C:
    """Skips the checks, as JAX puts placeholders of all kinds into leaves."""
    config = object.__new__(cls)
    vars(config).update(attributes)
    return config


def _coerce(name: str, annotation: Any, value: Any) -> Any:
    """`value` in the one form that `annotation` allows, so that equal settings compare equal."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        options = [option for option in arguments if option is not types.NoneType]
        if value is None and len(options) < len(arguments):
            return None
        return _coerce(name, options[0], value) if len(options) == 1 else _without_lists(value)
    if origin is Literal and all(isinstance(option, str) for option in arguments):
        check_name(name, value, arguments)
    elif origin in (tuple, list, Sequence) and arguments:
        return _coerce_sequence(name, arguments if origin is tuple else (*arguments, ...), value)
    elif origin in (dict, Mapping) and arguments:
        _require(isinstance(value, Mapping), name, "a mapping", value)
        return FrozenDict({k: _coerce(f"{name}[{k!r}]", arguments[1], value[k]) for k in value})
    elif annotation is float:
        return coerce_float(name, value)
    elif annotation is int:
        is_whole = _is_number(value) and float(value).is_integer()
        _require(is_whole, name, "a whole number", value)
        return int(value)
    elif annotation in (bool, str):
        _require(isinstance(value, annotation), name, f"a {annotation.__name__}", value)
    return _without_lists(value)


def _without_lists(value: Any) -> Any:
    """Files give lists for tuples, and a static field must be hashable."""
    return tuple(map(_without_lists, value)) if isinstance(value, list) else value


def _coerce_sequence(name: str, entries: tuple[Any, ...], value: Any) -> tuple[Any, ...]:
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
    _require(is_sequence, name, "a sequence", value)
    if entries[-1] is Ellipsis:
        entries = entries[:1] * len(value)
    _require(len(value) == len(entries), name, f"{len(entries)} values", value)
    return tuple(_coerce(f"{name}[{i}]", entry, value[i]) for i, entry in enumerate(entries))


def coerce_float(name: str, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        _require(value.shape == (), name, "one number", value)
        return typing.cast(jax.Array, value).astype(float)
    _require(_is_number(value) and not math.isnan(value), name, "a number", value)
    # Unlike a Python float, NumPy's is strongly typed, and it loses no digits in 64-bit mode.
    return np.float64(value)


def _is_number(value: Any) -> bool:
    if isinstance(value, jax.Array | np.ndarray) and value.shape == ():
        value = value.item()
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _require(holds: bool, name: str, expected: str, value: Any) -> None:
    if not holds:
        raise TypeError(f"{name} must be {expected}, not {shown(value)}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, if it is a whole number no less than `least`."""
    refuse_traced(name, value)
    count: int = _coerce(name, int, value)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}.")
    return count


def check_range(name: str, bounds: tuple[Any, Any], least: float = 0) -> None:
    """Refuses a (low, high) that is reversed or begins below `least`, unless it is traced."""
    if any(isinstance(bound, jax.core.Tracer) for bound in bounds):
        return
    if not (least <= bounds[0] <= bounds[1] and np.isfinite(bounds).all()):
        limit = f", from {least:g} up" if math.isfinite(least) else ""
        raise ValueError(
            f"{name} must be a finite range (low, high){limit}, not ({bounds[0]:g}, {bounds[1]:g})."
        )


def check_ranges(config: Config, *fields: str, least: float = 0) -> None:
    for field in fields:
        check_range(field, getattr(config, field), least)


def check_within(
    config: Config, low: float, high: float, *fields: str, ends_included: bool = False
) -> None:
    """Refuses the fields' numbers unless they are traced, or between `low` and `high`."""
    for field in fields:
        for value in jax.tree.leaves(getattr(config, field)):
            if isinstance(value, jax.core.Tracer) or (ends_included and value in (low, high)):
                continue
            if not low < value < high:
                bounds = f"between {low:g} and {high:g}" if high < math.inf else f"above {low:g}"
                expected = bounds if math.isfinite(low) else "finite"
                raise ValueError(f"{field} must be {expected}, not {value:g}.")
