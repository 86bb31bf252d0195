"""What the engines in JAX share: poses and the readings of position and velocity, from MJX."""

import abc
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import Engine, ModelParams, full_precision
from jaxenv.physics.mjx_boxes import exact_boxes
from jaxenv.physics.mjx_constants import INERTIAL_PARAMS, MassConstants
from jaxenv.physics.mjx_heightfield import exact_heightfields
from jaxenv.physics.mjx_import import exact_hulls, mjx
from jaxenv.physics.mjx_kinematics import Kinematics
from jaxenv.physics.mjx_tree import Tree
from jaxenv.physics.poses import Poses, pose_shapes
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import INTEGRATED, Physics


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    with full_precision(), exact_heightfields(), exact_hulls(), exact_boxes():
        yield


def integrated(source: Physics | mjx.Data) -> dict[str, Any]:
    return {name: getattr(source, name) for name in INTEGRATED}


def reads_contacts(model: mujoco.MjModel) -> bool:
    """Whether a reading of the new state needs its contacts."""
    is_force = model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
    return bool((model.sensor_type[~is_force] == mujoco.mjtSensor.mjSENS_CONTACT).any())


class Nominal:
    """MJX's model and blank data, on the host so that they are bound to no device."""

    def __init__(self, model: mujoco.MjModel) -> None:
        with jax.ensure_compile_time_eval():
            both = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
        self.model, self.data = jax.tree.map(np.asarray, both)
        self.kinematics, self.tree = Kinematics(model), Tree(model)
        self.mass_constants = MassConstants(model)


class MjxReader(Engine):
    """All of an engine but its `step`."""

    def __init__(self, scene: Scene, substeps: int) -> None:
        super().__init__(scene, substeps)
        # Jitted so that every program and every task on this scene shares one trace.
        self._read = jax.jit(self._trace_read)

    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        return self._read(physics, params)

    def locate(self, qpos: jax.Array) -> Poses:
        with tracing():
            model, data = self._build({})
            data = data.replace(qpos=qpos)
            for stage in (self._positions, mjx.camlight):
                data = stage(model, data)
        shapes = pose_shapes(self.scene.model)
        return Poses(**{name: getattr(data, name).reshape(shape) for name, shape in shapes.items()})

    def _trace_read(self, physics: Physics, params: ModelParams) -> Physics:
        with tracing():
            model, data = self._build(params)
            return self._with_readings(model, data, physics.replace(sensordata=data.sensordata))

    @staticmethod
    @abc.abstractmethod
    def _adapted(model: mujoco.MjModel) -> mujoco.MjModel:
        """The scene's model as MJX is to have it."""

    @classmethod
    @functools.lru_cache(maxsize=16)
    def _nominal_of(cls, model: mujoco.MjModel) -> Nominal:
        return Nominal(cls._adapted(model))

    @property
    def _nominal(self) -> Nominal:
        return self._nominal_of(self.scene.model)

    def _positions(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        nominal = self._nominal
        data = nominal.tree.com_pos(model, nominal.kinematics(data, model.body_ipos))
        return mjx.transmission(model, mjx.tendon(model, data))

    def _with_readings(self, model: mjx.Model, blank: mjx.Data, physics: Physics) -> Physics:
        """Adds position and velocity readings. XLA drops the stages that no sensor needs."""
        data = blank.replace(sensordata=physics.sensordata, **integrated(physics))
        if not self.scene.is_force.all():
            data = mjx.camlight(model, self._positions(model, data))
            data = mjx.collision(model, data) if reads_contacts(self.scene.model) else data
            for stage in (mjx.sensor_pos, self._nominal.tree.com_vel, mjx.sensor_vel):
                data = stage(model, data)
        return physics.replace(sensordata=data.sensordata)

    def _model_fields(self, params: ModelParams) -> dict[str, jax.Array]:
        # Derived at every step, not stored, so that an edited state cannot hold stale values.
        derived = self._nominal.mass_constants(params) if INERTIAL_PARAMS & set(params) else {}
        return self.scene.whole_params(params) | derived

    def _build(self, params: ModelParams) -> tuple[mjx.Model, mjx.Data]:
        model, data = jax.tree.map(jnp.asarray, (self._nominal.model, self._nominal.data))
        return model.replace(**self._model_fields(params)), data
