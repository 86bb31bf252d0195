"""The constraints of a state as the solver takes them: blocks of rows, each under one law."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.collision import Contact
from jaxenv.physics.mjx.compat import mix_solimp, mix_solref, mjx, spring_and_impedance
from jaxenv.physics.mjx.cones import Clipped, Ellipse, Law, Pyramid
from jaxenv.physics.mjx.geometry import TINY, dot, frame_of
from jaxenv.physics.mjx.loops import WIDE, Loops, Rows, concatenated, row
from jaxenv.physics.mjx.pairs import Group, margins
from jaxenv.physics.mjx.tree import subtrees

_LEAST_FRICTION = 1e-5  # MuJoCo's mjMINMU


class Constraint(NamedTuple):
    jacobian: jax.Array  # (k, dofs)
    reference: jax.Array  # (k,) the acceleration that it aims at
    law: Law


class Block(NamedTuple):
    rows: Rows  # of `Constraint`
    dofs: np.ndarray
    loops: Loops


class PairParams(NamedTuple):
    """For each pair of a group."""

    bodies: Any  # (2,)
    margin: Any
    friction: Any  # (5,)
    solref: Any
    solreffriction: Any
    solimp: Any
    invweight: Any


def joint_block(data: mjx.Data) -> Block:
    """MJX's own rows: equalities, dry friction and limits."""
    rows = data._impl
    # Equalities pull and push, dry friction has its limit, and the rest can only push.
    kinds = np.repeat(range(3), [rows.ne, rows.nf, rows.nefc - rows.ne - rows.nf])
    most = jnp.where(kinds == 1, rows.efc_frictionloss if rows.nf else 0, jnp.inf)
    law = Clipped(rows.efc_D, jnp.where(kinds == 2, 0, -most), most)
    items = Constraint(rows.efc_J[:, None], rows.efc_aref[:, None], law)
    return Block(Rows(items, None), np.arange(len(data.qvel)), WIDE)


def pair_params(nominal: mujoco.MjModel, model: mjx.Model, group: Group) -> PairParams:
    geoms, explicit = group.geoms, group.explicit
    priority = nominal.geom_priority[geoms]
    leader = geoms[np.arange(len(geoms)), priority.argmax(axis=1)]

    def chosen(field: str, mix: Any, columns: Any = slice(None)) -> jax.Array:
        values = getattr(model, f"geom_{field}")
        mixed = mix(values[geoms[:, 0]], values[geoms[:, 1]])
        if (is_led := priority[:, :1] != priority[:, 1:]).any():
            mixed = jnp.where(is_led, values[leader], mixed)
        if (explicit < 0).all():
            return mixed[:, columns]
        return jnp.where(
            explicit[:, None] < 0, mixed[:, columns], getattr(model, f"pair_{field}")[explicit]
        )

    rule = mujoco.mjtFricMix(model.opt.fricmix).name.split("_")[1]
    mix = {"MAX": jnp.maximum, "MIN": jnp.minimum, "GEOMETRIC": lambda x, y: jnp.sqrt(x * y)}[rule]
    solref = chosen("solref", lambda x, y: mix_solref(x, y, model.opt.solmix))
    own = np.vstack([nominal.pair_solreffriction, [0, 0]])[explicit]
    bodies = nominal.geom_bodyid[geoms]
    return PairParams(
        jnp.asarray(bodies),
        jnp.asarray(margins(nominal, geoms, explicit)),
        jnp.maximum(chosen("friction", mix, np.array([0, 0, 1, 2, 2])), _LEAST_FRICTION),
        solref,
        jnp.where(own.any(axis=1, keepdims=True), own, solref),
        chosen("solimp", lambda x, y: mix_solimp(x, y, model.opt.solmix)),
        model.body_invweight0[bodies, 0].sum(axis=1),
    )


