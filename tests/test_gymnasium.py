"""The Gymnasium adapters, against Gymnasium's own checker, wrappers and vector env."""

import functools
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import KEY, TINY, Puck, batch_reset, decode

import jaxenv
from jaxenv.adapters import logged_values
from jaxenv.adapters.gymnasium import GymnasiumEnv, GymnasiumVectorEnv

pytestmark = pytest.mark.usefixtures("quick_compiles")

MORTAL = Puck(lifetimes=(2, 12))
PUSH = np.ones(1, np.float32)


def test_logged_values_are_one_number_for_each_env():
    class Measured(Puck):
        def metrics(self, before, now):
            return {"steps": now.steps, "pair": jnp.array([3, 4])}

    env = jaxenv.make(Measured(), weights={"alive": 2})
    values = logged_values(jax.vmap(env.step)(batch_reset(env, 3), jnp.zeros((3, 1))))
    expected = {"term/alive": 2, "metric/steps": 1, "metric/pair/0": 3, "metric/pair/1": 4}
    assert {k: x.tolist() for k, x in values.items()} == {k: [x] * 3 for k, x in expected.items()}


@pytest.mark.filterwarnings("ignore:.*Box observation space m")
def test_an_env_made_by_its_id_passes_the_checker():
    options = {"render_mode": "rgb_array", "render_options": TINY, "episode_length": 20}
    check_env(gymnasium.make("jaxenv/cartpole-balance-v0", **options).unwrapped)


@pytest.mark.slow
def test_an_id_with_its_module_needs_no_import():
    script = "import gymnasium as g; g.make('jaxenv.adapters.gymnasium:jaxenv/walker-walk-v0')"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True)


def test_an_episode_is_that_of_the_pure_env_and_persistent_data_lasts():
    pure, env = jaxenv.make(Puck()), GymnasiumEnv(jaxenv.autoreset(jaxenv.make(Puck())))
    state, (obs, _) = pure.reset(KEY), env.reset(seed=0)
    for _ in range(8):
        np.testing.assert_allclose(obs, state.obs["policy"], atol=1e-6)
        state, (obs, reward, *flags, info) = pure.step(state, PUSH), env.step(PUSH)
    assert (obs[2], reward, flags, info["term/alive"]) == (8, 1, [False, True], 1)
    assert env.reset()[0][2] == 0
    assert env.state.persistent["episodes"] == 1
    env.reset(seed=0)
    assert env.state.persistent["episodes"] == 0


def test_record_video_films_whole_episodes():
    env = GymnasiumEnv(Puck(), render_mode="rgb_array", render_options=TINY)
    env = gymnasium.wrappers.RecordVideo(env, "videos", disable_logger=True)
    env.reset(seed=0)
    while not env.step(PUSH)[3]:
        pass
    env.close()
    frames, fps = decode("videos/rl-video-episode-0.mp4")
    assert (frames.shape, fps) == ((9, 48, 96, 3), 10)


def test_several_observations_make_a_dict():
    env = jaxenv.with_pixels(jaxenv.make(Puck()), width=8, height=6)
    envs = GymnasiumVectorEnv(env, 2, observation=("policy", "pixels"), episode_length=1)
    assert envs.reset(seed=0)[0] in envs.observation_space
    assert envs.step(np.zeros((2, 1)))[4]["final_obs"][1] in envs.single_observation_space


def same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, tuple | list) or getattr(expected, "dtype", None) == np.object_:
        for pair in zip(found, expected, strict=True):
            same(*pair)
    elif expected is None:
        assert found is None
    else:
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_env_equals_gymnasiums_own(mode):
    ours = GymnasiumVectorEnv(MORTAL, 5, autoreset_mode=mode)
    theirs = SyncVectorEnv([functools.partial(GymnasiumEnv, MORTAL)] * 5, autoreset_mode=mode)
    assert ours.metadata["autoreset_mode"] is mode
    same(ours.reset(seed=3), theirs.reset(seed=3))
    ends = np.zeros(2)
    for actions in np.random.default_rng(0).uniform(-1, 1, (25, 5, 1)).astype(np.float32):
        same(step := ours.step(actions), theirs.step(actions))
        ends += np.sum(step[2:4], axis=1)
        if mode is AutoresetMode.DISABLED and (done := step[2] | step[3]).any():
            same(*(envs.reset(options={"reset_mask": done}) for envs in (ours, theirs)))
    assert ends.min() > 3


def test_make_vec_gives_the_batched_env():
    envs = gymnasium.make_vec("jaxenv/cartpole-balance-v0", 3, episode_length=2)
    assert isinstance(envs, GymnasiumVectorEnv)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset()
    *_, info = (envs.step(envs.action_space.sample())[4] for _ in range(4))
    assert info["episode"]["l"].tolist() == [2] * 3


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: GymnasiumEnv(Puck(), render_mode="human"), "Choose from: rgb_array"),
        (lambda: GymnasiumEnv(Puck(), render_options=TINY), "need render_mode"),
        (lambda: GymnasiumEnv(Puck(), observation="critic"), "Choose from: policy"),
        (lambda: GymnasiumEnv(Puck()).reset(options={"x": 1}), "Unknown option"),
        (lambda: GymnasiumEnv(Puck()).step(np.zeros(2)), r"shape \(1,\)"),
        (lambda: GymnasiumVectorEnv(Puck(), 2).reset(seed=[1]), "one for each"),
        (lambda: GymnasiumVectorEnv(Puck(), 2, autoreset_mode="same"), "SameStep"),
    ],
)
def test_bad_input_is_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use()


FORKED = """
import gymnasium, jaxenv.adapters.gymnasium
gymnasium.make_vec("jaxenv/cartpole-classic-v0", 2, "async", {"context": "fork"}).reset()
"""


@pytest.mark.slow
def test_forked_workers_refuse_and_spawned_ones_step():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, timeout=120)
    assert b"'context': 'spawn'" in done.stderr.splitlines()[-1]
    envs = gymnasium.make_vec("jaxenv/cartpole-classic-v0", 2, "async", {"context": "spawn"})
    envs.reset(seed=0)
    assert envs.step(np.zeros((2, 1), np.float32))[1].tolist() == [1, 1]
    envs.close()
