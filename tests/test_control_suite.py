"""The control tasks against dm_control itself."""

import os

import jax
import numpy as np
import pytest
import scipy.stats
from toys import KEY, batch_reset

import jaxenv

NAMES = ["cartpole-balance", "cartpole-swingup", "cheetah-run"]
NAMES += ["walker-stand", "walker-walk", "walker-run"]


@pytest.fixture(params=NAMES)
def pair(request, monkeypatch):
    monkeypatch.setitem(os.environ, "MUJOCO_GL", "disable")
    suite = pytest.importorskip("dm_control.suite")
    theirs = suite.load(*request.param.split("-"), task_kwargs={"random": 0})
    return jaxenv.make(request.param, engine="mujoco"), theirs


def flat(timestep):
    return np.hstack([np.ravel(value) for value in timestep.observation.values()])


@pytest.mark.parametrize("seed", [0, 1])
def test_trajectories_match(pair, seed, x64):
    ours, theirs = pair
    rng = np.random.default_rng(seed)
    for _ in range(seed + 1):
        timestep = theirs.reset()
    data = theirs.physics.data
    state = ours.set_state(ours.reset(KEY), qpos=data.qpos.copy(), qvel=data.qvel.copy())
    np.testing.assert_allclose(state.obs["policy"], flat(timestep), atol=1e-9, rtol=0)
    for action in rng.uniform(-1, 1, (50, ours.action_size)):
        state, timestep = ours.step(state, action), theirs.step(action)
        found = np.hstack([state.physics.qpos, state.obs["policy"], state.reward])
        expected = np.hstack([data.qpos, flat(timestep), timestep.reward])
        np.testing.assert_allclose(found, expected, atol=1e-6, rtol=0)


def test_rewards_match_far_from_the_start(pair, x64):
    ours, theirs = pair
    rng, state, rewards = np.random.default_rng(0), ours.reset(KEY), []
    theirs.reset()
    for _ in range(40):
        qpos, qvel = (
            rng.uniform(-0.6, 0.6, len(state.physics.qpos)),
            rng.uniform(-4, 12, len(state.physics.qvel)),
        )
        with theirs.physics.reset_context():
            theirs.physics.set_state(np.hstack([qpos, qvel]))
        action = rng.uniform(-1, 1, ours.action_size)
        reward = ours.step(ours.set_state(state, qpos=qpos, qvel=qvel), action).reward
        rewards.append((reward, theirs.step(action).reward))
    np.testing.assert_allclose(*np.transpose(rewards), atol=1e-6, rtol=0)
    assert np.ptp(rewards) > 0.2


def test_timing_matches(pair):
    ours, theirs = pair
    assert ours.dt == pytest.approx(theirs.control_timestep())
    assert ours.episode_length == pytest.approx(theirs._step_limit)


def test_starts_have_the_same_distribution(pair):
    ours, theirs = pair
    expected = np.array([flat(theirs.reset()) for _ in range(400)])
    found = np.asarray(batch_reset(ours, 400, jax.random.key(1)).obs["policy"])
    # Rounded, so that a constant in float32 equals itself in float64.
    test = scipy.stats.ks_2samp(*(np.round(np.float64(x), 6) for x in (found, expected)))
    assert test.pvalue.min() > 1e-4


def test_classic_cartpole_pays_one_a_step_until_the_pole_falls():
    env = jaxenv.make("cartpole-classic")

    def balance(obs, key):
        return (obs["policy"] @ np.array([0.3, 0, 8, 0.5, 2]))[None]

    held = jaxenv.evaluate(env, balance, KEY, episodes=8)
    assert (held.mean_return, held.mean_length, held.termination_rate) == (500, 500, 0)
    for episode in jaxenv.record(env, jaxenv.random_policy(env), KEY, num_envs=8).episodes():
        tilt = np.abs(episode.qpos[:, 1])
        assert (episode.terminated, episode.episode_return) == (True, episode.length)
        assert tilt[0] <= 0.05
        assert tilt[:-1].max() <= 0.21 < tilt[-1]
