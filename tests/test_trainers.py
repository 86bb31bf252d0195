"""Other libraries' trainers, on the adapters. They need the extras that `.ci/run` installs."""

import functools
import importlib
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, TINY, Puck

import jaxenv

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"


class Watched(Puck):
    """With these lifetimes, episodes fail before the time limit, on it, or not at all."""

    episode_length: int = 3
    lifetimes: tuple[int, int] = (2, 4)

    def observe(self, now, key):
        policy = super().observe(now, key)
        return {"policy": policy, "critic": jnp.append(policy, now.buffers.lifetime)}


def example_return(command):
    script, *flags = command.split()
    printed = subprocess.check_output([sys.executable, EXAMPLES / f"train_{script}", *flags])
    return int(re.search(rb"Return: (\d+)", printed)[1])


@pytest.mark.learning
@pytest.mark.parametrize(
    "command", ["gymnasium.py", "rsl_rl.py", "skrl.py", "skrl.py --framework torch", "brax.py"]
)
def test_the_examples_learn(command):
    assert example_return(command) > 900


@pytest.mark.parametrize(
    "command",
    [
        "gymnasium.py --generations 1",
        "rsl_rl.py --iterations 2",
        "skrl.py --iterations 2",
        "skrl.py --iterations 2 --framework torch",
    ],
)
def test_the_examples_make_real_updates(command):
    assert 0 < example_return(command) <= 1000


def test_rsl_rl_times_out_only_where_nothing_failed():
    import torch

    from jaxenv.adapters.rsl_rl import RslRlVecEnv

    env = RslRlVecEnv(Watched(), num_envs=32)
    lifetimes = env.get_observations()["critic"][:, 3].numpy()
    assert set(lifetimes) == {2, 3, 4}
    *_, (obs, reward, dones, extras) = (env.step(torch.ones(32, 1)) for _ in range(3))
    np.testing.assert_array_equal(dones, lifetimes > 2)
    np.testing.assert_array_equal(extras["time_outs"], lifetimes == 4)
    np.testing.assert_array_equal(obs["policy"][:, 2], lifetimes == 2)
    np.testing.assert_array_equal(extras["final_obs"]["policy"][:, 2], 1 + 2 * (lifetimes > 2))
    np.testing.assert_array_equal(extras["log"]["term/alive"], reward)

    obs["policy"].zero_()  # what a trainer does to its tensors must not reach the state
    assert env.state.obs["policy"].any()
    env.episode_length_buf = torch.full((32,), 2)
    _, reward, dones, _ = env.step(torch.ones(32, 1))
    assert dones.all()
    assert reward.all()


def test_tensors_share_their_memory_with_arrays():
    from jaxenv.adapters.tensors import to_jax, to_torch

    array = jnp.arange(64.0)
    assert to_torch(array).data_ptr() == array.unsafe_buffer_pointer()
    assert to_jax(to_torch(array)).unsafe_buffer_pointer() == array.unsafe_buffer_pointer()


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_skrl_learns_from_final_observations(framework):
    from jaxenv.adapters.skrl import SkrlEnv, use_final_observations

    env, recorded = SkrlEnv(Watched(), num_envs=32, framework=framework), {}
    zeros = importlib.import_module({"jax": "jax.numpy"}.get(framework, framework)).zeros((32, 1))
    np.testing.assert_array_equal(env.state(), (env.reset(), env.state())[1])
    assert env.render() is None
    assert SkrlEnv(Watched(), 1, render_mode="rgb_array").render(**TINY).shape == (48, 96, 3)
    lifetimes = np.asarray(env.state()[:, 3])
    *_, (obs, _, terminated, truncated, infos) = (env.step(zeros) for _ in range(3))
    np.testing.assert_array_equal(terminated[:, 0], lifetimes == 3)
    np.testing.assert_array_equal(truncated[:, 0], lifetimes == 4)

    use_final_observations(agent := types.SimpleNamespace(record_transition=recorded.update))
    agent.record_transition(next_observations=obs, next_states=env.state(), infos=infos)
    assert set(obs[:, 2].tolist()) == {0, 1}
    for name in ("next_observations", "next_states"):
        np.testing.assert_array_equal(recorded[name][:, 2], 1 + 2 * (lifetimes > 2))


def test_brax_gets_the_info_that_its_own_wrappers_give():
    from brax.envs.wrappers import training

    from jaxenv.adapters.brax import BraxEnv, wrap_for_brax_training

    single, keys = BraxEnv(Watched(episode_length=1)), jax.random.split(jax.random.PRNGKey(0), 32)
    assert single.observation_size == {"state": (3,), "privileged_state": (4,)}
    ours, theirs = wrap_for_brax_training(single, 3), training.wrap(single, 3)
    first = mine = ours.reset(keys)
    other, is_first_episode = theirs.reset(keys), np.ones(32, bool)
    for _ in range(3):
        mine, other = ours.step(mine, jnp.ones((32, 1))), theirs.step(other, jnp.ones((32, 1)))
        shared = ("steps", "truncation", "episode_done", "episode_metrics")
        pair = [(x.reward, x.done, [x.info[key] for key in shared]) for x in (mine, other)]
        for found, expected in zip(*map(jax.tree.leaves, pair), strict=True):
            np.testing.assert_allclose(*(x[is_first_episode] for x in (found, expected)), atol=1e-6)
        is_first_episode &= np.asarray(mine.done == 0)
    assert 0 < mine.info["truncation"].sum() < mine.done.sum()
    assert (mine.obs["state"][:, 0] != first.obs["state"][:, 0]).all()  # Brax's repeats its start

    assert single.render([single.reset(KEY)], **TINY)[0].shape == (48, 96, 3)
    with pytest.raises(ValueError, match="Leave out randomization_fn"):
        wrap_for_brax_training(single, randomization_fn=print)


def test_a_bare_brax_env_passes_the_time_limit_that_its_task_still_reads():
    from jaxenv.adapters.brax import BraxEnv

    class Timed(Puck):
        def observe(self, now, key):
            return jnp.array([now.steps / self.episode_length])

    env = BraxEnv(jaxenv.repeat_action(jaxenv.make(Timed(episode_length=4, lifetimes=(9, 9))), 2))
    state = env.reset(KEY)
    for _ in range(3):
        state = env.step(state, jnp.zeros(1))
    assert (state.obs, state.done) == (1.5, 0)


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_brax_trains_with_repeated_actions(algorithm):
    from jaxenv.adapters.brax import BraxEnv, wrap_for_brax_training

    trainer = importlib.import_module(f"brax.training.agents.{algorithm}.train")
    own = {"batch_size": 8, "min_replay_size": 16}
    if algorithm == "ppo":
        make = trainer.ppo_networks.make_ppo_networks
        networks = functools.partial(make, value_obs_key="privileged_state")
        own = {"batch_size": 8, "num_minibatches": 1, "network_factory": networks}
    env = jaxenv.make(Watched(lifetimes=(9, 9)))
    *_, metrics = trainer.train(
        BraxEnv(env, observation="policy" if algorithm == "sac" else None),
        wrap_env_fn=wrap_for_brax_training,
        **{"num_timesteps": 128, "episode_length": 6, "action_repeat": 2},
        **{"num_envs": 8, "num_eval_envs": 8} | own,
    )
    assert metrics["eval/episode_term/alive"] == metrics["eval/avg_episode_length"] == 6