def contact_block(
    nominal: mujoco.MjModel,
    model: mjx.Model,
    data: mjx.Data,
    group: Group,
    contacts: Rows,
    loops: Loops,
) -> Block:
    dofs, condim, params = group.dofs, group.condim, pair_params(nominal, model, group)
    owners = nominal.dof_bodyid[dofs]
    # Bodies are numbered depth first, so those that a dof moves are a range.
    ends = owners + subtrees(nominal)[owners].sum(axis=1).astype(int)
    signs = _signs(nominal.geom_bodyid[group.geoms], owners, ends)
    has_gap = margins(nominal, group.geoms, group.explicit, "gap").any()
    is_fixed = (signs == signs[0]).all(axis=0)
    origins, cdof, qvel = (
        data.subtree_com[nominal.body_rootid[owners]],
        data.cdof[dofs],
        data.qvel[dofs],
    )

    def constraint(contact: Contact) -> tuple[tuple[()], Constraint]:
        pair = row(params, contact.pair)
        frame = frame_of(contact.normal, contact.tangent)[:, None]
        shifts = dot(cdof[:, 3:], frame) + dot(cdof[:, :3], jnp.cross(contact.pos - origins, frame))
        jacobian = jnp.vstack([shifts, dot(cdof[:, :3], frame)])[:condim]
        jacobian *= jnp.where(is_fixed, signs[0], _signs(pair.bodies, owners, ends))

        depth = contact.dist - pair.margin
        spring, damper, impedance = spring_and_impedance(model, pair.solref, pair.solimp, depth)
        softness = pair.invweight * (1 - impedance) / impedance
        friction, mu = pair.friction[: condim - 1], pair.friction[0] / jnp.sqrt(model.opt.impratio)
        dampers = jnp.full(condim, damper)
        law: Law
        if condim == 1:
            law = Clipped(
                1 / jnp.maximum(softness, TINY), jnp.zeros(()), jnp.full((), jnp.inf, float)
            )
        elif model.opt.cone == mjx.ConeType.PYRAMIDAL:
            softness = 2 * mu**2 * jnp.maximum(softness * (1 + friction[0] ** 2), TINY)
            law = Pyramid(1 / softness, friction)
        else:
            law = Ellipse(1 / jnp.maximum(softness, TINY), friction, mu)
            dampers = dampers.at[1:].set(
                spring_and_impedance(model, pair.solreffriction, pair.solimp, depth)[1]
            )
        if has_gap:
            law = law._replace(stiffness=jnp.where(depth < 0, law.stiffness, 0))
        reference = -dampers * (jacobian @ qvel) - np.eye(condim)[0] * (spring * impedance * depth)
        return (), Constraint(jacobian, reference, law)

    return Block(Rows(loops.fold(constraint, (), contacts)[1], contacts.used), dofs, loops)


def merged(blocks: Sequence[Block], nv: int) -> list[Block]:
    """Wide blocks as one of single rows, but for ellipses. XLA is slow along axes of 3."""
    parts = []
    for block in blocks:
        jacobian, reference, law = block.rows.items
        if isinstance(law, Ellipse):
            continue
        if isinstance(law, Pyramid):  # a row for each edge
            friction = np.array([1, -1])[:, None] * law.friction[:, None]
            jacobian = jacobian[:, None, :1] + friction[..., None] * jacobian[:, None, 1:]
            reference = reference[:, None, :1] + friction * reference[:, None, 1:]
            law = Clipped(law.stiffness, *(jnp.full_like(law.stiffness, x) for x in (0, jnp.inf)))
        if block.rows.used is not None:
            law = law._replace(stiffness=jnp.where(block.rows.used, law.stiffness, 0))
        jacobian = jacobian.reshape(reference.size, 1, -1)
        if len(block.dofs) < nv:
            jacobian = jnp.zeros((reference.size, 1, nv)).at[..., block.dofs].set(jacobian)
        law = Clipped(*(jnp.repeat(x, reference.size // len(x)) for x in law))
        parts.append(Constraint(jacobian, reference.reshape(-1, 1), law))
    others = [block for block in blocks if isinstance(block.rows.items.law, Ellipse)]
    if not parts:
        return others
    rows = Rows(concatenated(parts), None)
    return [Block(rows, np.arange(nv), WIDE), *others]


def _signs(bodies: Any, owners: np.ndarray, ends: np.ndarray) -> Any:
    """(..., dofs) 1 where a dof moves only the second of `bodies` (..., 2), -1 the first."""
    moves = ((bodies[..., None] >= owners) & (bodies[..., None] < ends)).astype(float)
    return moves[..., 1, :] - moves[..., 0, :]
