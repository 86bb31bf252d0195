"""The `mjx` engine: pure JAX, with MJX's data rebuilt from the small state at each step."""

import functools

import jax
import jax.numpy as jnp

from jaxenv.physics.engine import ModelParams
from jaxenv.physics.mjx import handover, solver
from jaxenv.physics.mjx.collision import Collision
from jaxenv.physics.mjx.compat import mjx, tendon_bias
from jaxenv.physics.mjx.constraints import contact_block, joint_block, merged
from jaxenv.physics.mjx.contact_sensors import Loaded
from jaxenv.physics.mjx.derivatives import reversible
from jaxenv.physics.mjx.equalities import with_drift
from jaxenv.physics.mjx.integrators import advance
from jaxenv.physics.mjx.loops import WIDE
from jaxenv.physics.mjx.model import solver_model
from jaxenv.physics.mjx.reader import MjxReader, integrated, tracing
from jaxenv.physics.mjx.support import obstacles
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics


class MjxEngine(MjxReader):
    name = "mjx"
    _adapted = staticmethod(solver_model)

    def __init__(self, scene: Scene, substeps: int) -> None:
        refusal = f"The engine {self.name!r} cannot run this scene. {{}} Or use engine='mujoco'."
        if found := obstacles(scene.spec, scene.model, self.name):
            raise ValueError(
                refusal.format(" ".join(f"{cause}. {remedy}." for cause, remedy in found))
            )
        super().__init__(scene, substeps)
        self._step = jax.jit(self._trace_step)
        try:
            iterations = self._nominal.source.opt.iterations
        except NotImplementedError as error:
            raise ValueError(refusal.format(f"MJX says: {str(error).rstrip('.')}.")) from error
        if iterations > 1:  # the solver is then a while loop
            self._step = jax.jit(reversible(self._step))

    def step(
        self, physics: Physics, ctrl: jax.Array, params: ModelParams, where: jax.Array
    ) -> Physics:
        return self._step(physics, ctrl, params)

    @property
    def working_bytes(self) -> tuple[int, int]:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._nominal.data)), 0

    @tracing()
    def _trace_step(self, physics: Physics, ctrl: jax.Array, params: ModelParams) -> Physics:
        model, blank = self._build(params)
        forward = functools.partial(self._forward, model)

        def substep(i: jax.Array, physics: Physics) -> Physics:
            data = blank.replace(ctrl=ctrl, **integrated(physics))
            data = advance(model, data, forward, i == self.substeps - 1, self._loops)
            return physics.replace(sensordata=data.sensordata, **integrated(data))

        physics = jax.lax.fori_loop(0, self.substeps, substep, physics)
        return self._with_readings(physics, params)

    def _forward(self, model: mjx.Model, data: mjx.Data, is_read: jax.Array) -> mjx.Data:
        """`mjx.forward`, without applied forces, and with the force readings alone."""
        nominal, loops = self._nominal, self._loops
        tree, source, groups = nominal.tree, nominal.source, nominal.groups
        for stage in (
            *(self._positions, tree.crb, mjx.tendon_armature, tree.com_vel, mjx.passive),
            *(tree.rne, tendon_bias, mjx.fwd_actuation),
        ):
            data = stage(model, data)
        data = data.replace(qfrc_smooth=data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator)
        found = [Collision(source, loops).contacts(model, data, group) for group in groups]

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
            loaded = data
            if source.ncap:
                loads = forces
            else:
                loads = [solver.forces(block, data.qacc) for block in contacts]
                rows = [solver.forces(block, data.qacc)[:, 0] for block in joints]
                loaded = data.tree_replace({"_impl.efc_force": jnp.hstack([jnp.zeros(0), *rows])})
            both = [Loaded(*x) for x in zip(groups, found, loads, strict=True)]
            return nominal.contact_sensors.of_forces(model, mjx.camlight(model, loaded), both)

        return data.replace(sensordata=loops.when(is_read, read, data.sensordata))
