"""The sim-to-real kit: on its own, in a task of a user's, and wired into the Go2."""

import json

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy import stats
from toys import KEY, assert_same, batch_reset

import jaxenv
from jaxenv.sim2real import Delay, GaitClock, Push, randomize, with_noise
from jaxenv.training import env_config
from jaxenv.training.schedules import Schedules

pytestmark = pytest.mark.usefixtures("quick_compiles")

KEYS = jax.random.split(KEY, 512)
SLED = """<mujoco><option timestep="0.002" cone="elliptic"/><worldbody>
  <geom name="floor" type="plane" size="0 0 1" friction="1"/>
  <body name="sled" pos="0 0 .0199"><freejoint name="root"/>
    <geom name="runner" type="box" size=".3 .3 .02" friction=".5" priority="{}"/></body>
</worldbody>{}</mujoco>"""
PAIR = '<contact><pair geom1="floor" geom2="runner" friction=".5 .5"/></contact>'


class Sled(jaxenv.Task):
    """It is shoved once, at the start, and slides to rest."""

    xml: str = SLED.format(1, "")
    substeps: int = 400
    randomization: dict[str, dict[str, tuple[float, float]]] = {  # noqa: RUF012
        "friction": {"runner": (0.5, 1.0)}
    }

    def scene(self):
        return mujoco.MjSpec.from_string(self.xml)

    def randomize(self, key, persistent):
        return randomize(self.model, key, self.randomization)

    def begin(self, key, persistent):
        return jaxenv.Start(buffers=Push.draw(key, interval=(0, 0), speed=(1, 1)))

    def disturb(self, before):
        return {"root": before.buffers.qvel}

    def reward_terms(self, before, now):
        return {}

    def observe(self, now, key):
        return now.joint_pos("root")


@pytest.fixture(scope="module")
def go2():
    return jaxenv.make("go2-joystick", engine="mujoco")


def drawn(model, ranges):
    return jax.device_get(jax.vmap(lambda key: randomize(model, key, ranges))(KEYS))


def test_a_pushed_sled_slides_as_far_as_its_drawn_friction_lets_it(engine):
    env = jaxenv.make(Sled(), engine=engine)
    state = jax.vmap(env.step)(batch_reset(env, 8), np.zeros((8, 0)))
    friction = state.model_params["geom_friction"][:, 1, 0]
    assert np.ptp(friction) > 0.1
    expected = state.buffers.velocity / (2 * 9.81 * friction[:, None])
    np.testing.assert_allclose(state.physics.qpos[:, :2], expected, atol=0.006)


def test_friction_reaches_an_explicit_pair():
    env = jaxenv.make(
        Sled(xml=SLED.format(1, PAIR)), randomization={"friction": {"r*": (0.5, 0.5)}}
    )
    state = env.step(env.reset(KEY), np.zeros(0))
    assert np.linalg.norm(state.physics.qpos[:2]) == pytest.approx(1 / (2 * 9.81 * 0.25), rel=0.03)


def test_a_friction_that_the_other_geom_would_override_is_refused():
    with pytest.raises(ValueError, match=r"would not reach the contact.*higher priority"):
        jaxenv.make(Sled(xml=SLED.format(0, "")))
    jaxenv.make(Sled(xml=SLED.format(0, "")), randomization={"friction": {"*": (0.5, 1)}})


@pytest.mark.parametrize(
    ("quantity", "selector", "field", "rows"),
    [
        ("mass", "*_calf", "body_mass", [4, 7, 10, 13]),
        ("mass", "base", "body_inertia", [1]),
        ("gains", "F?_hip_joint", "actuator_gainprm", [0, 3]),
        ("damping", "RR_*", "dof_damping", [15, 16, 17]),
        ("armature", "FL_calf_joint", "dof_armature", [8]),
    ],
)
def test_only_selected_parts_vary_each_uniformly_about_nominal(
    go2, quantity, selector, field, rows
):
    model = go2.mj_model
    values = drawn(model, {quantity: {selector: (0.5, 2.0)}})[field]
    values = values.reshape(512, values.shape[1], -1)[..., 0]
    nominal = np.float32(getattr(model, field)).reshape(values.shape[1], -1)[:, 0]
    assert np.flatnonzero((values != nominal).any(axis=0)).tolist() == rows
    factors = values[:, rows] / nominal[rows]
    assert stats.kstest(factors.ravel(), stats.uniform(0.5, 1.5).cdf).pvalue > 1e-3
    assert np.abs(np.atleast_2d(np.corrcoef(factors.T)) - np.eye(len(rows))).max() < 0.15


