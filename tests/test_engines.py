"""Both engines against plain MuJoCo, and under JAX's transforms."""

import concurrent.futures
import copy
import types

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, Puck, assert_same, batch_reset

import jaxenv
from jaxenv.physics.mjx.constants import MassConstants
from jaxenv.physics.mjx.kinematics import Kinematics
from jaxenv.physics.mjx.loops import ROLLED, WIDE
from jaxenv.physics.mujoco import simulator
from jaxenv.physics.scene import MODEL_PARAMS

pytestmark = pytest.mark.usefixtures("quick_compiles")

ARM = """
<mujoco>
  <option timestep="0.004"/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" friction="0.1"/>
    <body name="foot" pos="0 0 0.098">
      <joint name="x" type="slide" axis="1 0 0" damping="0.1"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <geom name="foot" size="0.1" mass="2" friction="0.3"/>
      <site name="sole" size="0.11"/>
      <body name="arm" pos="0 0 0.4">
        <joint name="hinge" axis="0 1 0" armature="0.01" stiffness="1" damping="0.1"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02" mass="0.5" contype="0"/>
        <site name="tip" pos="0.2 0 0"/><camera name="eye" pos="0.1 0 0.1"/>
      </body>
    </body>
    <body name="ball" pos="1 0 0.049"><freejoint/>
      <geom name="ball" size="0.05" contype="0" conaffinity="0"/>
      <inertial pos="0.01 0 0" mass="1" diaginertia="1e-3 2e-3 2.5e-3"/></body>
    <body name="slider" pos="2 0 1" simple="false">
      <joint name="lone" type="slide"/><geom size="0.05"/></body>
  </worldbody>
  <contact><pair geom1="floor" geom2="ball"/></contact>
  <tendon><fixed name="link">
    <joint joint="x" coef="1"/><joint joint="hinge" coef="2"/>
  </fixed></tendon>
  <actuator>
    <general name="push" joint="x" gear="20" dyntype="filter" dynprm="0.02"/>
    <position name="bend" joint="hinge" kp="3"/>
  </actuator>
  <sensor>
    <jointvel name="own" joint="hinge"/><framelinacc objtype="camera" objname="eye"/>
  </sensor>
</mujoco>"""


class Arm(jaxenv.Task):
    """Contacts, activations, a free joint, and readings of every stage."""

    substeps: int = 3
    xml: str = ARM

    def scene(self):
        return mujoco.MjSpec.from_string(self.xml)

    def readings(self):
        return {
            "tip": jaxenv.Reading("framepos", site="tip", relative_to="foot"),
            "speeds": jaxenv.Reading("framelinvel", site=("tip", "sole")),
            "grounded": jaxenv.Reading("contact", geom="foot", relative_to="floor"),
            "touch": jaxenv.Reading("touch", site="sole"),
            "acceleration": jaxenv.Reading("accelerometer", site="tip"),
            "effort": jaxenv.Reading("actuatorfrc", actuator=("push", "bend")),
        }

    def randomize(self, key, persistent):
        return {field: getattr(self.model, field) for field in MODEL_PARAMS}

    def begin(self, key, persistent):
        return jaxenv.Start(qvel=0.5 * jax.random.uniform(key, (self.model.nv,)).at[(1, 5),].set(0))

    def observe(self, now, key):
        return now["tip"]

    def reward_terms(self, before, now):
        return {"speed": now["own"]}


def plain_mujoco(model, state, actions, substeps):
    """The MjData after `actions`: forces from the last substep, the rest from the new state."""
    data = mujoco.MjData(model)
    data.qpos, data.qvel = state.physics.qpos, state.physics.qvel
    for action in actions:
        data.ctrl = action
        mujoco.mj_step(model, data, substeps)
    mujoco.mj_step1(model, data)
    return data


@jax.jit
def run(env, state, actions):
    return jax.lax.scan(lambda state, action: (env.step(state, action), None), state, actions)[0]


ACTIONS = np.random.default_rng(0).uniform(-1, 1, (20, 2))


def test_state_and_readings_match_plain_mujoco_in_64_bit(engine, x64):
    env = jaxenv.make(Arm(), engine=engine)
    start = env.reset(KEY)
    state, data = run(env, start, ACTIONS), plain_mujoco(env.mj_model, start, ACTIONS, 3)
    assert state.physics.qpos.dtype == state.obs["policy"].dtype == state.reward.dtype == np.float64
    atol = 1e-12 if engine == "mujoco" else 1e-5
    for field in ("qpos", "qvel", "act", "sensordata"):
        assert_same(getattr(state.physics, field), getattr(data, field), atol)
    readings = state.physics.readings
    assert_same(readings["tip"], data.site("tip").xpos - data.body("foot").xpos, atol)
    assert_same(readings["effort"], data.actuator_force, atol)
    assert (readings["speeds"].shape, readings["grounded"]) == ((2, 3), 1)
    assert readings["touch"] > 5


