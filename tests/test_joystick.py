"""The Go2 and its joystick task."""

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY, assert_same, batch_reset

import jaxenv

STAND = np.zeros(12, np.float32)
COMMAND_IN_OBS, ACTION_IN_OBS = slice(42, 45), slice(30, 42)
# fmt: off
FEET = [[0.30576, 0.04506, -0.20184], [0.2332, -0.19715, -0.22758],
        [-0.26957, 0.1552, -0.28796], [-0.40308, -0.05334, -0.2845]]
MOMENTUM = [14.545, 15.791, 15.282, 0.57791, 0.39316, 0.52739,
            0.23988, -0.0075758, -0.029036, 0.017264, -0.011849, -0.018918,
            0.2528, 0.087354, -0.022174, -0.0045136, 0.077325, -0.0042509]
# fmt: on


@pytest.fixture(scope="module")
def env():
    return jaxenv.make("go2-joystick")


def commanded(env, velocity, time_left=100.0):
    state = env.reset(KEY)
    command = state.buffers.command.replace(velocity=np.float32(velocity), time_left=time_left)
    return env.set_state(state, buffers=state.buffers.replace(command=command))


def test_the_model_has_the_real_robots_figures(env):
    """The expected values were computed from MuJoCo Menagerie's Go2, in the same pose."""
    model = env.mj_model
    data = mujoco.MjData(model)
    data.qpos = [0, 0, 0, 1, 0, 0, 0, *np.tile([0, 0.9, -1.8], 4) + np.linspace(-0.5, 0.5, 12)]
    mujoco.mj_forward(model, data)
    assert model.body_mass.sum() == pytest.approx(15.206408)
    feet = [data.geom(foot).xpos for foot in ("FL", "FR", "RL", "RR")]
    np.testing.assert_allclose(feet, FEET, atol=1e-5)
    momentum = np.zeros(model.nv)
    mujoco.mj_mulM(model, data, momentum, np.ones(model.nv))
    np.testing.assert_allclose(momentum, MOMENTUM, rtol=1e-3)


def test_the_state_is_small(env):
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(env.reset(KEY))) <= 5000


def test_the_reward_scores_the_old_command_and_the_observation_shows_the_new(env):
    action = np.linspace(-0.5, 0.5, 12, dtype=np.float32)
    lasting, expiring = (env.step(commanded(env, (3, 0, 0), t), action) for t in (100.0, 0.01))
    assert_same(expiring.reward_terms, lasting.reward_terms)
    assert_same(lasting.obs["policy"][COMMAND_IN_OBS], np.array([3, 0, 0]))
    assert_same(expiring.obs["policy"][COMMAND_IN_OBS], expiring.buffers.command.velocity)
    assert abs(expiring.buffers.command.velocity[0]) <= 1
    assert 3 <= expiring.buffers.command.time_left <= 8
    assert_same(expiring.obs["policy"][ACTION_IN_OBS], action)


def test_air_time_counts_the_drop_and_a_zero_action_stands(env):
    state = env.set_state(commanded(env, (0, 0, 0)), qpos={"root": [0, 0, 0.45, 1, 0, 0, 0]})
    air_times = []
    for _ in range(100):
        state = env.step(state, STAND)
        air_times.append(state.buffers.air_time)
    free_fall = np.sqrt(2 * (0.45 - env.task.robot.height) / 9.81)
    np.testing.assert_allclose(np.max(air_times, axis=0), free_fall, atol=0.05)
    assert not state.buffers.air_time.any()
    assert not state.done
    assert state.reward_terms["gait"] == env.task.weights["gait"]
    assert state.metrics["velocity_error"] < 0.02


def test_a_fall_terminates_and_costs(env):
    on_its_side = [0, 0, 0.5, np.cos(0.6), np.sin(0.6), 0, 0]
    state = env.step(env.set_state(env.reset(KEY), qpos={"root": on_its_side}), STAND)
    assert (state.terminated, state.diverged, state.reward_terms["fall"]) == (True, False, -10)


def test_every_term_is_alive_and_random_actions_never_diverge(env):
    policy = jaxenv.random_policy(env)
    _, steps = jaxenv.rollout(jaxenv.autoreset(env), policy, KEY, num_envs=128, num_steps=300)
    assert [name for name, term in steps.reward_terms.items() if not term.any()] == []
    assert not steps.diverged.any()


def test_each_episode_draws_masses_and_a_friction_that_reaches_the_contact(env):
    first, model = batch_reset(env, 64), env.mj_model
    params = jax.vmap(env.restart)(first).model_params
    scale = params["body_mass"][:, 1:] / model.body_mass[1:]
    assert (scale.min(), scale.max()) == pytest.approx((0.85, 1.15), abs=0.01)
    assert (params["body_mass"] != first.model_params["body_mass"])[:, 1:].all()

    model.geom_friction = params["geom_friction"][0]
    data = mujoco.MjData(model)
    data.qpos[2], data.qpos[7:] = 0.28, env.task.robot.home
    mujoco.mj_forward(model, data)
    assert data.contact.friction[:, 0].tolist() == [params["geom_friction"][0, 0, 0]] * 4


def test_the_critic_sees_what_the_policy_does_and_more(env):
    obs = env.reset(KEY).obs
    assert (obs["policy"].shape, obs["critic"].shape) == ((47,), (65,))
    assert_same(obs["critic"][:47], obs["policy"])
