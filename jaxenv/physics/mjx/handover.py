"""Our contacts in MJX's form, for capstan friction, which only MJX's solver has."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.linear import solve_definite
from jaxenv.physics.mjx.compat import constraint, contact_force_dim, mjx
from jaxenv.physics.mjx.constraints import pair_params
from jaxenv.physics.mjx.equalities import with_drift
from jaxenv.physics.mjx.geometry import APART, frame_of
from jaxenv.physics.mjx.loops import Rows, concatenated
from jaxenv.physics.mjx.pairs import Group


def _flags(rows: Rows) -> jax.Array:
    size = len(jax.tree.leaves(rows.items)[0])
    return rows.used if rows.used.ndim else np.arange(size) < rows.used


def _used_part(rows: Rows) -> Any:
    """The items, with zeros in the rows that are not in use."""
    return jax.tree.map(lambda x: jnp.where(_flags(rows), x.T, 0).T, rows.items)


def with_contacts(
    nominal: mujoco.MjModel,
    model: mjx.Model,
    data: mjx.Data,
    groups: Sequence[Group],
    found: Sequence[Rows],
) -> mjx.Data:
    parts, dims = [], []
    for group, rows in zip(groups, found, strict=True):
        contacts, is_used = _used_part(rows), _flags(rows)
        params = jax.tree.map(lambda x, at=contacts.pair: x[at], pair_params(nominal, model, group))
        normals = jnp.where(is_used[:, None], contacts.normal, np.eye(3)[2])
        parts.append(
            {
                name: getattr(params, name)
                for name in ("friction", "solref", "solreffriction", "solimp")
            }
            | {"dist": jnp.where(is_used, contacts.dist, APART), "includemargin": params.margin}
            | {"pos": contacts.pos, "frame": jax.vmap(frame_of)(normals, contacts.tangent)}
            | {"geom": jnp.asarray(group.geoms)[contacts.pair]}
        )
        dims += [group.condim] * len(is_used)
    fields = concatenated(parts)
    fields |= {"geom1": fields["geom"][:, 0], "geom2": fields["geom"][:, 1], "dim": np.array(dims)}
    contact = data._impl.contact.replace(**fields)
    return data.tree_replace({"_impl.contact": contact, "_impl.ncon": len(dims)})


def solved(
    nominal: mujoco.MjModel, model: mjx.Model, data: mjx.Data, groups: Sequence[Group]
) -> tuple[mjx.Data, list[jax.Array]]:
    """By MJX's solver, on data `with_contacts` if there are any. With each group's forces."""
    flags, blank = model.opt.disableflags & ~mjx.DisableBit.CONTACT, data._impl
    model, dims = model.tree_replace({"opt.disableflags": flags}), blank.contact.dim
    kinds = constraint.make_efc_type(model, dims)
    changes = {"efc_type": kinds, "nefc": len(kinds), "efc_force": jnp.zeros(len(kinds))}
    changes["contact"] = blank.contact.replace(
        efc_address=constraint.make_efc_address(model, dims, kinds)
    )
    data = mjx.make_constraint(model, data.replace(_impl=blank.replace(**changes)))
    data = mjx.factor_m(model, with_drift(nominal, data))
    data = mjx.solve(
        model, data.replace(qacc_smooth=solve_definite(data._impl.M, data.qfrc_smooth))
    )
    return data, [contact_force_dim(model, data, x.condim)[0][:, : x.condim] for x in groups]
