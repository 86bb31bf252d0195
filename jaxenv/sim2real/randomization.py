"""An episode's model values, drawn from the nominal model for parts that are selected by name."""

import fnmatch
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv._util.checks import check_name, check_names
from jaxenv._util.config import check_range
from jaxenv.core.draws import subkeys, uniforms
from jaxenv.physics.names import names_in_order

Randomization = Mapping[str, Mapping[str, tuple[float, float]]]
"""Ranges by quantity and then by selector."""


class _Quantity(NamedTuple):
    part: str
    draws_per_part: int = 1


_QUANTITIES = {
    "mass": _Quantity("body"),
    "centre_of_mass": _Quantity("body", 3),
    "friction": _Quantity("geom"),
    "gains": _Quantity("actuator", 2),
    "damping": _Quantity("joint"),
    "armature": _Quantity("joint"),
}
# By type of gain and of bias, which parameters are stiffnesses (1) and which dampings (2). Of a
# muscle's force and scale only one counts.
_ROLES = {
    "gain": {
        **dict.fromkeys(("FIXED", "PID", "SO3"), (1,)),
        **{"AFFINE": (1, 1, 2), "MUSCLE": (0, 0, 1, 1), "DCMOTOR": (0, 0, 0, 0, 1, 1, 2)},
    },
    "bias": {"AFFINE": (1, 1, 2), "SO3": (1, 1, 2), "MUSCLE": (0, 0, 1, 1)},
}


def randomize(model: mujoco.MjModel, key: jax.Array, ranges: Randomization) -> dict[str, jax.Array]:
    """What a task's `randomize` returns, for ranges such as `{"mass": {"*_calf": (0.8, 1.2)}}`.

    A selector is a part's name, or a pattern with `*`, `?` and `[]`. Each selected part gets a
    uniform draw of its own, and where selectors overlap, their draws compound.

    Args:
        model: the nominal model, `self.model` in a hook.
        key: the source of the draws.
        ranges: for any of these quantities, ranges by selector.
            "mass": a factor on bodies' mass and inertia.
            "centre_of_mass": a shift of bodies' along each axis, in m.
            "friction": a factor on geoms' sliding friction; one draw for all of a selector's.
            "gains": factors on actuators' stiffness, gain or strength, and on their damping.
            "damping", "armature": a factor on joints'.
    """
    check_randomization(ranges)
    keys = dict(zip(_QUANTITIES, subkeys(key, len(_QUANTITIES)), strict=True))
    values: dict[str, jax.Array] = {}
    for quantity, selectors in ranges.items():
        if selectors:
            values |= _fields(model, quantity, selectors, keys[quantity])
    return values


def check_randomization(ranges: Randomization) -> None:
    check_names("quantity to randomise", ranges, _QUANTITIES)
    for quantity, selectors in ranges.items():
        for pattern, bounds in selectors.items():
            least = {"centre_of_mass": -np.inf, "mass": 0.01}.get(quantity, 0)
            check_range(f"The {quantity} of {pattern!r}", bounds, least)


def _fields(
    model: mujoco.MjModel,
    quantity: str,
    selectors: Mapping[str, tuple[float, float]],
    key: jax.Array,
) -> dict[str, jax.Array]:
    part, width = _QUANTITIES[quantity]
    patterns = sorted(selectors)
    masks = [_selected(model, part, pattern) for pattern in patterns]
    for pattern, mask in zip(patterns, masks, strict=True):
        if not (mask & _is_affected(model, quantity)).any():
            raise ValueError(
                f"The {part}s that {pattern!r} selects have no {quantity} to vary. Give the task "
                "a randomization without it."
            )
    shape = () if quantity == "friction" else (len(masks[0]), width)
    draws = uniforms(key, *((*selectors[pattern], shape) for pattern in patterns))

    def combined(masks: list[np.ndarray]) -> jax.Array:
        neutral, join = (0, jnp.sum) if quantity == "centre_of_mass" else (1, jnp.prod)
        layers = [jnp.where(m[:, None], x, neutral) for m, x in zip(masks, draws, strict=True)]
        return join(jnp.stack(layers), axis=0)

    drawn = combined(masks)
    if quantity == "centre_of_mass":
        return {"body_ipos": model.body_ipos + drawn}
    if quantity == "mass":
        return {
            "body_mass": model.body_mass * drawn[:, 0],
            "body_inertia": model.body_inertia * drawn,
        }
    if quantity == "gains":
        factors = jnp.column_stack([jnp.ones(len(drawn)), drawn])
        return {
            field: getattr(model, field)[:, : roles.shape[1]]
            * jnp.take_along_axis(factors, roles, 1)
            for field, roles in _gain_roles(model).items()
        }
    if quantity == "friction":
        for pattern, mask in zip(patterns, masks, strict=True):
            _check_friction_reaches(model, pattern, mask)
        fields = {"geom_friction": model.geom_friction * jnp.where(np.arange(3) < 1, drawn, 1)}
        if (model.pair_dim > 1).any():  # an explicit pair ignores its geoms' friction
            drawn = combined([mask[model.pair_geom1] | mask[model.pair_geom2] for mask in masks])
            fields["pair_friction"] = model.pair_friction * jnp.where(np.arange(5) < 2, drawn, 1)
        return fields
    field = f"dof_{quantity}"
    return {field: getattr(model, field) * drawn[model.dof_jntid, 0]}


