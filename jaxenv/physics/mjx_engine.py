"""The `mjx` engine: MJX in pure JAX, with its data rebuilt from the small state at each step."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.derivatives import reversible
from jaxenv.physics.diagnosis import diagnose
from jaxenv.physics.engine import Engine, ModelParams
from jaxenv.physics.mjx_constants import INERTIAL_PARAMS, MassConstants
from jaxenv.physics.mjx_heightfield import exact_heightfields
from jaxenv.physics.mjx_import import mjx, rungekutta4
from jaxenv.physics.mjx_kinematics import Kinematics
from jaxenv.physics.mjx_model import solver_model
from jaxenv.physics.poses import Poses, pose_shapes
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import INTEGRATED, Physics

_INTEGRATORS = {
    mjx.IntegratorType.EULER: mjx.euler,
    mjx.IntegratorType.RK4: rungekutta4,
    mjx.IntegratorType.IMPLICITFAST: mjx.implicit,
}
_DYNAMICS = (
    *(mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb, mjx.tendon_armature, mjx.factor_m),
    *(mjx.collision, mjx.make_constraint, mjx.transmission),
    *(mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration),
)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    # GPUs and TPUs multiply float32 matrices at reduced precision unless told otherwise.
    with jax.default_matmul_precision("highest"), exact_heightfields():
        yield


def _integrated(source: Physics | mjx.Data) -> dict[str, Any]:
    return {name: getattr(source, name) for name in INTEGRATED}


def _after_the_solver(data: mjx.Data) -> mjx.Data:
    """Makes the integrator's Cholesky factorisation wait for the constraint solver's.

    On a CPU each batched LAPACK call blocks a thread of XLA's pool while it waits for that pool,
    so two at once deadlock a machine with two cores. XLA keeps a product with zero.
    """
    return data.tree_replace({"_impl.M": data._impl.M + 0 * data.qacc[0]})


class MjxEngine(Engine):
    name = "mjx"

    def __init__(self, scene: Scene, substeps: int) -> None:
        super().__init__(scene, substeps)
        # Jitted so that every program and every task on this scene shares one trace.
        self._read, self._step = jax.jit(self._trace_read), jax.jit(self._trace_step)
        try:
            (model, _), _ = _nominal(scene.model)
        except NotImplementedError as error:
            causes = " ".join(str(x) for x in diagnose(scene.model, [self.name]) if x.is_fatal)
            raise ValueError(
                f"MJX cannot run this scene. {causes} Or use engine='mujoco'."
            ) from error
        if model.opt.iterations > 1:  # the solver is then a while loop
            self._step = jax.jit(reversible(self._step))

    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        return self._read(physics, params)

    def step(
        self, physics: Physics, ctrl: jax.Array, params: ModelParams, where: jax.Array
    ) -> Physics:
        return self._step(physics, ctrl, params)

    def locate(self, qpos: jax.Array) -> Poses:
        with _tracing():
            model, data = self._build({})
            data = data.replace(qpos=qpos)
            for stage in (self._kinematics, mjx.com_pos, mjx.camlight):
                data = stage(model, data)
        shapes = pose_shapes(self.scene.model)
        return Poses(**{name: getattr(data, name).reshape(shape) for name, shape in shapes.items()})

    def _trace_read(self, physics: Physics, params: ModelParams) -> Physics:
        with _tracing():
            model, data = self._build(params)
            return self._with_readings(model, data, physics.replace(sensordata=data.sensordata))

    def _trace_step(self, physics: Physics, ctrl: jax.Array, params: ModelParams) -> Physics:
        with _tracing():
            model, blank = self._build(params)

            def substep(physics: Physics, _: None) -> tuple[Physics, None]:
                data = self._forward(model, blank.replace(ctrl=ctrl, **_integrated(physics)))
                forces = mjx.sensor_acc(model, data).sensordata
                data = _INTEGRATORS[model.opt.integrator](model, _after_the_solver(data))
                return physics.replace(sensordata=forces, **_integrated(data)), None

            physics, _ = jax.lax.scan(substep, physics, length=self.substeps)
            return self._with_readings(model, blank, physics)

    def _kinematics(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        return Kinematics(self.scene.model)(data, model.body_ipos)

    def _forward(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        """`mjx.forward`, without sensors and with the faster kinematics."""
        for stage in (self._kinematics, *_DYNAMICS):
            data = stage(model, data)
        return (
            mjx.solve(model, data) if data._impl.efc_J.size else data.replace(qacc=data.qacc_smooth)
        )

    def _with_readings(self, model: mjx.Model, blank: mjx.Data, physics: Physics) -> Physics:
        """Adds position and velocity readings. XLA drops the stages that no sensor needs."""
        data = blank.replace(sensordata=physics.sensordata, **_integrated(physics))
        if not self.scene.is_force.all():
            stages = (self._kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.collision)
            for stage in (*stages, mjx.transmission, mjx.sensor_pos):
                data = stage(model, data)
            data = mjx.sensor_vel(model, mjx.fwd_velocity(model, data))
        return physics.replace(sensordata=data.sensordata)

    def _build(self, params: ModelParams) -> tuple[mjx.Model, mjx.Data]:
        template, mass_constants = _nominal(self.scene.model)
        model, data = jax.tree.map(jnp.asarray, template)
        # Derived at every step, not stored, so that an edited state cannot hold stale values.
        derived = mass_constants(params) if INERTIAL_PARAMS & set(params) else {}
        return model.replace(**self.scene.whole_params(params), **derived), data


@functools.lru_cache(maxsize=16)
def _nominal(model: mujoco.MjModel) -> tuple[tuple[mjx.Model, mjx.Data], MassConstants]:
    """MJX's model and blank data, on the host so that they are bound to no device."""
    model = solver_model(model)
    with jax.ensure_compile_time_eval():
        template = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
    return jax.tree.map(np.asarray, template), MassConstants(model)
