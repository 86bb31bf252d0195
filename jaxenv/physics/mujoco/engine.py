"""The `mujoco` engine: one host callback into C MuJoCo for a whole batch."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxenv.physics.engine import Engine, Inputs, ModelParams
from jaxenv.physics.mujoco.simulator import Simulation
from jaxenv.physics.poses import Placement, Poses, pose_shapes
from jaxenv.physics.state import INTEGRATED, Physics


class MujocoEngine(Engine):
    name = "mujoco"

    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        if not physics.sensordata.size:
            return physics
        fields = self._call(0, physics, None, params, where, sensordata=physics.sensordata.shape)
        # No forces were computed, so those slots hold another simulation's values.
        return physics.replace(sensordata=jnp.where(self.scene.is_force, 0.0, fields["sensordata"]))

    def step(
        self, physics: Physics, inputs: Inputs, params: ModelParams, where: jax.Array
    ) -> Physics:
        sensors = physics.sensordata.shape
        fields = self._call(self.substeps, physics, inputs, params, where, sensordata=sensors)
        return physics.replace(**fields)

    def locate(self, placement: Placement) -> Poses:
        physics = self.scene.at_rest().replace(**placement._asdict())
        shapes = pose_shapes(self.scene.model)
        fields = self._call(0, physics, None, {}, jnp.ones((), bool), **shapes)
        return Poses(**{name: fields[name] for name in shapes})

    @property
    def working_bytes(self) -> tuple[int, int]:
        model = self.scene.model
        row = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
        return 0, 8 * (row + model.nsensordata + mujoco.mjtWarning.mjNWARNING.value)

    def _call(
        self,
        steps: int,
        physics: Physics,
        inputs: Inputs | None,
        params: ModelParams,
        where: jax.Array,
        **derived: tuple[int, ...],
    ) -> dict[str, jax.Array]:
        """The integrated fields after `steps` steps, and the `MjData` fields of these shapes."""
        model, state = self.scene.model, {name: getattr(physics, name) for name in INTEGRATED}
        shapes = {name: array.shape for name, array in state.items()} | derived
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        ctrl, xfrc_applied, time = inputs or Inputs(jnp.zeros(model.nu))
        rare = {"xfrc_applied": xfrc_applied, "time": time if model.nplugin else None}
        if physics.mocap is not None:
            rare |= {"mocap_pos": physics.mocap[:, :3], "mocap_quat": physics.mocap[:, 3:]}
        given = {name: x.ravel() for name, x in rare.items() if x is not None}
        row = jnp.hstack([*state.values(), ctrl, *given.values()])
        varied = tuple((name, value.shape) for name, value in params.items())
        simulation = Simulation(model, steps, varied, tuple(derived), tuple(given))
        call = jax.custom_jvp(_host_call(simulation, jax.ShapeDtypeStruct((ends[-1],), row.dtype)))
        call.defjvp(_refuse_gradient)
        packed = call(row, jnp.hstack([jnp.zeros(0), *map(jnp.ravel, params.values())]), where)
        parts = zip(shapes.items(), jnp.split(packed, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}


def _host_call(simulation: Simulation, result: jax.ShapeDtypeStruct) -> Callable[..., jax.Array]:
    """`simulation` as a JAX function of inputs, params and where, which `vmap` calls once."""

    def in_place(_context: object, *buffers: Any) -> None:
        *arrays, where = map(np.asarray, buffers)
        if where.size:  # the axes of nested vmaps merge into one
            out, inputs, params = (x.reshape(where.size, x.shape[-1]) for x in arrays)
            simulation.run(out, inputs, params, where.ravel())

    def by_copy(inputs: Any, params: Any, where: Any) -> np.ndarray:
        out = np.empty(where.shape + result.shape, result.dtype)
        in_place(None, out, inputs, params, where)
        return out

    # Writing into XLA's buffers is faster, but NumPy reaches them only on the CPU.
    if jax.default_backend() == "cpu":
        return buffer_callback(in_place, result, vmap_method="broadcast_all")
    return lambda *args: jax.pure_callback(by_copy, result, *args, vmap_method="broadcast_all")


def _refuse_gradient(*_: object) -> NoReturn:
    raise TypeError("The 'mujoco' engine has no gradients: make the env with engine='mjx'.")