@pytest.mark.parametrize("field", MODEL_PARAMS)
def test_a_value_doubled_in_the_state_moves_like_one_doubled_in_the_model(field, engine, x64):
    env = jaxenv.make(Arm(), engine=engine)
    start, model = env.reset(KEY), env.mj_model
    nominal = plain_mujoco(model, start, ACTIONS, 3).qpos
    getattr(model, field)[:] *= 2
    mujoco.mj_setConst(model, mujoco.MjData(model))
    expected = plain_mujoco(model, start, ACTIONS, 3).qpos
    start = start.replace(model_params={**start.model_params, field: getattr(model, field)})
    assert np.abs(expected - nominal).max() > 1e-3
    assert_same(run(env, start, ACTIONS).physics.qpos, expected, atol=1e-6)


def test_a_task_without_randomisation_takes_model_params_too(engine):
    light, heavy = (jaxenv.make(Puck(mass=mass), engine=engine) for mass in (1, 2))
    doubled = light.set_state(light.reset(KEY), model_params={"body_mass": [0, 2]})
    expected = run(heavy, heavy.reset(KEY), np.ones((3, 1)))
    assert_same(run(light, doubled, np.ones((3, 1))).physics, expected.physics, atol=1e-7)
    broken = light.set_state(doubled, model_params={"body_mass": [0, np.nan]})
    assert light.step(broken, np.ones(1)).diverged
    with pytest.raises(ValueError, match='simple="false"'):
        light.set_state(doubled, model_params={"body_ipos": np.ones((2, 3))})


class SimpleArm(Arm):
    """With a lone sliding body, for which MuJoCo has a rule of its own."""

    xml: str = ARM.replace(' simple="false"', "")

    def randomize(self, key, persistent):
        return {}


@pytest.mark.parametrize("task", [SimpleArm(), "go2-joystick", "walker-walk"])
@pytest.mark.parametrize("loops", [WIDE, ROLLED], ids=["wide", "rolled"])
def test_mass_constants_match_mj_setconst(loops, task, x64):
    nominal, rng = jaxenv.make(task).mj_model, np.random.default_rng(0)
    model = copy.copy(nominal)
    fields = ("body_mass", "body_inertia", "body_ipos", "dof_armature")
    for field in fields:
        getattr(model, field)[:] *= rng.uniform(0.5, 2, getattr(model, field).shape)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    derived = jax.jit(MassConstants(nominal, loops))(
        {field: getattr(model, field) for field in fields}
    )
    for field, value in derived.items():
        np.testing.assert_allclose(value, getattr(model, field), rtol=1e-8, atol=1e-12)


JOINTS = """<mujoco><worldbody>
  <body pos="0 1 1" euler="10 20 30"><freejoint/><geom size=".1" pos="0 .1 0"/>
    <body pos=".1 .2 .3" euler="40 0 5"><geom size=".1"/><site pos="1 0 0" euler="0 9 0"/>
      <body pos="0 0 1"><joint type="slide" axis="1 2 0" ref="1"/><joint pos="0 1 0" ref="20"/>
        <joint type="ball" pos=".2 0 0"/><geom size=".1" pos="1 0 0"/></body></body></body>
  <body mocap="true" pos="1 0 0"><geom size=".1"/></body>
</worldbody></mujoco>"""


@pytest.mark.parametrize("task", [None, "humanoid-walk", "swimmer-swimmer15"])
@pytest.mark.parametrize("loops", [WIDE, ROLLED], ids=["wide", "rolled"])
def test_kinematics_match_mj_kinematics(loops, task, x64):
    model = jaxenv.make(task).mj_model if task else mujoco.MjModel.from_xml_string(JOINTS)
    data = mujoco.MjData(model)
    data.qpos = np.random.default_rng(0).normal(size=model.nq)
    if task is None:
        data.qpos[-4:] = 0  # which MuJoCo reads as no turn
    given = types.SimpleNamespace(qpos=jnp.array(data.qpos), replace=dict)
    given.mocap_pos, given.mocap_quat = jnp.array(data.mocap_pos), jnp.array(data.mocap_quat)
    fields = jax.jit(lambda: Kinematics(model, loops)(given, model.body_ipos))()
    mujoco.mj_normalizeQuat(model, data.qpos)
    mujoco.mj_kinematics(model, data)
    assert len(fields) == 12
    for name, value in fields.items():
        assert_same(value.ravel(), getattr(data, name).ravel(), atol=1e-12)


def test_force_readings_are_zero_after_reset_and_set_state(engine):
    env = jaxenv.make(Arm(), engine=engine)
    stepped = env.step(env.reset(KEY), ACTIONS[0])
    assert stepped.physics.readings["touch"] > 0
    for state in (env.reset(KEY), env.set_state(stepped), env.restart(stepped)):
        readings = state.physics.readings
        assert not any(readings[name].any() for name in ("touch", "acceleration", "effort"))
        assert readings["speeds"].any()