def test_a_servo_with_drawn_gains_still_rests_at_its_target(go2):
    params = drawn(go2.mj_model, {"gains": {"*": (0.5, 2.0)}})
    assert_same(params["actuator_biasprm"][..., 1], -params["actuator_gainprm"][..., 0])
    assert abs(np.corrcoef(params["actuator_biasprm"][:, 0, 1:].T)[0, 1]) < 0.15


def test_overlapping_selectors_compound_and_quantities_are_independent(go2):
    model = go2.mj_model
    ranges = {"mass": {"*": (2, 2), "base": (1, 3)}, "centre_of_mass": {"base": (-0.1, 0.3)}}
    params = drawn(model, ranges)
    factor, shift = (
        params["body_mass"][:, 1] / 6.921,
        params["body_ipos"][:, 1] - model.body_ipos[1],
    )
    assert (factor.min(), factor.max()) == pytest.approx((2, 6), abs=0.05)
    assert (shift.min(), shift.max()) == pytest.approx((-0.1, 0.3), abs=0.01)
    assert np.abs(np.corrcoef(factor, shift.T) - np.eye(4)).max() < 0.15


def test_drawn_values_step_as_plain_mujoco_does_with_them(go2, x64):
    env = go2.replace(action_delay=(0, 0))
    state, model = env.restart(env.reset(KEY)), env.mj_model
    for field, value in state.model_params.items():
        getattr(model, field)[..., : value.shape[-1]] = value
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    data.qpos, data.qvel = state.physics.qpos, state.physics.qvel
    data.ctrl = env.task.robot.home + 0.6 * 0.3
    mujoco.mj_step(model, data, 80)
    for _ in range(20):
        state = env.step(state, np.full(12, 0.3))
    assert_same(state.physics.qpos, data.qpos, atol=1e-9)


def test_many_episodes_do_not_drift_from_the_nominal_model(go2):
    state, restart = batch_reset(go2, 64), jax.vmap(go2.restart)
    for _ in range(20):
        last, state = state, restart(state)
    scale = state.model_params["body_mass"][:, 1:] / go2.mj_model.body_mass[1:]
    assert (scale.min(), scale.max()) == pytest.approx((0.85, 1.15), abs=0.01)
    assert all((x != last.model_params[name]).any() for name, x in state.model_params.items())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"randomization": {"mass": {"*_shin": (1, 2)}}}, r"'\*_shin' matches no body"),
        ({"randomization": {"mass": {"bsae": (1, 2)}}}, "Did you mean 'base'"),
        ({"randomization": {"mass": {"world": (1, 2)}}}, "matches no body"),
        ({"randomization": {"masses": {"*": (1, 2)}}}, "Did you mean 'mass'"),
        ({"randomization": {"mass": {"*": (-1, 2)}}}, "mass of '.' must be a finite range"),
        ({"randomization": {"mass": (1, 2)}}, "must be a mapping"),
        ({"randomization": {"mass": {"*": (0, 0)}}}, "from 0.01 up"),
        ({"randomization": {"damping": {"root": (1, 2)}}}, "no damping to vary"),
        ({"randomization": {"friction": {"trunk": (1, 2)}}}, "no friction to vary"),
        ({"randomization": {"friction": {"floor": (1, 2)}}}, "would not reach"),
        ({"noise": {"up": np.inf}}, "noise of 'up' must be a finite"),
        ({"robot": "GO1"}, "Choose from: anymal, g1, go1, go2"),
        ({"timestep": 0}, "timestep must be above 0"),
        ({"fall_tilt": 60}, "fall_tilt must be between 0 and 3.14"),
        ({"command": (np.inf, 0, 0)}, "command must be finite"),
        ({"stand_probability": 10}, "between 0 and 1, not 10"),
        ({"noise": {"gyro": 0.1}}, "Unknown observation to add noise to 'gyro'"),
        ({"action_delay": (2, 1)}, "action_delay must be a finite range"),
        ({"observation_delay": (0.5, 1)}, "whole number"),
        ({"push_interval": (-1, 1)}, "push_interval must be"),
    ],
)
def test_a_bad_setting_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxenv.make("go2-joystick", **options).reset(KEY)


def through(queue, values):
    outputs = []
    for value in jnp.array(values, float)[:, None]:
        outputs.append(queue.delayed(value).item())
        queue = queue.after(value)
    return outputs


@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_a_delay_is_exactly_its_steps(steps):
    values = [5, 6, 7, 8, 9]
    filled, empty = Delay.filled(KEY, (0, 3), jnp.zeros(1)), Delay.empty(KEY, (steps, steps), 1)
    assert through(filled.replace(steps=steps), values) == ([0] * steps + values)[:5]
    assert through(empty, values) == ([5] * steps + values)[:5]


