"""The `warp` engine against the other two, on whichever device Warp has."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from test_engines import ACTIONS, ARM, Arm, plain_mujoco, run
from toys import KEY, Puck, assert_same, batch_reset

import jaxenv
from jaxenv.cli import main
from jaxenv.physics.scene import MODEL_PARAMS

pytestmark = pytest.mark.usefixtures("quick_compiles")


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "warp", None)
    assert main(["train", "pendulum-swingup", "--engine", "warp"]) == 1
    assert "pip install 'mujoco-mjx[warp]'" in capsys.readouterr().err
    assert main(["check", "pendulum-swingup", "--engine", "warp"]) == 1
    assert "pip install 'mujoco-mjx[warp]'" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "verdict"),
    [
        ("", "It can run"),
        ('solver="PGS"', "Warp cannot run"),
    ],
)
def test_check_says_whether_warp_can_run_a_model(option, verdict, capsys):
    body = '<worldbody><body><joint/><geom size="1"/></body></worldbody>'
    Path("model.xml").write_text(f"<mujoco><option {option}/>{body}</mujoco>")
    assert main(["check", "model.xml", "--engine", "warp"]) == bool(option)
    assert verdict in capsys.readouterr().out


@pytest.mark.slow
def test_state_and_readings_match_plain_mujoco_with_each_envs_own_model():
    """With the sensors whose types mujoco-mjx 4.2.0 cannot pass to Warp."""
    xml = ARM.replace("<sensor>", '<sensor><subtreelinvel body="foot"/>')
    env = jaxenv.make(Arm(xml=xml), engine="warp")
    start, models = env.reset(KEY), [env.mj_model for _ in MODEL_PARAMS]
    for field, model in zip(MODEL_PARAMS, models, strict=True):
        getattr(model, field)[:] *= 2
        mujoco.mj_setConst(model, mujoco.MjData(model))
    params = {x: np.float32([getattr(model, x) for model in models]) for x in MODEL_PARAMS}
    found = jax.vmap(lambda x: run(env, start.replace(model_params=x), ACTIONS).physics)(params)
    for index, model in enumerate(models):
        data = plain_mujoco(model, start, ACTIONS, 3)
        assert_same(found.qpos[index], data.qpos, atol=1e-4)
        np.testing.assert_allclose(found.sensordata[index], data.sensordata, rtol=1e-2, atol=1e-2)


@pytest.mark.slow
def test_a_robots_steps_agree_on_all_engines():
    exact = jaxenv.autoreset(jaxenv.make("go2-joystick", engine="mujoco"))
    steps = {x: jax.jit(jax.vmap(exact.replace(engine=x).step)) for x in ("mujoco", "mjx", "warp")}
    state, errors, ends = batch_reset(exact, 4), [], 0
    state = state.replace(episode_steps=exact.episode_length - jnp.arange(1, 5) * 8)
    for action in np.random.default_rng(0).uniform(-1, 1, (40, 4, 12)).astype(np.float32):
        after = {engine: step(state, action) for engine, step in steps.items()}
        *others, found = (np.c_[x.physics.qpos, x.obs["critic"], x.reward] for x in after.values())
        errors.append(np.abs(found - np.array(others)).max(axis=-1))
        state, ends = after["warp"], ends + after["warp"].done.sum()
        assert not state.diverged.any()
    assert ends >= 4
    assert (np.quantile(errors, 0.9, axis=(0, 2)) < 1e-3).all()


class Raft(Puck):
    """Rests on 24 balls."""

    def scene(self):
        spec = super().scene()
        spec.option.timestep = 0.002
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, -1])
        spec.body("puck").add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[0, 0, 1])
        for index in range(24):
            spec.body("puck").add_geom(size=[0.01, 0, 0], pos=[index / 10, 0, -0.991])
        return spec


@pytest.mark.slow
def test_an_overflow_ends_the_episode_and_names_the_option_that_mends_it():
    def stepped(**options):
        env = jaxenv.make(Raft(), **options)
        state = jax.block_until_ready(jax.vmap(env.step)(batch_reset(env, 2), np.ones((2, 1))))
        jax.effects_barrier()
        return state

    with pytest.warns(RuntimeWarning, match="warp_contacts=24"):
        assert stepped(engine="warp", warp_contacts=12).diverged.all()
    assert_same(stepped(engine="warp", warp_contacts=24).obs, stepped(engine="mujoco").obs, 1e-5)


@pytest.mark.slow
def test_what_warp_lacks_names_the_remedy():
    env = jaxenv.make(Puck(), engine="warp")
    with pytest.raises(TypeError, match="engine='mjx'"):
        jax.grad(lambda action: env.step(env.reset(KEY), action).physics.qvel[0])(jnp.zeros(1))
    with jax.enable_x64(), pytest.raises(ValueError, match="32-bit only"):
        env.step(env.reset(KEY), np.zeros(1))