def _selected(model: mujoco.MjModel, part: str, pattern: str) -> np.ndarray:
    """Which of the model's parts match. "*" takes in those without a name, but not the world."""
    names = names_in_order(model, part)
    mask = np.array([name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names], bool)
    if part == "body":
        mask[0], names = False, names[1:]
    if not mask.any():
        try:
            check_name(part, pattern, set(names) - {""})
        except ValueError as error:
            raise ValueError(f"The selector {pattern!r} matches no {part}. {error}") from None
    return mask


def _is_affected(model: mujoco.MjModel, quantity: str) -> np.ndarray:
    """For each part, whether a draw would change the physics."""
    if quantity == "friction":
        paired = np.r_[model.pair_geom1[model.pair_dim > 1], model.pair_geom2[model.pair_dim > 1]]
        return _grips(model).any(axis=1) | np.isin(np.arange(model.ngeom), paired)
    if quantity in ("damping", "armature"):
        return getattr(model, f"dof_{quantity}")[model.jnt_dofadr] > 0
    if quantity == "gains":
        scaled = (getattr(model, k)[:, : x.shape[1]] * x for k, x in _gain_roles(model).items())
        return np.count_nonzero(np.hstack(list(scaled)), axis=1) > 0
    return model.body_mass > 0


def _gain_roles(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """For the first columns of the actuators' parameters: 1 for a stiffness, 2 for a damping."""
    roles = {}
    for kind, least in (("gain", 1), ("bias", 3)):
        values, types = (getattr(model, f"actuator_{kind}{x}") for x in ("prm", "type"))
        enum, table = getattr(mujoco, f"mjt{kind.title()}"), np.zeros(values.shape, int)
        for row, code, plugin in zip(table, types, model.actuator_plugin, strict=True):
            columns = _ROLES[kind].get(enum(code).name.split("_")[1], ()) if plugin < 0 else ()
            row[: len(columns)] = columns
        used = np.flatnonzero((table * values).any(axis=0))
        roles[f"actuator_{kind}prm"] = table[:, : max(least, *used + 1, 0)]
    # A velocity servo's one gain is in both, and must be scaled alike.
    _, spring, damper = model.actuator_biasprm[:, :3].T
    is_servo = (spring == 0) & (damper == -model.actuator_gainprm[:, 0]) & (damper != 0)
    for table in roles.values():
        table[is_servo, 0] *= 2
    return roles


def _grips(model: mujoco.MjModel) -> np.ndarray:
    """(ngeom, ngeom) which geoms can meet with friction. The one with priority decides that."""
    collide = (model.geom_contype[:, None] & model.geom_conaffinity) > 0
    bodies = model.body_weldid[model.geom_bodyid]
    decides = (model.geom_priority[:, None] >= model.geom_priority) & (
        model.geom_condim[:, None] > 1
    )
    return (collide | collide.T) & (bodies[:, None] != bodies) & (decides | decides.T)


def _check_friction_reaches(model: mujoco.MjModel, pattern: str, mask: np.ndarray) -> None:
    """A contact takes the friction of the geom with priority, or else the larger of the two."""
    may_lose = model.geom_priority[:, None] <= model.geom_priority
    for own, other in np.argwhere(_grips(model) & may_lose & mask[:, None] & ~mask)[:1]:
        first, second = (repr(model.geom(geom).name or int(geom)) for geom in (own, other))
        raise ValueError(
            f"The friction of {pattern!r} would not reach the contact of the geoms {first} and "
            f"{second}. Select both with one pattern, or give {first} a higher priority."
        )