def test_delays_are_drawn_evenly_from_both_ends_of_their_range():
    steps = jax.vmap(lambda key: Delay.filled(key, (1, 3), 0.0).steps)(KEYS)
    assert np.bincount(steps)[0] == 0
    assert stats.chisquare(np.bincount(steps)[1:4]).pvalue > 1e-3


def test_the_go2s_delays_of_two_are_two_steps_and_end_with_the_episode(go2):
    prompt = go2.replace(playback=True, action_delay=(0, 0))
    late = prompt.replace(action_delay=(2, 2), observation_delay=(2, 2))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 12))
    slow = late.reset(KEY)
    for _ in range(2):
        fast = prompt.reset(KEY).replace(physics=slow.physics)
        senses = [slow.obs["critic"][:30]] * 3
        for action, applied in zip(actions, [*np.zeros((2, 12)), *actions], strict=False):
            slow, fast = late.step(slow, action), prompt.step(fast, applied)
            senses.append(fast.obs["policy"][:30])
            assert_same(slow.physics.qpos, fast.physics.qpos, atol=1e-6)
            assert_same(slow.obs["policy"][:30], senses[-3], atol=1e-4)
        slow = late.restart(slow)


def test_noise_is_uniform_and_only_on_the_parts_named():
    parts = {"b": jnp.ones(2), "a": jnp.zeros(3)}
    noisy = jax.vmap(lambda key: with_noise(key, parts, {"b": 0.5}))(KEYS)
    assert stats.kstest(noisy["b"].ravel(), stats.uniform(0.5, 1).cdf).pvalue > 1e-3
    assert not noisy["a"].any()
    assert list(with_noise(KEY, parts, {"a": 1})) == ["b", "a"]


def test_a_push_comes_once_in_each_interval():
    push, times = Push.draw(KEY, (0.25, 0.25), (2, 2)), []
    for step, key in enumerate(KEYS[:13]):
        times += [step] * bool(push.qvel.any())
        assert round(float(jnp.linalg.norm(push.qvel)), 4) in (0, 2)
        push = push.tick(0.1, Push.draw(key, (0.25, 0.25), (2, 2)))
    assert times == [3, 7, 11]


def test_a_gait_clock_lifts_each_foot_for_its_share_of_the_cycle():
    lifts = jax.vmap(lambda x: GaitClock(x).lift(np.array([0, 0.5]), 0.4))(
        np.arange(0.005, 1, 0.01)
    )
    assert (lifts > 0).sum(axis=0).tolist() == [40, 40]
    assert not (lifts > 0).all(axis=1).any()
    assert GaitClock(0.9).tick(0.1, frequency=2).phase == pytest.approx(0.1)


def test_playback_turns_off_noise_pushes_and_randomisation(go2):
    harsh = go2.replace(push_interval=(0, 0), push_speed=(3, 3))
    states = {}
    for name, env in {"harsh": harsh, "calm": harsh.replace(playback=True)}.items():
        states[name] = jax.vmap(env.step)(batch_reset(env, 64), np.zeros((64, 12)))
    harsh, calm = states.values()
    assert jax.tree.structure(harsh) == jax.tree.structure(calm)
    speeds = [np.linalg.norm(x.physics.qvel[:, :2], axis=1) for x in (harsh, calm)]
    assert speeds[0].min() > 2.5
    assert speeds[1].max() < 0.5
    assert (harsh.obs["policy"] != harsh.obs["critic"][:, :47]).any(axis=0).sum() == 30
    assert_same(calm.obs["policy"], calm.obs["critic"][:, :47])
    assert set(harsh.buffers.actions.steps.tolist()) == {0, 1}
    assert not calm.buffers.actions.steps.any()
    for field, values in calm.model_params.items():
        nominal = getattr(go2.mj_model, field)[..., : values.shape[-1]]
        assert (values == np.float32(nominal)).all()


def test_one_entry_of_the_kits_mappings_can_follow_a_schedule(go2):
    ramps = {
        "noise": {"up": [(0, 0), (10, 1)]},
        "randomization": {"mass": {"*": [(0, (1, 1)), (10, (1, 3))]}},
    }
    task = Schedules(go2, ramps).env_at(5).task
    assert task.noise == {**go2.task.noise, "up": 0.5}
    assert task.randomization == {**go2.task.randomization, "mass": {"*": (1, 2)}}


def test_a_config_file_holds_the_kits_options_and_a_built_in_robot(go2):
    env = go2.replace(robot="go1", noise={"up": 0.5}, command=(1, 0, 0), action_delay=(1, 3))
    config = json.loads(json.dumps(env_config.describe(env)))
    assert env_config.make_env(config, "mujoco") == env
