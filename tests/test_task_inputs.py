"""Keyframes, activations, mocap bodies, applied forces and contact forces, against plain MuJoCo."""

import io

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, TINY, assert_same, batch_reset, puck_x

import jaxenv

pytestmark = pytest.mark.usefixtures("quick_compiles")

YARD = """<mujoco><option timestep=".005" tolerance="0"/>
  <worldbody><camera name="front" pos="0 -3 .3" xyaxes="1 0 0 0 0 1"/>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="post" mocap="true" pos="-1 0 2"><geom size=".01"/></body>
    <body name="hand" mocap="true" pos="0 0 .3"><geom name="hand" size=".2" rgba="1 0 0 1"/></body>
    <body name="crate" pos=".29 0 .199"><freejoint name="crate"/>
      <geom name="crate" type="box" size=".1 .1 .2" mass="2" rgba="0 0 1 1"/></body>
    <body name="arm" pos="0 1 1"><joint name="j" axis="0 1 0"/>
      <geom size=".05" pos=".1 0 0"/></body>
  </worldbody>
  <actuator><motor name="plain" joint="j"/>
    <general name="slow" joint="j" dyntype="filter"/></actuator>
  <keyframe><key name="first"/><key name="raised" qpos=".5 0 .4 1 0 0 0 .7" qvel="1 0 0 0 0 0 -2"
    act=".6" mpos="1 1 1 -.5 0 .5" mquat="1 0 0 0 0 1 0 0"/></keyframe></mujoco>"""


class Yard(jaxenv.Task):
    substeps: int = 4
    episode_length: int = 10

    def scene(self):
        return mujoco.MjSpec.from_string(YARD)

    def readings(self):
        return {
            "hand": jaxenv.Reading("framepos", body="hand"),
            "load": jaxenv.Reading("contact_force", body="crate"),
            "push": jaxenv.Reading("contact_force", geom=["crate"], relative_to="hand"),
        }

    def begin(self, key, persistent):
        return jaxenv.Start()

    def observe(self, now, key):
        return now.physics.qpos

    def reward_terms(self, before, now):
        return {"none": 0.0}


class Busy(Yard):
    def begin(self, key, persistent):
        place = jax.random.uniform(key, minval=-0.01, maxval=0.01)
        return jaxenv.Start(mocap={"hand": (place, 0, 0.3)}, act={"slow": 0.5})

    def mocap_poses(self, before, action):
        return {"hand": before["hand"].at[0].add(0.01 * action[0])}

    def applied_forces(self, before, action):
        return {"crate": (0, 3 * action[1], 0), "arm": jnp.array([0, 0, 1, 0, 0.1, 0])}


def starting(**fields):
    class Own(Yard):
        def begin(self, key, persistent):
            return jaxenv.Start(**{k: x(key) if callable(x) else x for k, x in fields.items()})

    return jaxenv.make(Own(), engine="mujoco")


def assert_moves_as_in_mujoco(engine, tolerance):
    env = jaxenv.make(Busy(), engine=engine)
    state, data = env.reset(KEY), mujoco.MjData(model := env.mj_model)
    data.mocap_pos[1], data.act[0], pushes = state.physics.mocap[1, :3], 0.5, []
    for action in np.random.default_rng(0).uniform(0, 1, (8, 2)):
        state, data.ctrl = env.step(state, action), action
        data.mocap_pos[1, 0] += 0.01 * action[0]
        data.xfrc_applied[3:] = (0, 3 * action[1], 0, 0, 0, 0), (0, 0, 1, 0, 0.1, 0)
        mujoco.mj_step(model, data, 4)
        forces = {"floor": np.zeros(3), "hand": np.zeros(3)}
        for i, contact in enumerate(data.contact):
            mujoco.mj_contactForce(model, data, i, own := np.zeros(6))
            forces[model.geom(contact.geom1).name] += own[:3] @ contact.frame.reshape(3, 3)
        physics = state.physics
        assert_same((physics.qpos, physics.act), (data.qpos, data.act), tolerance)
        assert_same(physics.reading("hand"), data.mocap_pos[1], tolerance)
        found = physics.reading("load"), physics.reading("push")
        assert_same(found, (sum(forces.values()), forces["hand"][None]), 1e3 * tolerance)
        pushes.append(forces["hand"][0])
    assert max(pushes) > 1


def test_mocap_bodies_and_applied_forces_act_as_in_mujoco(engine, x64):
    assert_moves_as_in_mujoco(engine, 1e-8)


