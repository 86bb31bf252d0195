"""Randomisation and export, for every kind of actuator."""

import io
import json
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY, QUIET, assert_same, small

import jaxenv
from jaxenv.sim2real import randomize

pytestmark = pytest.mark.usefixtures("quick_compiles")

RIG = """<mujoco><worldbody>
  <body name="table" pos="0 0 -1"><geom type="box" size=".5 .5 .05"/></body>
  <body><joint name="j" axis="0 1 0"/><geom size=".05" pos=".2 0 0"/></body>
  </worldbody><actuator>{}</actuator></mujoco>"""
KINDS = {
    "motor": "",
    "position": 'kp="3" kv=".2"',
    "velocity": 'kv=".5"',
    "intvelocity": 'kp="3" kv=".2" actrange="-1 1"',
    "damper": 'kv="2" ctrlrange="0 1"',
    "cylinder": 'area="2" bias="1 -2 -.3"',
    "muscle": 'lengthrange="-.2 .5"',
    "pid": 'kp="2" kv=".2" ki="3" input="pos vel ff"',
}


class Rig(jaxenv.Task):
    episode_length: int = 8
    kinds: tuple[str, ...] = ("motor",)
    quantity: str = "gains"

    def scene(self):
        actuators = (f'<{x} name="{x}" joint="j" {KINDS[x]}/>' for x in self.kinds)
        return mujoco.MjSpec.from_string(RIG.format("".join(actuators)))

    def randomize(self, key, persistent):
        return randomize(self.model, key, {self.quantity: {"*": (0.01, 0.02)}})

    def begin(self, key, persistent):
        return jaxenv.Start()

    def observe(self, now, key):
        return now.physics.qpos

    def reward_terms(self, before, now):
        return {"none": 0.0}


def force(model, gains, speed, ctrl):
    for field, values in gains.items():
        getattr(model, field)[:, : values.shape[1]] = values
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.act, data.ctrl = 0.3, speed, 0.7, ctrl
    data.ctrl[2:] = 0  # a feed-forward force has no gain
    mujoco.mj_forward(model, data)
    return data.actuator_force[0]


@pytest.mark.parametrize("kind", KINDS)
def test_gains_scale_an_actuators_force_and_nothing_else(kind):
    model = Rig(kinds=(kind,)).scene().compile()
    nominal, doubled = force(model, {}, 0.4, 0.6), randomize(model, KEY, {"gains": {"*": (2, 2)}})
    assert abs(nominal) > 0.01
    assert force(model, doubled, 0.4, 0.6) == pytest.approx(2 * nominal, rel=1e-5)


def test_a_velocity_servo_keeps_its_set_point():
    model = Rig(kinds=("velocity",)).scene().compile()
    gains = randomize(model, KEY, {"gains": {"*": (0.5, 2)}})
    assert abs(gains["actuator_gainprm"][0, 0] - 0.5) > 0.01
    assert force(model, gains, speed=10, ctrl=10) == 0


def test_a_snapshot_with_fewer_columns_of_gains_gets_the_models():
    env, file = jaxenv.make(Rig(kinds=("position", "muscle")), engine="mujoco"), io.BytesIO()
    jaxenv.save_state(file, env, state := env.reset(KEY))
    arrays = dict(np.load(io.BytesIO(file.getvalue())))
    cut = {k: x[:, :1] for k, x in arrays.items() if k.endswith("gainprm")}
    np.savez("old.npz", **arrays | cut)
    loaded = jaxenv.load_state("old.npz", env)
    expected = np.c_[
        state.model_params["actuator_gainprm"][:, 0], env.mj_model.actuator_gainprm[:, 1:4]
    ]
    assert_same(loaded.model_params["actuator_gainprm"], expected, 1e-6)
    assert not jaxenv.autoreset(env).step(loaded, np.zeros(2)).diverged


def test_every_centre_of_mass_can_vary_beside_a_fixed_table(x64):
    envs = (jaxenv.make(Rig(quantity="centre_of_mass"), engine=x) for x in ("mujoco", "simd"))
    first, second = (env.step(env.reset(KEY), np.zeros(1)) for env in envs)
    assert not first.diverged
    assert_same(first.physics.qvel, second.physics.qvel, 1e-12)


def test_an_export_has_a_row_for_each_input_of_an_actuator(no_curves):
    env = jaxenv.make(Rig(kinds=("pid", "motor")))
    run = jaxenv.train(env, small("ppo"), total_steps=512, out="run", eval_video=False, **QUIET)
    jaxenv.export(run, "out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert manifest["actuators"] == ["pid"] * 3 + ["motor"]
    assert manifest["stiffness"] == [2, 2, 2, None]
    assert manifest["action"]["size"] == jax.eval_shape(env.reset, KEY).action.size == 4
