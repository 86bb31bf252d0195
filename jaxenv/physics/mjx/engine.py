"""The `mjx` engine: pure JAX, with MJX's data rebuilt from the small state at each step."""

import functools

import jax
import jax.numpy as jnp

from jaxenv.physics.engine import Inputs, ModelParams
from jaxenv.physics.mjx import handover, solver
from jaxenv.physics.mjx.collision import Collision
from jaxenv.physics.mjx.compat import mjx, tendon_bias
from jaxenv.physics.mjx.constraints import contact_block, joint_block, merged
from jaxenv.physics.mjx.contact_sensors import Loaded
from jaxenv.physics.mjx.derivatives import reversible
from jaxenv.physics.mjx.equalities import with_drift
from jaxenv.physics.mjx.forces import with_rotors
from jaxenv.physics.mjx.loops import WIDE
from jaxenv.physics.mjx.reader import MjxReader, integrated, placed, tracing
from jaxenv.physics.mjx.support import obstacles
from jaxenv.physics.mjx.tendon_loads import are_felt, tendon_loads
from jaxenv.physics.names import numeric
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics


class MjxEngine(MjxReader):
    name = "mjx"

    def __init__(self, scene: Scene, substeps: int) -> None:
        refusal = f"The engine {self.name!r} cannot run this scene. {{}} Or use engine='mujoco'."
        if found := obstacles(scene.spec, scene.model, self.name):
            raise ValueError(
                refusal.format(" ".join(f"{cause}. {remedy}." for cause, remedy in found))
            )
        super().__init__(scene, substeps)
        self._room = numeric(scene.model, "max_contact_points") if self._loops is WIDE else None
        self._step = jax.jit(functools.partial(self._trace_step, room=self._room))
        try:
            iterations = self._nominal.source.opt.iterations
        except NotImplementedError as error:
            raise ValueError(refusal.format(f"MJX says: {str(error).rstrip('.')}.")) from error
        if iterations > 1:  # the solver is then a while loop
            self._step = jax.jit(reversible(self._step))

    def step(
        self, physics: Physics, inputs: Inputs, params: ModelParams, where: jax.Array
    ) -> Physics:
        return self._step(physics, inputs._replace(time=None), params)

    def shortages(
        self, physics: Physics, inputs: Inputs, params: ModelParams
    ) -> dict[str, jax.Array]:
        if self._room is None:
            return {}
        tight, roomy = (self._trace_step(physics, inputs, params, x) for x in (self._room, None))
        name = f"the contacts, which outnumber the scene's max_contact_points of {self._room}"
        return {name: jnp.isnan(tight.qvel).any() & jnp.isfinite(roomy.qvel).all()}

    @property
    def working_bytes(self) -> tuple[int, int]:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._nominal.data)), 0

    @tracing()
    def _trace_step(
        self, physics: Physics, inputs: Inputs, params: ModelParams, room: int | None = None
    ) -> Physics:
        (model, blank), nominal = self._build(params), self._nominal
        model = model.replace(
            **{
                f"{part}_{field}": jnp.asarray(with_rotors(nominal.source, params, part, field))
                for part in ("dof", "tendon")
                for field in ("armature", "damping")
            }
        )
        blank = placed(blank, physics.placement).replace(ctrl=inputs.ctrl)
        if is_pushed := inputs.xfrc_applied is not None:
            blank = blank.replace(xfrc_applied=inputs.xfrc_applied)
        forward = functools.partial(self._forward, model, is_pushed, room)

        def substep(i: jax.Array, now: dict[str, jax.Array]) -> dict[str, jax.Array]:
            data = blank.replace(**now | {"sensordata": blank.sensordata})
            data = nominal.integrator(model, data, forward, i == self.substeps - 1)
            return integrated(data) | {"sensordata": data.sensordata}

        start = integrated(physics) | {"sensordata": physics.sensordata}
        end = physics.replace(**jax.lax.fori_loop(0, self.substeps, substep, start))
        return self._with_readings(end, params)

    def _forward(
        self,
        model: mjx.Model,
        is_pushed: bool,
        room: int | None,
        data: mjx.Data,
        is_read: jax.Array,
    ) -> mjx.Data:
        """`mjx.forward`, with the force readings alone. Beyond `room` contacts it gives NaN."""
        nominal, loops = self._nominal, self._loops
        tree, source, groups = nominal.tree, nominal.source, nominal.groups
        for stage in (
            *(self._positions, tree.crb, tree.com_vel, nominal.forces.passive),
            *(tree.rne, tendon_bias, nominal.forces.actuation),
        ):
            data = stage(model, data)
        smooth = data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator
        if is_pushed:
            smooth += tree.xfrc_accumulate(model, data)
        found = [Collision(source, loops).contacts(data, group) for group in groups]
        if room is not None and found:
            smooth = jnp.where(
                jnp.array([x.used.sum() > room for x in found]).any(), jnp.nan, smooth
            )
            found = [loops.first(x, room) for x in found]
        data = data.replace(qfrc_smooth=smooth)

        if source.ncap:
            held = handover.with_contacts(source, model, data, groups, found) if groups else data
            held, forces = handover.solved(source, model, held, groups)
            data = data.tree_replace({"qacc": held.qacc, "_impl.efc_force": held._impl.efc_force})
        else:
            data = with_drift(source, mjx.make_constraint(model, data))
            joints = [joint_block(data)] if data._impl.nefc else []
            contacts = [
                contact_block(source, model, data, *both, loops)
                for both in zip(groups, found, strict=True)
            ]
            blocks = merged([*joints, *contacts], source.nv) if loops is WIDE else joints + contacts
            data = data.replace(qacc=solver.solve(model, data, blocks, loops))
        if not self.scene.is_force.any():
            return data

        def read() -> jax.Array:
            held = data
            if source.ncap:
                loads = forces
            else:
                loads = [solver.forces(block, data.qacc) for block in contacts]
                rows = [solver.forces(block, data.qacc)[:, 0] for block in joints]
                held = data.tree_replace({"_impl.efc_force": jnp.hstack([jnp.zeros(0), *rows])})
            if are_felt(source):
                pulls = tendon_loads(model, held, nominal.forces.along_tendons(model, held))
                held = held.replace(xfrc_applied=held.xfrc_applied + pulls)
            both = [Loaded(*x) for x in zip(groups, found, loads, strict=True)]
            values = nominal.contact_sensors.of_forces(model, mjx.camlight(model, held), both)
            return nominal.forces.with_tendon_sensors(data, values)

        return data.replace(sensordata=loops.when(is_read, read, data.sensordata))
