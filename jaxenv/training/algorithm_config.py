"""An algorithm as plain data. Of the user's code it holds only the names."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import optax

from jaxenv._util.checks import check_name, check_names, shown
from jaxenv._util.config import annotations
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.distill import Distill
from jaxenv.algorithms.grpo import GRPO
from jaxenv.algorithms.ppo import PPO
from jaxenv.algorithms.sac import SAC
from jaxenv.training.env_config import ALGORITHM_CODE, is_plain, plain, source_of

BUILT_IN: dict[str, type[Algorithm]] = {"ppo": PPO, "grpo": GRPO, "sac": SAC, "distill": Distill}


def check_algorithm(algorithm: Any) -> None:
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            "algorithm must be jaxenv.PPO(), GRPO(), SAC(), Distill() or another Algorithm, not "
            f"{shown(algorithm)}."
        )


def name_of(algorithm: Algorithm) -> str:
    names = (name for name, kind in BUILT_IN.items() if type(algorithm) is kind)
    return next(names, type(algorithm).__name__)


def describe(algorithm: Algorithm) -> dict[str, Any]:
    """Its name and settings. One that is code becomes a table with the key "code"."""
    values = {name: getattr(algorithm, name) for name in annotations(type(algorithm))}
    return {"name": name_of(algorithm)} | {name: _stored(x) for name, x in values.items()}


def code_needed(algorithm: Algorithm, table: Mapping[str, Any]) -> list[str]:
    """In words, for `table` from `describe`."""
    own = [] if type(algorithm) in BUILT_IN.values() else [source_of(type(algorithm))]
    settings = [f"'s {name}, {x['code']}" for name, x in table.items() if is_code(x)]
    return [ALGORITHM_CODE + x for x in (*(f" {x}" for x in own), *settings)]


def is_code(value: Any) -> bool:
    return isinstance(value, Mapping) and set(value) == {"code"}


def from_config(
    config: Mapping[str, Any], given: Algorithm | None = None, *, to_act: bool = False
) -> Algorithm:
    """The config's settings, on top of any algorithm that is `given` for the sake of its code.

    With `to_act`, code that only training needs may be missing.
    """
    table = dict(config.get("algorithm", {}))
    name = table.pop("name", "ppo" if given is None else name_of(given))
    if given is None and not (isinstance(name, str) and name in BUILT_IN):
        own = [x for x in config.get("needs_code", ()) if str(x).startswith(f"{ALGORITHM_CODE} ")]
        if own:
            raise _code_missing(own[0])
        check_name("algorithm", name, BUILT_IN)
    if given is not None:
        check_algorithm(given)
        if name_of(given) != name:
            raise ValueError(f"The run's algorithm is {name}, not {name_of(given)}. Give that one.")
    kind = BUILT_IN[name] if given is None else type(given)
    check_names(f"{kind.__name__} setting", table, annotations(kind))
    for key, stored in list(table.items()):
        if is_code(stored):
            del table[key]
            if getattr(given, key, None) is not None:
                _check_same_code(key, stored, getattr(given, key))
            elif not to_act or key in kind.network_settings:
                raise _code_missing(f"{ALGORITHM_CODE}'s {key}, {stored['code']}")
        elif stored is None and given is not None:
            del table[key]
    return kind(**table) if given is None else given.replace(**table)


def of_run(config: Mapping[str, Any], given: Algorithm | None, *, to_act: bool) -> Algorithm:
    """As `from_config`, but a setting that is given must be the run's, lest it be dropped."""
    algorithm = from_config(config, given, to_act=to_act)
    for field in dataclasses.fields(given) if given else ():
        name, value = field.name, getattr(given, field.name)
        stored = config["algorithm"].get(name)
        if value is field.default or name in algorithm.run_settings or is_code(stored):
            continue
        if _stored(value) not in (stored, _stored(field.default)):
            raise ValueError(
                f"The run's {name} is {shown(stored)}, but the given algorithm's is "
                f"{shown(value)}. Leave it out, or begin a new run with start_from."
            )
    return algorithm


def _code_missing(what: str) -> ValueError:
    return ValueError(
        f"This run needs code that a file cannot hold: {what}. Give its algorithm as --algorithm "
        "FILE.py:NAME, or as algorithm= to jaxenv.load_run or jaxenv.resume."
    )


def setting_in_words(value: Any) -> str:
    """Of a setting or of its stored form, whatever the files are called."""
    stored = value if is_code(value) else _stored(value)
    return str(stored["code"] if is_code(stored) else stored).rpartition(".py:")[2]


def _check_same_code(name: str, stored: Mapping[str, Any], found: Any) -> None:
    if (old := setting_in_words(stored)) != (new := setting_in_words(found)):
        raise ValueError(
            f"The run's {name} is {shown(old)}, but the given one is {shown(new)}. Give that one, "
            "or if the two compute the same, correct the run's config.json."
        )


def _stored(value: Any) -> Any:
    if is_plain(value):
        return plain(value)
    if isinstance(value, optax.GradientTransformation):
        return {"code": "an optax transformation"}
    if isinstance(value, nn.Module):
        return {"code": source_of(type(value)).rpartition(":")[0] + ":" + _signature(value)}
    value = inspect.unwrap(value)
    return {"code": source_of(value) if callable(value) else "a Python object"}


def _signature(value: Any) -> str:
    """A module's class and fields. Of Flax's own fields, which releases add to, only those set."""
    if isinstance(value, nn.Module):
        is_flax = type(value).__module__.startswith("flax.")
        fields = [
            f"{x.name}={_signature(getattr(value, x.name))}"
            for x in dataclasses.fields(value)
            if x.name not in ("parent", "name")
            and not (is_flax and getattr(value, x.name) is x.default)
        ]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, functools.partial):
        return f"partial({_signature((value.func, *value.args, value.keywords))[1:-1]})"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={_signature(x)}" for name, x in value.items())
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_signature, value))}]"
    return (
        repr(plain(value)) if is_plain(value) else getattr(value, "__name__", type(value).__name__)
    )
