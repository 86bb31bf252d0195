"""The `mjx` engine: MJX in pure JAX, with its data rebuilt from the small state at each step."""

import jax

from jaxenv.physics.derivatives import reversible
from jaxenv.physics.diagnosis import diagnose
from jaxenv.physics.engine import ModelParams
from jaxenv.physics.linear import solve_definite
from jaxenv.physics.mjx_import import mjx, tendon_bias
from jaxenv.physics.mjx_integrators import advance
from jaxenv.physics.mjx_model import solver_model
from jaxenv.physics.mjx_reader import MjxReader, integrated, tracing
from jaxenv.physics.mjx_solver import solve
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics


class MjxEngine(MjxReader):
    name = "mjx"
    _adapted = staticmethod(solver_model)

    def __init__(self, scene: Scene, substeps: int) -> None:
        super().__init__(scene, substeps)
        self._step = jax.jit(self._trace_step)
        try:
            model = self._nominal.model
        except NotImplementedError as error:
            causes = " ".join(str(x) for x in diagnose(scene.model, [self.name]) if x.is_fatal)
            raise ValueError(
                f"MJX cannot run this scene. {causes} Or use engine='mujoco'."
            ) from error
        if model.opt.iterations > 1:  # the solver is then a while loop
            self._step = jax.jit(reversible(self._step))

    def step(
        self, physics: Physics, ctrl: jax.Array, params: ModelParams, where: jax.Array
    ) -> Physics:
        return self._step(physics, ctrl, params)

    @property
    def working_bytes(self) -> tuple[int, int]:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._nominal.data)), 0

    def _trace_step(self, physics: Physics, ctrl: jax.Array, params: ModelParams) -> Physics:
        with tracing():
            model, blank = self._build(params)

            def substep(physics: Physics, _: None) -> tuple[Physics, None]:
                data = blank.replace(ctrl=ctrl, **integrated(physics))
                data, sensed = advance(model, data, self._forward, self._forces)
                return physics.replace(sensordata=sensed, **integrated(data)), None

            physics, _ = jax.lax.scan(substep, physics, length=self.substeps)
            return self._with_readings(model, blank, physics)

    def _forces(self, model: mjx.Model, data: mjx.Data) -> jax.Array:
        if self.scene.is_force.any():
            data = mjx.sensor_acc(model, mjx.camlight(model, data))
        return data.sensordata

    def _forward(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        """`mjx.forward`, without sensors and applied forces."""
        tree = self._nominal.tree
        for stage in (
            *(self._positions, tree.crb, mjx.tendon_armature, mjx.collision, mjx.make_constraint),
            *(tree.com_vel, mjx.passive, tree.rne, tendon_bias, mjx.fwd_actuation),
        ):
            data = stage(model, data)
        force = data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator
        free = solve_definite(data._impl.M, force)
        data = data.replace(qfrc_smooth=force, qacc_smooth=free, qacc=free)
        return solve(model, data) if data._impl.efc_J.size else data