@pytest.mark.slow
def test_they_act_so_on_warp_too():
    assert_moves_as_in_mujoco("warp", 2e-4)


@pytest.mark.slow
def test_such_a_task_keeps_the_contract():
    class Varied(Busy):
        def begin(self, key, persistent):
            start = super().begin(key, persistent)
            return jaxenv.Start(qpos={"j": start.mocap["hand"][0]}, mocap=start.mocap)

    jaxenv.testing.check_task(Varied(), engines=["mujoco", "simd"])


@pytest.mark.parametrize("keyframe", ["raised", 1, lambda key: jax.random.randint(key, (), 1, 2)])
def test_an_episode_starts_from_a_keyframe_with_changes(keyframe):
    env = starting(keyframe=keyframe, qpos={"j": 0.1}, mocap={"post": (2, 2, 2)})
    physics, data = env.reset(KEY).physics, mujoco.MjData(env.mj_model)
    mujoco.mj_resetDataKeyframe(env.mj_model, data, 1)
    data.qpos[7], data.mocap_pos[0] = 0.1, 2
    expected = data.qpos, data.qvel, data.act, np.c_[data.mocap_pos, data.mocap_quat]
    assert_same((physics.qpos, physics.qvel, physics.act, physics.mocap), expected, 1e-7)
    assert_same(physics.reading("hand"), data.mocap_pos[1])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"keyframe": "rased"}, "Did you mean 'raised'"),
        ({"keyframe": 2}, "has 2 keyframes"),
        ({"keyframe": 0.5}, "a name or an index"),
        ({"act": {"plain": 1}}, "actuator with an activation 'plain'"),
        ({"act": np.ones(2)}, r"shape \(1,\)"),
        ({"mocap": {"crate": (0, 0, 0)}}, "mocap body 'crate'"),
        ({"mocap": {"hand": (0, 0, 0, 1)}}, r"\(3,\) or \(7,\)"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        starting(**fields)


def test_each_env_has_its_own_mocap_poses_and_a_snapshot_keeps_them():
    env, file = jaxenv.make(Busy(), engine="mujoco"), io.BytesIO()
    state = jax.vmap(env.step)(batch_reset(env, 3), np.ones((3, 2)))
    assert len(set(state.physics.reading("hand")[:, 0].tolist())) == 3
    jaxenv.save_state(file, env, state)
    assert_same(jaxenv.load_state(io.BytesIO(file.getvalue()), env), state)


def test_a_task_that_leaves_mocap_bodies_alone_has_none_in_its_state():
    state = jaxenv.make(Yard(), engine="mujoco").reset(KEY)
    assert state.physics.mocap is None
    assert_same(state.physics.reading("hand"), np.array([0, 0, 0.3]), 1e-7)


def test_pictures_and_videos_show_a_mocap_body_where_it_is(engine):
    env = starting(mocap={"hand": (-0.8, 0, 0.3)}).replace(engine=engine)
    state = env.reset(KEY)
    traced = jax.jit(lambda state: jaxenv.draw(env, state, **TINY))(state)
    pictures = np.stack([jaxenv.draw(env, state, **TINY), traced])
    np.testing.assert_allclose(puck_x(pictures), -0.8, atol=0.03)
    episode = jaxenv.record(env, lambda obs, key: jnp.zeros(2), KEY).episodes()[0]
    np.testing.assert_allclose(puck_x(np.array(episode.frames(**TINY))), -0.8, atol=0.03)


PID = """<mujoco><extension><plugin plugin="mujoco.pid"/></extension>
  <worldbody><body><joint name="j" damping=".5"/><geom size=".1"/></body></worldbody>
  <actuator><plugin joint="j" plugin="mujoco.pid" actdim="1" ctrlrange="-1 1">
    <config key="kp" value="10"/><config key="slewmax" value=".5"/></plugin></actuator></mujoco>"""


def test_a_plugin_is_given_the_episodes_time(x64):
    class Slewed(Yard):
        def scene(self):
            return mujoco.MjSpec.from_string(PID)

        def readings(self):
            return {}

    env = jaxenv.make(Slewed())
    state, data = env.reset(KEY), mujoco.MjData(env.mj_model)
    for data.ctrl in [0] + [1] * 8:
        state = env.step(state, data.ctrl.copy())
        mujoco.mj_step(env.mj_model, data, 4)
    assert 0 < data.qpos[0] < 0.05
    assert_same(state.physics.qpos, data.qpos, 1e-12)