def test_nested_vmap_equals_a_flat_batch(engine):
    env = jaxenv.autoreset(jaxenv.make(Puck(lifetimes=(1, 4)), engine=engine))

    def episode(key, push):
        return run(env, env.reset(key), jnp.full((6, 1), push))

    keys, pushes = jax.random.split(KEY, 2), jnp.array([-1.0, 0.0, 0.5])
    nested = jax.jit(jax.vmap(jax.vmap(episode, (None, 0)), (0, None)))(keys, pushes)
    flat = jax.jit(jax.vmap(episode))(jnp.repeat(keys, 3), jnp.tile(pushes, 2))
    assert nested.persistent["episodes"].min() > 0
    assert_same(jax.tree.map(lambda x: x.reshape(6, *x.shape[2:]), nested), flat, atol=1e-6)


def test_a_blow_up_inside_the_engine_is_flagged_quietly(engine, tmp_path, capfd):
    env = jaxenv.make("cartpole-balance", engine=engine)
    state = batch_reset(env, 64)
    qvel = state.physics.qvel.at[7].set(9e9)
    state = state.replace(physics=state.physics.replace(qvel=qvel))
    state = jax.vmap(env.step)(state, np.zeros((64, 1)))
    assert np.flatnonzero(state.diverged).tolist() == np.flatnonzero(state.done).tolist() == [7]
    assert (list(tmp_path.iterdir()), *capfd.readouterr()) == ([], "", "")
    assert mujoco.MjLogConfig.get().logto_console


def test_mujoco_resets_only_the_envs_that_ended(monkeypatch):
    env = jaxenv.autoreset(jaxenv.make("walker-walk", engine="mujoco"))
    state, calls, forward = batch_reset(env, 8), [], simulator.Batch.forward

    def spy(batch, ids, **options):
        calls.append(ids.tolist())
        forward(batch, ids, **options)

    jax.block_until_ready(state)
    monkeypatch.setattr(simulator.Batch, "forward", spy)
    state = state.replace(episode_steps=jnp.zeros(8, "int32").at[(2, 5),].set(998))
    for _ in range(3):
        state = jax.block_until_ready(jax.vmap(env.step)(state, np.zeros((8, 6))))
    assert calls == [[2, 5]]


def test_mujoco_is_pure_when_threads_share_it():
    env = jaxenv.make("walker-walk", engine="mujoco")
    policy = jaxenv.random_policy(env)

    def last_pose(seed):
        key = jax.random.key(seed)
        return np.asarray(
            jaxenv.rollout(env, policy, key, num_envs=8, num_steps=20)[0].physics.qpos
        )

    alone = [last_pose(seed) for seed in range(6)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(last_pose, range(6))), alone)


def test_the_callback_for_accelerator_hosts_gives_the_same_step(monkeypatch):
    class Fresh(Arm):  # a class of its own, so that no cached trace is reused
        pass

    def stepped(task):
        env = jaxenv.make(task, engine="mujoco")
        traced = jax.jit(jax.vmap(env.step)).trace(batch_reset(env, 3), ACTIONS[:3])
        return str(traced.jaxpr), jax.vmap(env.step)(batch_reset(env, 3), ACTIONS[:3])

    _, expected = stepped(Arm())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    program, found = stepped(Fresh())
    assert "pure_callback" in program
    assert_same(found, expected)


def test_gradients_on_mujoco_name_the_remedy():
    env = jaxenv.make(Puck(), engine="mujoco")
    with pytest.raises(TypeError, match="engine='mjx'"):
        jax.grad(lambda action: env.step(env.reset(KEY), action).physics.qvel[0])(jnp.zeros(1))


@pytest.mark.slow
def test_gradients_on_mjx_match_the_closed_form():
    env = jaxenv.autoreset(jaxenv.make(Puck(mass=4.0), engine="mjx"))
    speed = jax.grad(lambda push: run(env, env.reset(KEY), jnp.full((3, 1), push)).physics.qvel[0])
    assert jax.vmap(speed)(jnp.array([0.1, -0.3])) == pytest.approx(2 / 4.0 * 3 * env.dt)


def test_a_model_with_state_that_would_be_lost_is_refused():
    xml = ARM.replace('<jointvel name="own" joint="hinge"/>', '<clock name="own"/>')
    with pytest.raises(ValueError, match="clock sensor"):
        jaxenv.make(Arm(xml=xml))


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("cheetah-run", "mujoco"),
        ("finger-spin", "mujoco"),
        ("go2-joystick", "mujoco"),
        pytest.param("acrobot-swingup", "mjx", marks=pytest.mark.slow),
    ],
)
def test_one_env_runs_at_both_precisions_in_one_process(name, engine):
    env = jaxenv.autoreset(jaxenv.make(name, engine=engine))
    for is_wide, dtype in [(False, np.float32), (True, np.float64), (False, np.float32)]:
        with jax.enable_x64(is_wide):
            state = env.step(env.reset(KEY), np.zeros(env.action_size))
            floats = {
                x.dtype for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)
            }
            assert (floats, state.diverged) == ({np.dtype(dtype)}, False)
