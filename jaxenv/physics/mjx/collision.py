"""Finds the contacts of a group of pairs."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.colliders import collider
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.geometry import Geom, Points
from jaxenv.physics.mjx.loops import Loops, Rows, Search, row
from jaxenv.physics.mjx.pairs import Group, reaches


class Contact(NamedTuple):
    dist: jax.Array
    pos: jax.Array
    normal: jax.Array
    tangent: jax.Array
    pair: jax.Array  # its place in the group


class Collision:
    def __init__(self, nominal: mujoco.MjModel, loops: Loops) -> None:
        self._nominal, self._loops = nominal, loops

    def contacts(self, data: mjx.Data, group: Group, ids: np.ndarray | None = None) -> Rows:
        """Rows of `Contact`, for the pairs `ids` or for all."""
        ids = np.arange(len(group.geoms)) if ids is None else ids
        return self._loops.collect(list(self._searches(data, group, ids)))

    def counts(self, data: mjx.Data, group: Group, counted: np.ndarray) -> jax.Array:
        """(n,) contacts, where `counted` (pairs, n) flags the pairs that each count is of."""
        total, weights = jnp.zeros(counted.shape[1]), jnp.asarray(counted, float)
        for search in self._searches(data, group, np.flatnonzero(counted.any(axis=1))):

            def count(
                pair: dict[str, jax.Array], search: Search = search
            ) -> tuple[jax.Array, None]:
                found = self._loops.when(
                    search.is_near(pair),
                    lambda: search.find(pair).used.sum(dtype=float),
                    jnp.zeros(()),
                )
                return found * weights[pair["id"]], None

            total, _ = self._loops.fold(count, total, Rows(search.candidates, None))
        return total

    def _searches(self, data: mjx.Data, group: Group, ids: np.ndarray) -> Iterator[Search]:
        nominal, alike = self._nominal, collections.defaultdict(list)
        for i in ids:
            alike[*nominal.geom_type[group.geoms[i]], *nominal.geom_dataid[group.geoms[i]]].append(
                i
            )
        for members in alike.values():
            yield self._search(data, group, np.array(members))

    def _search(self, data: mjx.Data, group: Group, ids: np.ndarray) -> Search:
        nominal, pairs = self._nominal, group.geoms[ids]
        candidates = {"id": ids, "margin": reaches(nominal, pairs, group.explicit[ids])}
        collide, is_near = collider(nominal, pairs, candidates["margin"].max(), self._loops)
        tables = {}
        for side, column in zip(("first", "second"), pairs.T, strict=True):
            geoms, candidates[side] = np.unique(column, return_inverse=True)
            shape = jnp.asarray(nominal.geom_size[geoms]), jnp.asarray(nominal.geom_rbound[geoms])
            tables[side] = Geom(data.geom_xpos[geoms], data.geom_xmat[geoms], *shape)

        def operands(pair: dict[str, jax.Array]) -> tuple[Geom, Geom, jax.Array]:
            first, second = (row(table, pair[side]) for side, table in tables.items())
            return first, second, pair["margin"]

        def find(pair: dict[str, jax.Array]) -> Rows:
            found = collide(*operands(pair))
            if isinstance(found, Points):
                is_found = found.dist < pair["margin"]
                return Rows(Contact(*found, jnp.full(found.dist.shape, pair["id"])), is_found)
            _, contacts = self._loops.fold(
                lambda x: ((), Contact._make([*x, pair["id"]])), (), found
            )
            return Rows(contacts, found.used)

        return Search(jax.tree.map(jnp.asarray, candidates), lambda x: is_near(*operands(x)), find)
