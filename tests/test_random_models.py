"""One step of seeded random models against `mj_step`, in 64-bit.

`JAXENV_RANDOM_MODELS=2000 pytest -m "" tests/test_random_models.py` runs that many.
"""

import copy
import os

import jax
import mujoco
import numpy as np
import pytest
from random_models import random_model

from jaxenv.physics import Scene, make_engine
from jaxenv.physics.engine import Inputs
from jaxenv.physics.mjx.colliders import CAPSULE, CYLINDER, HFIELD, KNOWN, MESH, SPHERE
from jaxenv.physics.mjx.support import obstacles, word
from jaxenv.physics.scene import MODEL_PARAMS

pytestmark = pytest.mark.usefixtures("quick_compiles")

COUNT = int(os.environ.get("JAXENV_RANDOM_MODELS", 36))
# Equally deep contacts; a tendon's limit of force before an actuator's; dry friction that flips;
# two sensors on one tendon; a weld that holds nothing.
ONCE_WRONG = (369, 755, 941, 1473, 1484)
STATES, TOLERANCE = 24, 1e-6
DEEPEST = 0.035  # m; less than any radius, beyond which MuJoCo's general collider only estimates
SEARCHED = {x for x in KNOWN if x[0] == HFIELD} | {(SPHERE, MESH), (CAPSULE, CYLINDER)}


def scene_of(seed):
    spec = mujoco.MjSpec.from_string(random_model(seed))
    option = spec.option  # MuJoCo's searches run to their end, so that its answer is the model's
    option.tolerance, option.ccd_tolerance, option.ccd_iterations = 0, 1e-14, 500
    return Scene(spec, {})


def varied(model, rng):
    """A copy with other values for some of the fields that may differ between episodes."""
    model, params = copy.copy(model), {}
    for field in MODEL_PARAMS if rng.random() < 0.4 else ():
        is_fixed = field == "body_ipos" and model.body_simple.any()
        if rng.random() < 0.4 and (values := getattr(model, field)).size and not is_fixed:
            values.T[:] *= rng.uniform(0.7, 1.3, len(values))
            params[field] = values.copy()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model, params


def states(model, rng):
    """Thrown about at random, and then left to settle for a while."""
    data, is_pushed = mujoco.MjData(model), rng.random() < 0.3
    for _ in range(10 * STATES):
        mujoco.mj_resetData(model, data)
        mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), rng.uniform(0, 0.2))
        data.qvel, data.act = rng.normal(size=model.nv), rng.uniform(-0.5, 1, model.na)
        data.ctrl = rng.uniform(-1.5, 1.5, model.nu)
        data.mocap_pos += rng.normal(0, 0.05, (model.nmocap, 3))
        data.mocap_quat += rng.normal(0, 0.2, (model.nmocap, 4))
        data.xfrc_applied = is_pushed * rng.normal(size=(model.nbody, 6)) * [3, 3, 3, 0.1, 0.1, 0.1]
        mujoco.mj_step(model, data, rng.integers(1, 80))
        mujoco.mj_forward(model, data)
        mujoco.mj_step(model, after := copy.copy(data))
        is_calm = not after.warning.number.any() and np.abs(data.qvel).max() < 30
        is_calm &= np.abs(after.qvel).max() < 1000  # a blow-up magnifies rounding
        # MuJoCo takes a constraint on a body whose centre cannot move as rigid, to rounding.
        is_posed = data.efc_D.max(initial=0) < 1e12
        if is_calm and is_posed and (data.contact.dist[is_searched(model, data)] > -DEEPEST).all():
            yield data, is_pushed


def is_searched(model, data):
    """Flags the contacts that MuJoCo finds by its general collider."""
    shapes = map(tuple, model.geom_type[data.contact.geom].tolist())
    return np.array([x in SEARCHED for x in shapes], bool)


def differences(seed, engine):
    """The largest of each field and sensor, relative to values beyond 1. None if it is refused."""
    scene, rng = scene_of(seed), np.random.default_rng(seed)
    if obstacles(scene.spec, scene.model, engine):
        return None
    (model, params), starts, ends, slack = varied(scene.model, rng), [], [], []
    for (data, is_pushed), _ in zip(states(model, rng), range(STATES), strict=False):
        fields = {name: getattr(data, name).copy() for name in ("qpos", "qvel", "act")}
        mocap = np.hstack([data.mocap_pos, data.mocap_quat]) if model.nmocap else None
        inputs = Inputs(data.ctrl.copy(), data.xfrc_applied.copy() if is_pushed else None)
        starts.append((scene.at_rest().replace(**fields, mocap=mocap), inputs))
        # MuJoCo searches for a point on a cylinder's rim, and so finds half of its digits.
        shapes = model.geom_type[data.contact.geom].tolist()
        slack.append(100 if [CAPSULE, CYLINDER] in shapes else 1)
        mujoco.mj_step(model, data)
        forces = data.sensordata.copy()
        mujoco.mj_forward(model, data)
        readings = np.where(scene.is_force, forces, data.sensordata)
        ends.append(
            {name: getattr(data, name).copy() for name in fields} | {"sensordata": readings}
        )
    if not starts:
        return None

    step = jax.jit(jax.vmap(make_engine(engine, scene, 1).step, (0, 0, None, None)))
    (physics, inputs), expected = (jax.tree.map(lambda *x: np.stack(x), *x) for x in (starts, ends))
    found, errors = step(physics, inputs, params, True), {}
    for name, values in expected.items():
        errors[name] = np.abs(np.asarray(getattr(found, name)) - values) / np.maximum(
            1, np.abs(values)
        )
    readings = np.split(errors.pop("sensordata"), model.sensor_adr[1:], axis=1)
    for i, kind in enumerate(model.sensor_type):
        errors[f"sensor {i}, a {word(mujoco.mjtSensor(kind))}"] = readings[i]
    return {name: x.max(axis=1, initial=0) / slack for name, x in errors.items()}


@pytest.mark.parametrize(
    ("seed", "engine"),
    [
        pytest.param(i, "mjx" if i % 9 == 8 else "simd", marks=[pytest.mark.slow] * (i >= 1))
        for i in sorted({*range(COUNT), *ONCE_WRONG})
    ],
)
def test_a_random_model_steps_as_in_mujoco_or_is_refused(seed, engine, x64):
    errors = differences(seed, engine) or {}
    assert {name: x.max() for name, x in errors.items() if not x.max() <= TOLERANCE} == {}


def test_few_random_models_are_refused():
    scenes = map(scene_of, range(100))
    assert np.mean([bool(obstacles(x.spec, x.model, "simd")) for x in scenes]) < 0.15
