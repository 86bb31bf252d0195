"""The readings that depend on contacts."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx.collision import Collision, Contact
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.geometry import TINY, X, Y, direction_and_length, dot, frame_of, table
from jaxenv.physics.mjx.loops import Loops, Rows, row
from jaxenv.physics.mjx.pairs import Group, watched
from jaxenv.physics.mjx.surfaces import is_in_site, meets_site

_SENSOR = mujoco.mjtSensor
UNSORTED, _MINDIST, _MAXFORCE, _NETFORCE = range(4)  # a contact sensor's `reduce`
FOUND = 1  # its `data` when it only counts
_SIZES = (1, 3, 3, 1, 3, 3, 3, 3, 3)  # found, force, torque, dist, pos, normal, tangent, velocities


class Loaded(NamedTuple):
    """A group's contacts, with their forces (rows, condim) in their own frames if known."""

    group: Group
    contacts: Rows
    forces: jax.Array | None


class _Match(NamedTuple):
    """A contact as one sensor sees it."""

    sign: jax.Array  # -1 if its normal points the other way, and 0 if it does not match
    rank: jax.Array
    order: jax.Array
    contact: Contact
    wrench: jax.Array  # (2, 3)
    bodies: jax.Array  # (2,)


class ContactSensors:
    def __init__(self, nominal: mujoco.MjModel, groups: Sequence[Group], loops: Loops) -> None:
        self._nominal, self._groups, self._loops = nominal, groups, loops
        self._collision = Collision(nominal, loops)
        is_on = not nominal.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR
        is_contact = (nominal.sensor_type == _SENSOR.mjSENS_CONTACT) & is_on
        is_force = nominal.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
        is_count = is_contact & ~is_force & (nominal.sensor_dim == 1)
        is_count &= nominal.sensor_intprm[:, 0] == FOUND
        is_count &= nominal.sensor_objtype != mujoco.mjtObj.mjOBJ_SITE
        self._counts, self._of_forces = (
            np.flatnonzero(is_count),
            np.flatnonzero(is_contact & is_force),
        )
        self._of_places = np.flatnonzero(is_contact & ~is_force & ~is_count)
        self._touches = np.flatnonzero((nominal.sensor_type == _SENSOR.mjSENS_TOUCH) & is_on)

    def of_state(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        """`data.sensordata`, with those that need no forces."""
        nominal, values, sensors = self._nominal, data.sensordata, self._counts
        seen = [(x, watched(nominal, x.geoms) != 0) for x in self._groups]
        if sensors.size:
            counts = [self._collision.counts(data, x, flags[:, sensors]) for x, flags in seen]
            values = values.at[nominal.sensor_adr[sensors]].set(sum(counts))
        wanted = [(x, np.flatnonzero(flags[:, self._of_places].any(axis=1))) for x, flags in seen]
        found = [Loaded(x, self._collision.contacts(data, x, i), None) for x, i in wanted if i.size]
        return self._with_slots(values, self._of_places, data, found)

    def of_forces(self, model: mjx.Model, data: mjx.Data, loads: Sequence[Loaded]) -> jax.Array:
        """All of `sensordata`'s force readings."""
        nominal, wrenches, touches = self._nominal, data.xfrc_applied, jnp.zeros(len(self._touches))
        for load in loads:
            wrenches, touches = self._added(data, load, (wrenches, touches))
        # MJX's data holds no contacts, so it learns of them as applied forces.
        values = mjx.sensor_acc(model, data.replace(xfrc_applied=wrenches)).sensordata
        if self._touches.size:
            cutoff = nominal.sensor_cutoff[self._touches]
            touches = jnp.minimum(touches, np.where(cutoff > 0, cutoff, np.inf))
            values = values.at[nominal.sensor_adr[self._touches]].set(touches)
        return self._with_slots(values, self._of_forces, data, loads)

    def _added(
        self, data: mjx.Data, load: Loaded, total: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """To the force and torque (nbody, 6) on each body, and to each touch sensor."""
        nominal, bodies = self._nominal, self._nominal.geom_bodyid[load.group.geoms]
        sites, is_involved = (
            nominal.sensor_objid[self._touches],
            np.isin(range(nominal.nbody), bodies),
        )

        def terms(both: tuple[Contact, jax.Array]) -> tuple[tuple[jax.Array, jax.Array], None]:
            contact, own = both
            force, torque = _in_world(contact, _wrench(own))
            sides = row(table(bodies), contact.pair)[:, None] == np.arange(nominal.nbody)
            signs = jnp.where(is_involved, sides[1].astype(float) - sides[0], 0)
            torques = torque + jnp.cross(contact.pos - data.xipos, force)
            wrenches = signs[:, None] * jnp.hstack(
                [jnp.broadcast_to(force, torques.shape), torques]
            )

            def touch(site: int) -> Any:
                if not is_involved[body := nominal.site_bodyid[site]]:
                    return 0
                ray = contact.pos, -signs[body] * contact.normal
                is_hit = meets_site(nominal, data, site, self._loops, *ray)
                return jnp.where((signs[body] != 0) & is_hit, own[0], 0)

            return (wrenches, jnp.array([touch(site) for site in sites], float)), None

        rows = Rows((load.contacts.items, load.forces), load.contacts.used)
        return self._loops.fold(terms, total, rows)[0]

    def _with_slots(
        self, values: jax.Array, sensors: np.ndarray, data: mjx.Data, loads: Sequence[Loaded]
    ) -> jax.Array:
        nominal = self._nominal
        for sensor in sensors:
            wanted, reduce, _ = nominal.sensor_intprm[sensor]
            start, size = nominal.sensor_adr[sensor], nominal.sensor_dim[sensor]
            columns = np.flatnonzero(np.repeat([wanted >> i & 1 for i in range(9)], _SIZES))
            seen = [x for x in loads if watched(nominal, x.group.geoms)[:, sensor].any()]
            matches = [self._matches(sensor, data, x, i / len(seen)) for i, x in enumerate(seen)]
            if reduce == _NETFORCE:
                slots = self._net(matches)[None]
            else:
                slots = self._sorted(data, matches, size // len(columns))
            own = slots[:, columns].ravel()
            values = values.at[start : start + size].set(jnp.pad(own, (0, size - len(own))))
        return values

    def _matches(self, sensor: int, data: mjx.Data, load: Loaded, first: float) -> Rows:
        nominal, (group, contacts, forces) = self._nominal, load
        signs, bodies = watched(nominal, group.geoms)[:, sensor], nominal.geom_bodyid[group.geoms]

        def match(items: tuple[Contact, Any, jax.Array]) -> tuple[tuple[()], _Match]:
            contact, own, order = items
            sign, pair = row(table((signs.astype(float), bodies)), contact.pair)
            if nominal.sensor_objtype[sensor] == mujoco.mjtObj.mjOBJ_SITE:
                sign *= is_in_site(nominal, data, nominal.sensor_objid[sensor], contact.pos)
            wrench = jnp.zeros((2, 3)) if own is None else _wrench(own)
            by_force = nominal.sensor_intprm[sensor, 1] == _MAXFORCE
            rank = -dot(wrench[0], wrench[0]) if by_force else contact.dist
            return (), _Match(sign, rank, order, contact, wrench, pair)

        order = jnp.arange(len(contacts.items.dist)) + first
        rows = Rows((contacts.items, forces, order), contacts.used)
        return Rows(self._loops.fold(match, (), rows)[1], contacts.used)

    def _sum(self, function: Any, zero: Any, matches: Sequence[Rows]) -> Any:
        def terms(match: _Match) -> tuple[Any, None]:
            return jax.tree.map(lambda x: jnp.where(match.sign != 0, x, 0), function(match)), None

        return functools.reduce(lambda x, rows: self._loops.fold(terms, x, rows)[0], matches, zero)

    def _net(self, matches: Sequence[Rows]) -> jax.Array:
        """One contact in the world's frame that stands for all."""

        def weighed(match: _Match) -> jax.Array:
            return direction_and_length(match.wrench[0])[1] * jnp.append(match.contact.pos, 1)

        def wrench(match: _Match) -> jax.Array:
            force, torque = match.sign * _in_world(match.contact, match.wrench)
            return jnp.hstack([1, force, torque + jnp.cross(match.contact.pos - centre, force)])

        moments = self._sum(weighed, jnp.zeros(4), matches)
        centre = moments[:3] / jnp.maximum(moments[3], TINY)
        total = self._sum(wrench, jnp.zeros(7), matches)
        return jnp.where(total[0] > 0, jnp.hstack([total, 0, centre, *X, *Y]), 0)

    def _sorted(self, data: mjx.Data, matches: Sequence[Rows], slots: int) -> jax.Array:
        """(slots, all fields)."""
        origins = data.subtree_com[self._nominal.body_rootid]

        def placed(match: _Match) -> jax.Array:
            def precedes(other: _Match) -> jax.Array:
                is_tied = (other.rank == match.rank) & (other.order < match.order)
                return ((other.rank < match.rank) | is_tied).astype(float)

            contact, flip = match.contact, jnp.stack([1, 1, match.sign])
            frame = frame_of(contact.normal, contact.tangent)
            spins, speeds = jnp.split(data.cvel[match.bodies], 2, axis=1)
            speeds += jnp.cross(spins, contact.pos - origins[match.bodies])
            motion = flip * dot(jnp.stack([x[1] - x[0] for x in (speeds, spins)])[:, None], frame)
            parts = count, flip * match.wrench, contact.dist, contact.pos, match.sign * frame[:2]
            fields = jnp.hstack([jnp.ravel(x) for x in (*parts, motion)])
            return (self._sum(precedes, jnp.zeros(()), matches) == np.arange(slots))[
                :, None
            ] * fields

        count = self._sum(lambda _: jnp.ones(()), jnp.zeros(()), matches)
        return self._sum(placed, jnp.zeros((slots, sum(_SIZES))), matches)


def _wrench(forces: jax.Array) -> jax.Array:
    """(2, 3) the force and the torque."""
    return jnp.pad(forces, (0, 6 - len(forces))).reshape(2, 3)


def _in_world(contact: Contact, wrench: jax.Array) -> jax.Array:
    return dot(wrench[:, None], frame_of(contact.normal, contact.tangent).T)
