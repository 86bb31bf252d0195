"""The readings that depend on contacts."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx import handover
from jaxenv.physics.mjx.collision import Collision, Contact
from jaxenv.physics.mjx.compat import mjx, ray_geom, sensor_contact
from jaxenv.physics.mjx.geometry import dot, frame_of
from jaxenv.physics.mjx.loops import Loops, Rows, row
from jaxenv.physics.mjx.pairs import Group, watched

_SENSOR = mujoco.mjtSensor


class Loaded(NamedTuple):
    """A group's contacts, with their forces (rows, condim) in their own frames."""

    group: Group
    contacts: Rows
    forces: jax.Array


class ContactSensors:
    def __init__(self, nominal: mujoco.MjModel, groups: Sequence[Group], loops: Loops) -> None:
        self._nominal, self._groups, self._loops = nominal, groups, loops
        self._collision = Collision(nominal, loops)
        is_on = not nominal.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR and bool(groups)
        is_contact = (nominal.sensor_type == _SENSOR.mjSENS_CONTACT) & is_on
        is_force = nominal.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
        is_count = (
            is_contact & ~is_force & (nominal.sensor_dim == 1) & (nominal.sensor_intprm[:, 0] == 1)
        )
        self._counts = np.flatnonzero(is_count)
        self._of_places, self._of_forces = is_contact & ~is_force & ~is_count, is_contact & is_force
        self._touches = np.flatnonzero((nominal.sensor_type == _SENSOR.mjSENS_TOUCH) & is_on)

    def of_state(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        """`data.sensordata`, with those that need no forces."""
        nominal, values, sensors = self._nominal, data.sensordata, self._counts
        if sensors.size:
            counts = [
                self._collision.counts(model, data, x, watched(nominal, x.geoms)[:, sensors])
                for x in self._groups
            ]
            values = values.at[nominal.sensor_adr[sensors]].set(sum(counts))
        if self._of_places.any():
            found = [self._collision.contacts(model, data, group) for group in self._groups]
            data = handover.with_contacts(nominal, model, data, self._groups, found)
            values = _by_mjx(model, data, values, self._of_places, None)
        return values

    def of_forces(self, model: mjx.Model, data: mjx.Data, loads: Sequence[Loaded]) -> jax.Array:
        """All of `sensordata`'s force readings."""
        nominal, wrenches, touches = self._nominal, data.xfrc_applied, jnp.zeros(len(self._touches))
        for load in loads:
            wrenches, touches = self._added(model, data, load, (wrenches, touches))
        # MJX's data holds no contacts, so it learns of them as applied forces.
        values = mjx.sensor_acc(model, data.replace(xfrc_applied=wrenches)).sensordata
        if self._touches.size:
            cutoff = nominal.sensor_cutoff[self._touches]
            touches = jnp.minimum(touches, np.where(cutoff > 0, cutoff, np.inf))
            values = values.at[nominal.sensor_adr[self._touches]].set(touches)
        if self._of_forces.any():
            data = handover.with_contacts(
                nominal, model, data, self._groups, [x.contacts for x in loads]
            )
            forces = [_padded(handover.used_part(Rows(x.forces, x.contacts.used))) for x in loads]
            values = _by_mjx(model, data, values, self._of_forces, jnp.vstack(forces))
        return values

    def _added(
        self, model: mjx.Model, data: mjx.Data, load: Loaded, total: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """To the force and torque (nbody, 6) on each body, and to each touch sensor."""
        nominal, bodies = self._nominal, self._nominal.geom_bodyid[load.group.geoms]
        sites, is_involved = (
            nominal.sensor_objid[self._touches],
            np.isin(range(nominal.nbody), bodies),
        )

        def terms(both: tuple[Contact, jax.Array]) -> tuple[tuple[jax.Array, jax.Array], None]:
            contact, own = both
            force, torque = dot(
                _padded(own).reshape(2, 1, 3), frame_of(contact.normal, contact.tangent).T
            )
            sides = row(jnp.asarray(bodies), contact.pair)[:, None] == np.arange(nominal.nbody)
            signs = jnp.where(is_involved, sides[1].astype(float) - sides[0], 0)
            torques = torque + jnp.cross(contact.pos - data.xipos, force)
            wrenches = signs[:, None] * jnp.hstack(
                [jnp.broadcast_to(force, torques.shape), torques]
            )
            touches = []
            for site, body in zip(sites, nominal.site_bodyid[sites], strict=True):
                axes = data.site_xmat[site].T
                ray = (
                    dot(axes, contact.pos - data.site_xpos[site]),
                    dot(axes, -signs[body] * contact.normal),
                )
                is_hit = ray_geom(model.site_size[site], *ray, nominal.site_type[site]) < jnp.inf
                touches.append(
                    jnp.where(is_involved[body] & (signs[body] != 0) & is_hit, own[0], 0)
                )
            return (wrenches, jnp.array(touches, float)), None

        rows = Rows((load.contacts.items, load.forces), load.contacts.used)
        return self._loops.fold(terms, total, rows)[0]


def _padded(forces: jax.Array) -> jax.Array:
    return jnp.pad(forces, [*[(0, 0)] * (forces.ndim - 1), (0, 6 - forces.shape[-1])])


def _by_mjx(
    model: mjx.Model,
    data: mjx.Data,
    values: jax.Array,
    is_read: np.ndarray,
    forces: jax.Array | None,
) -> jax.Array:
    readings, places = sensor_contact(model, data, is_read, forces)
    return values.at[np.concatenate(places)].set(jnp.concatenate(readings))
