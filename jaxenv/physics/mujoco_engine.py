"""The `mujoco` engine: one host callback into C MuJoCo for a whole batch."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxenv.physics.engine import Engine, ModelParams
from jaxenv.physics.poses import Poses, pose_shapes
from jaxenv.physics.simulator import simulate
from jaxenv.physics.state import INTEGRATED, Physics

Arrays = dict[str, Any]


class MujocoEngine(Engine):
    name = "mujoco"

    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        if not physics.sensordata.size:
            return physics
        inputs = {"qpos": physics.qpos, "qvel": physics.qvel, "act": physics.act}
        sensordata = self._call(0, inputs, params, where, self._sensor_shape)["sensordata"]
        # No forces were computed, so those slots hold another simulation's values.
        return physics.replace(sensordata=jnp.where(self.scene.is_force, 0.0, sensordata))

    def step(
        self, physics: Physics, ctrl: jax.Array, params: ModelParams, where: jax.Array
    ) -> Physics:
        inputs = {name: getattr(physics, name) for name in INTEGRATED} | {"ctrl": ctrl}
        shapes = {name: inputs[name].shape for name in INTEGRATED} | self._sensor_shape
        return physics.replace(**self._call(self.substeps, inputs, params, where, shapes))

    def locate(self, qpos: jax.Array) -> Poses:
        everywhere, shapes = jnp.ones((), bool), pose_shapes(self.scene.model)
        return Poses(**self._call(0, {"qpos": qpos}, {}, everywhere, shapes))

    @property
    def _sensor_shape(self) -> dict[str, tuple[int, ...]]:
        return {"sensordata": (self.scene.model.nsensordata,)}

    def _call(
        self, steps: int, inputs: Arrays, params: ModelParams, where: jax.Array, wanted: Arrays
    ) -> Arrays:
        """The `MjData` fields whose shapes are in `wanted`, after `steps` steps."""
        model = self.scene.model
        outputs = {name: jnp.zeros(shape) for name, shape in wanted.items()}
        shapes = {
            name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in _filled(outputs).items()
        }
        call = jax.custom_jvp(_host_call(functools.partial(_on_host, model, steps), shapes))
        call.defjvp(_refuse_gradient)
        return outputs | call(_filled(inputs), _filled(dict(params)), where)


def _filled(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if array.size}


def _host_call(fill: Callable[..., None], shapes: Arrays) -> Callable[..., Arrays]:
    """Makes `fill(outputs, inputs, params, where)` a JAX function that `vmap` calls once."""

    def in_place(_context: object, *buffers: Any) -> None:
        fill(*buffers)

    def by_copy(inputs: Arrays, params: Arrays, where: np.ndarray) -> Arrays:
        outputs = {name: np.empty(where.shape + x.shape, x.dtype) for name, x in shapes.items()}
        fill(outputs, inputs, params, where)
        return outputs

    # Writing into XLA's buffers is faster, but NumPy reaches them only on the CPU.
    if jax.default_backend() == "cpu":
        return buffer_callback(in_place, shapes, vmap_method="broadcast_all")
    return lambda *args: jax.pure_callback(by_copy, shapes, *args, vmap_method="broadcast_all")


def _on_host(
    model: mujoco.MjModel, steps: int, outputs: Arrays, inputs: Arrays, params: Arrays, where: Any
) -> None:
    where = np.asarray(where)
    if not where.size:
        return

    def rows(buffers: Arrays) -> dict[str, np.ndarray]:
        """Views with the axes of nested `vmap`s merged into one."""
        arrays = {name: np.asarray(buffer) for name, buffer in buffers.items()}
        return {name: x.reshape(where.size, *x.shape[where.ndim :]) for name, x in arrays.items()}

    simulate(model, steps, rows(inputs), rows(params), where.reshape(-1), rows(outputs))


def _refuse_gradient(*_: object) -> NoReturn:
    raise TypeError("The 'mujoco' engine has no gradients: make the env with engine='mjx'.")
