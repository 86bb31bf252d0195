"""What the engines in JAX share: poses and the readings of position and velocity."""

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
from jaxenv.physics.mjx.forces import Forces
from jaxenv.physics.mjx.integrators import Integrator
from jaxenv.physics.mjx.kinematics import Kinematics
from jaxenv.physics.mjx.loops import ROLLED, WIDE, Loops
from jaxenv.physics.mjx.model import solver_model
from jaxenv.physics.mjx.rangefinders import with_ranges
from jaxenv.physics.mjx.tree import KinematicTree
from jaxenv.physics.poses import Placement, Poses, pose_shapes
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import INTEGRATED, Physics

# MJX cuts short the search for a tendon's path within a geom.
_AS_IN_MUJOCO = {
    "_impl.wrap_inside_maxiter": 20,
    "_impl.wrap_inside_tolerance": 1e-6,
    "_impl.wrap_inside_z_init": 1 - 1e-7,
}


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """A user's strict settings are for their own code."""
    with full_precision(), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def integrated(source: Physics | mjx.Data) -> dict[str, Any]:
    return {name: getattr(source, name) for name in INTEGRATED}


def placed(data: mjx.Data, placement: Placement) -> mjx.Data:
    qpos, mocap = placement
    if mocap is not None:
        data = data.replace(mocap_pos=mocap[:, :3], mocap_quat=mocap[:, 3:])
    return data.replace(qpos=qpos)


def _bare(model: mujoco.MjModel) -> mujoco.MjModel:
    """Without what is computed here, which MJX might refuse or prepare for."""
    model, sensors = copy.copy(model), mujoco.mjtSensor
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model.geom_contype[:] = model.geom_conaffinity[:] = 0
    model.geom_type[:] = mujoco.mjtGeom.mjGEOM_SPHERE
    ours = sensors.mjSENS_CONTACT, sensors.mjSENS_TOUCH, sensors.mjSENS_RANGEFINDER
    is_ours = np.isin(model.sensor_type, [x.value for x in ours])
    model.sensor_type[is_ours], model.sensor_needstage[is_ours] = sensors.mjSENS_CLOCK, 0
    return model


class Nominal:
    """MJX's model and blank data, on the host so that they are bound to no device."""

    def __init__(self, model: mujoco.MjModel, loops: Loops) -> None:
        self.source, bare = model, _bare(model)
        options = {"impl": "jax", "device": jax.local_devices()[0]}  # MJX would take process 0's
        with jax.ensure_compile_time_eval():
            both = mjx.put_model(bare, **options), mjx.make_data(bare, **options)
        self.model, self.data = jax.tree.map(np.asarray, both)
        self.model = self.model.tree_replace(_AS_IN_MUJOCO)
        self.kinematics, self.tree = Kinematics(model, loops), KinematicTree(model)
        self.forces = Forces(model)
        self.integrator = Integrator(model, self.tree, self.forces, loops)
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
    def locate(self, placement: Placement) -> Poses:
        model, data = self._build({})
        data = mjx.camlight(model, self._positions(model, placed(data, placement)))
        shapes = pose_shapes(self.scene.model)
        return Poses(**{name: getattr(data, name).reshape(shape) for name, shape in shapes.items()})

    @tracing()
    def _trace_read(self, physics: Physics, params: ModelParams) -> Physics:
        return self._with_readings(
            physics.replace(sensordata=jnp.zeros_like(physics.sensordata)), params
        )

    @classmethod
    @functools.lru_cache(maxsize=16)
    def _nominal_of(cls, model: mujoco.MjModel) -> Nominal:
        return Nominal(solver_model(model), cls._loops)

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
        data = placed(data, physics.placement)
        data = data.replace(sensordata=physics.sensordata, **integrated(physics))
        for stage in (
            self._positions,
            mjx.camlight,
            mjx.sensor_pos,
            nominal.tree.com_vel,
            mjx.sensor_vel,
        ):
            data = stage(model, data)
        data = with_ranges(nominal.source, data, self._loops)
        return physics.replace(sensordata=nominal.contact_sensors.of_state(model, data))

    def _model_fields(self, params: ModelParams) -> dict[str, jax.Array]:
        # Derived at every step, not stored, so that an edited state cannot hold stale values.
        derived = self._nominal.mass_constants(params) if INERTIAL_PARAMS & set(params) else {}
        return self.scene.whole_params(params) | derived

    def _build(self, params: ModelParams) -> tuple[mjx.Model, mjx.Data]:
        model, data = jax.tree.map(jnp.asarray, (self._nominal.model, self._nominal.data))
        return model.replace(**self._model_fields(params)), data
