"""The facts of a model that a policy or a state depends on, and how two sets of them differ.

They are values, compared to a tolerance, since a digest would change with MuJoCo's version.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from jaxenv._util.checks import listed, shown
from jaxenv.core.env import Env
from jaxenv.physics.names import names_in_order

Facts = dict[str, Any]

_TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
# By the kind of part: its prefix in `MjModel`, and its facts' fields there.
_FIELDS = {
    "joint": ("jnt", "type axis pos limited range stiffness actfrclimited actfrcrange"),
    "actuator": (
        "actuator",
        "trntype dyntype gaintype biastype dynprm gainprm biasprm forcelimited forcerange",
    ),
    "tendon": ("tendon", "limited range stiffness damping lengthspring"),
    "body": ("body", "mass pos quat ipos"),
    "geom": ("geom", "type size pos friction"),
}
_WORDS = {"gainprm": "gain", "biasprm": "bias", "dynprm": "dynamics", "ipos": "centre of mass"}


def model_facts(env: Env) -> Facts:
    """Of all that moves. Floors, terrain, looks and sensors are free to change."""
    model = env.task.model
    facts: Facts = {"control period": env.dt, "timestep": model.opt.timestep}
    facts["gravity"] = model.opt.gravity.tolist()
    moves = model.body_weldid > 0
    collides = (model.geom_contype | model.geom_conaffinity) > 0
    collides[model.pair_geom1] = collides[model.pair_geom2] = True
    kept = {"body": moves, "geom": moves[model.geom_bodyid] & collides}
    for kind, (prefix, fields) in _FIELDS.items():
        columns = {_WORDS.get(x, x): getattr(model, f"{prefix}_{x}") for x in fields.split()}
        columns |= _more_columns(model, kind)
        names = names_in_order(model, kind)
        ids = np.flatnonzero(kept.get(kind, np.ones(len(names), bool)))
        facts[kind] = {
            names[i] or f"{kind} {place}": {k: _trimmed(x[i]) for k, x in columns.items()}
            for place, i in enumerate(ids)
        }
    return facts


def _more_columns(model: mujoco.MjModel, kind: str) -> dict[str, Any]:
    if kind == "joint":
        fields = ("damping", "armature", "frictionloss")
        zeros = {"ref": model.qpos0, "springref": model.qpos_spring}
        return {x: getattr(model, f"dof_{x}")[model.jnt_dofadr] for x in fields} | {
            name: x[model.jnt_qposadr] for name, x in zeros.items()
        }
    if kind == "actuator":
        ranges = model.actuator_ctrlrange * model.actuator_ctrllimited[:, None]
        is_on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value
        return {
            "joint": np.where(is_on_joint, model.actuator_trnid[:, 0], -1),
            "gear": model.actuator_gear[model.actuator_outadr],
            "ctrlrange": ranges[model.actuator_ctrladr],
        }
    return {"inertia": np.sort(model.body_inertia)} if kind == "body" else {}


def _trimmed(value: np.ndarray) -> Any:
    """Without the zeros at its end, which a later MuJoCo may have more of."""
    return (np.trim_zeros(value, "b") if value.ndim else value).tolist()


def model_differences(stored: Facts, found: Facts) -> Iterator[str]:
    for name, value in stored.items():
        if name not in _FIELDS:
            yield from difference(f"the {name}", value, found.get(name, value))
        elif list(value) != list(found[name]):
            yield names_difference(f"{name}s".replace("bodys", "bodies"), value, found[name])
        else:
            for part, values in value.items():
                for fact, old in values.items():
                    new = found[name][part].get(fact, old)
                    yield from difference(f"the {fact} of the {name} {part!r}", old, new)


def names_difference(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    gone, added = (
        [x for x in first if x not in second] for first, second in [(old, new), (new, old)]
    )
    changes = [f"lack {listed(gone, 2)}"] * bool(gone) + [f"have {listed(added, 2)}"] * bool(added)
    return f"the {kind} now {' and '.join(changes) or 'come in another order'}"


def difference(what: str, old: Any, new: Any) -> Iterator[str]:
    """Nothing if the two are the same. Lists of numbers are taken to go on with zeros."""
    first, second = np.asarray(old), np.asarray(new)
    if first.dtype.kind not in "biuf" or second.dtype.kind not in "biuf":
        is_same = old == new
    else:
        if first.ndim == second.ndim == 1:
            size = max(first.size, second.size)
            first, second = (np.pad(x, (0, size - x.size)) for x in (first, second))
        is_same = first.shape == second.shape and np.allclose(
            first, second, equal_nan=True, **_TOLERANCE
        )
    if not is_same:
        yield (
            f"{what} was {shown(old)} and is {shown(new)}" if first.size < 7 else f"{what} differs"
        )


def in_words(differences: list[str]) -> str:
    more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
    return "; ".join(differences[:3]) + more
