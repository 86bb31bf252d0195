"""The `mjx` engine: MJX in pure JAX, with its data rebuilt from the small state at each step."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import Engine, ModelParams
from jaxenv.physics.mjx_constants import INERTIAL_PARAMS, MassConstants
from jaxenv.physics.mjx_import import mjx
from jaxenv.physics.names import part_names
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import INTEGRATED, Physics

# Under vmap every env pays for the slowest one's solve, and the line search never stops early,
# so MuJoCo's generous defaults (100 and 50) are capped. A scene's numerics override the caps.
_SOLVER_CAPS = {"iterations": 8, "ls_iterations": 8}
_INTEGRATORS = {
    mjx.IntegratorType.EULER: mjx.euler,
    mjx.IntegratorType.RK4: mjx.rungekutta4,
    mjx.IntegratorType.IMPLICITFAST: mjx.implicit,
}
# GPUs and TPUs multiply float32 matrices at reduced precision unless told otherwise.
_FULL_PRECISION = "highest"


def solver_model(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy of `model` with the solver settings that this engine uses."""
    model = copy.copy(model)
    numerics = part_names(model, "numeric")
    for option, cap in _SOLVER_CAPS.items():
        if f"mjx_{option}" in numerics:
            setattr(model.opt, option, int(model.numeric(f"mjx_{option}").data[0]))
        else:
            setattr(model.opt, option, min(getattr(model.opt, option), cap))
    return model


class MjxEngine(Engine):
    name = "mjx"

    def __init__(self, scene: Scene, substeps: int) -> None:
        super().__init__(scene, substeps)
        self._mass_constants = MassConstants(scene.model)
        self._templates: dict[np.dtype, tuple[mjx.Model, mjx.Data]] = {}
        # Jitted so that every program and every task on this scene shares one trace.
        self._read, self._step = jax.jit(self._trace_read), jax.jit(self._trace_step)
        try:
            self._template()
        except NotImplementedError as error:
            raise ValueError(
                f"MJX cannot run this scene: {error} Change the model, or use engine='mujoco'."
            ) from error

    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        return self._read(physics, params)

    def step(
        self, physics: Physics, ctrl: jax.Array, params: ModelParams, where: jax.Array
    ) -> Physics:
        return self._step(physics, ctrl, params)

    def _trace_read(self, physics: Physics, params: ModelParams) -> Physics:
        with jax.default_matmul_precision(_FULL_PRECISION):
            model, data = self._build(params)
            fields = {name: getattr(physics, name) for name in INTEGRATED}
            return self._with_readings(model, data, fields, forces=data.sensordata)

    def _trace_step(self, physics: Physics, ctrl: jax.Array, params: ModelParams) -> Physics:
        with jax.default_matmul_precision(_FULL_PRECISION):
            model, blank = self._build(params)
            flags = model.opt.disableflags | mjx.DisableBit.SENSOR
            sensorless = model.tree_replace({"opt.disableflags": flags})

            def substep(carry: tuple[dict[str, Any], jax.Array], _: None) -> tuple[Any, None]:
                data = mjx.forward(sensorless, blank.replace(ctrl=ctrl, **carry[0]))
                forces = mjx.sensor_acc(model, data).sensordata
                data = _INTEGRATORS[model.opt.integrator](sensorless, data)
                return ({name: getattr(data, name) for name in INTEGRATED}, forces), None

            start = {name: getattr(physics, name) for name in INTEGRATED}, blank.sensordata
            (fields, forces), _ = jax.lax.scan(substep, start, length=self.substeps)
            return self._with_readings(model, blank, fields, forces)

    def _with_readings(
        self, model: mjx.Model, blank: mjx.Data, fields: dict[str, Any], forces: jax.Array
    ) -> Physics:
        """Adds position and velocity readings. XLA drops the stages that no sensor needs."""
        data = blank.replace(sensordata=forces, **fields)
        if not self.scene.is_force.all():
            stages = (mjx.kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.collision)
            for stage in (*stages, mjx.transmission, mjx.sensor_pos):
                data = stage(model, data)
            data = mjx.sensor_vel(model, mjx.fwd_velocity(model, data))
        return Physics(readings=self.scene.read(data.sensordata), **fields)

    def _build(self, params: ModelParams) -> tuple[mjx.Model, mjx.Data]:
        model, data = jax.tree.map(jnp.asarray, self._template())
        # Derived at every step, not stored, so that an edited state cannot hold stale values.
        derived = self._mass_constants(params) if INERTIAL_PARAMS & set(params) else {}
        return model.replace(**params, **derived), data

    def _template(self) -> tuple[mjx.Model, mjx.Data]:
        """The nominal model and blank data at JAX's current precision, bound to no device."""
        dtype = jnp.result_type(float)
        if dtype not in self._templates:
            with jax.ensure_compile_time_eval():
                model = solver_model(self.scene.model)
                template = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
                self._templates[dtype] = jax.tree.map(np.asarray, template)
        return self._templates[dtype]
