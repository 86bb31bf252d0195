"""What the engines in JAX share: poses and the readings of position and velocity."""

import abc
import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.engine import Engine, ModelParams, full_precision
from jaxenv.physics.mjx import pairs
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.constants import INERTIAL_PARAMS, MassConstants
from jaxenv.physics.mjx.contact_sensors import ContactSensors
from jaxenv.physics.mjx.kinematics import Kinematics
from jaxenv.physics.mjx.loops import ROLLED, WIDE, Loops
from jaxenv.physics.mjx.tree import Tree
from jaxenv.physics.poses import Poses, pose_shapes
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import INTEGRATED, Physics


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """A user's strict settings are for their own code."""
    with full_precision(), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def integrated(source: Physics | mjx.Data) -> dict[str, Any]:
    return {name: getattr(source, name) for name in INTEGRATED}


def reads_contacts(model: mujoco.MjModel) -> bool:
    """Whether a reading of the new state needs its contacts."""
    is_force = model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
    return bool((model.sensor_type[~is_force] == mujoco.mjtSensor.mjSENS_CONTACT).any())


class Nominal:
    """MJX's model and blank data, on the host so that they are bound to no device."""

    def __init__(self, model: mujoco.MjModel, loops: Loops) -> None:
        self.source, bare = model, copy.copy(model)
        bare.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT  # they are found here
        options = {"impl": "jax", "device": jax.local_devices()[0]}  # MJX would take process 0's
        with jax.ensure_compile_time_eval():
            both = mjx.put_model(bare, **options), mjx.make_data(bare, **options)
        self.model, self.data = jax.tree.map(np.asarray, both)
        self.kinematics, self.tree = Kinematics(model, loops), Tree(model)
        self.mass_constants = MassConstants(model, loops)
        self.groups = pairs.groups(model, by_branch=loops is ROLLED)
        self.contact_sensors = ContactSensors(model, self.groups, loops)


class MjxReader(Engine):
    """All of an engine but its `step`."""

    _loops: ClassVar[Loops] = WIDE

    def __init__(self, scene: Scene, substeps: int) -> None:
        super().__init__(scene, substeps)
        # Jitted so that every program and every task on this scene shares one trace.
        self._with_readings = jax.jit(self._trace_readings)
        self._read = jax.jit(self._trace_read)

    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        return self._read(physics, params)

    @tracing()
    def locate(self, qpos: jax.Array) -> Poses:
        model, data = self._build({})
        data = mjx.camlight(model, self._positions(model, data.replace(qpos=qpos)))
        shapes = pose_shapes(self.scene.model)
        return Poses(**{name: getattr(data, name).reshape(shape) for name, shape in shapes.items()})

    @tracing()
    def _trace_read(self, physics: Physics, params: ModelParams) -> Physics:
        return self._with_readings(
            physics.replace(sensordata=jnp.zeros_like(physics.sensordata)), params
        )

    @staticmethod
    @abc.abstractmethod
    def _adapted(model: mujoco.MjModel) -> mujoco.MjModel:
        """The scene's model as MJX is to have it."""

    @classmethod
    @functools.lru_cache(maxsize=16)
    def _nominal_of(cls, model: mujoco.MjModel) -> Nominal:
        return Nominal(cls._adapted(model), cls._loops)

    @property
    def _nominal(self) -> Nominal:
        return self._nominal_of(self.scene.model)

    def _positions(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        nominal = self._nominal
        data = nominal.tree.com_pos(model, nominal.kinematics(data, model.body_ipos))
        return mjx.transmission(model, mjx.tendon(model, data))

    def _trace_readings(self, physics: Physics, params: ModelParams) -> Physics:
        """Adds position and velocity readings. Compilers drop the stages that no sensor needs."""
        if self.scene.is_force.all():
            return physics
        nominal, (model, data) = self._nominal, self._build(params)
        data = data.replace(sensordata=physics.sensordata, **integrated(physics))
        for stage in (
            self._positions,
            mjx.camlight,
            mjx.sensor_pos,
            nominal.tree.com_vel,
            mjx.sensor_vel,
        ):
            data = stage(model, data)
        return physics.replace(sensordata=nominal.contact_sensors.of_state(model, data))

    def _model_fields(self, params: ModelParams) -> dict[str, jax.Array]:
        # Derived at every step, not stored, so that an edited state cannot hold stale values.
        derived = self._nominal.mass_constants(params) if INERTIAL_PARAMS & set(params) else {}
        return self.scene.whole_params(params) | derived

    def _build(self, params: ModelParams) -> tuple[mjx.Model, mjx.Data]:
        model, data = jax.tree.map(jnp.asarray, (self._nominal.model, self._nominal.data))
        return model.replace(**self._model_fields(params)), data
