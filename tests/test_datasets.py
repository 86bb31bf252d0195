"""Datasets are read back by their own libraries, and their actions replay."""

import json
import os
import re
import runpy
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import EXAMPLES

import jaxenv
from jaxenv.cli import main
from jaxenv.datasets import episodes
from jaxenv.datasets.statistics import Statistics

KEY = jax.random.key(0)
slow = pytest.mark.slow


@pytest.fixture
def minari():
    return pytest.importorskip("minari")


@pytest.fixture
def pandas():
    pytest.importorskip("pyarrow")
    return pytest.importorskip("pandas")


@pytest.fixture
def cartpole():
    """Some random episodes fall within its time limit, and some do not."""
    env = jaxenv.make("cartpole-classic", engine="mujoco", episode_length=20)
    return env, jaxenv.random_policy(env), KEY


def replayed(env, seed, actions):
    states = [env.reset(jax.random.key(int(seed)))]
    for action in actions:
        states.append(env.step(states[-1], np.array(action)))
    return {name: np.array([x.obs[name] for x in states]) for name in states[0].obs}, states[1:]


def test_statistics_of_pieces_are_those_of_the_whole():
    random = np.random.default_rng(0)
    pieces = [1e4 + random.normal(x, 1, (random.integers(1, 9000), 2)) for x in range(12)]
    statistics, whole = Statistics(2), np.vstack(pieces)
    for piece in pieces:
        statistics.add(piece)
    found = statistics.summary()
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(found[name], getattr(whole, name)(axis=0), rtol=1e-10)
    for name in ("q01", "q50", "q90"):
        np.testing.assert_allclose(found[name], np.percentile(whole, int(name[1:]), 0), atol=0.1)


@slow
def test_minari_reads_whole_episodes_that_replay_in_its_recovered_env(
    minari, cartpole, monkeypatch
):
    monkeypatch.setattr(episodes, "_MOST_ENVS", 5)
    env, policy, key = cartpole
    jaxenv.save_dataset(
        "falls-v0", jaxenv.autoreset(env), policy, key, episodes=12, format="minari"
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    dataset = minari.load_dataset(*minari.list_local_datasets())
    assert (
        dataset.storage.metadata["description"]
        == "cartpole-classic: Earn 1 a step until the pole falls."
    )
    assert dataset.storage.metadata["jaxenv"]["engine"] == "mujoco"
    with pytest.raises(ValueError, match="use a_b-v0"):
        jaxenv.save_dataset("a b", env, policy, key, episodes=1, format="minari")
    seeds = [x["seed"] for x in dataset.storage.get_episode_metadata(range(12))]
    assert dataset.total_episodes == len(set(seeds)) == 12
    assert {bool(x.terminations[-1]) for x in dataset} == {True, False}
    gym = dataset.recover_environment()
    for episode, seed in zip(dataset, seeds, strict=True):
        first, steps = gym.reset(seed=seed)[0], [gym.step(x) for x in episode.actions]
        obs, rewards, terminations, truncations, _ = zip(*steps, strict=True)
        np.testing.assert_allclose(episode.observations, [first, *obs], atol=1e-6)
        np.testing.assert_allclose(episode.rewards, rewards)
        np.testing.assert_array_equal(episode.terminations, terminations)
        np.testing.assert_array_equal(episode.truncations, truncations)
        assert np.flatnonzero(episode.terminations | episode.truncations) == [len(episode) - 1]


@slow
def test_minari_holds_pictures_without_loss_and_noisy_observations_replay(minari):
    env = jaxenv.make("rm65-cabinet", engine="mujoco", episode_length=6)
    env = jaxenv.with_pixels(env, width=32, height=32, camera="wrist")
    folder = jaxenv.save_dataset(
        "a-v0", env, jaxenv.random_policy(env), KEY, episodes=2, format="minari"
    )
    dataset = minari.MinariDataset(folder / "data")
    (about,), episode = dataset.storage.get_episode_metadata([1]), dataset[1]
    obs, _ = replayed(env, about["seed"], episode.actions)
    np.testing.assert_allclose(episode.observations["policy"], obs["policy"], atol=1e-5)
    np.testing.assert_allclose(episode.infos["critic"], obs["critic"], atol=1e-5)
    assert (episode.observations["pixels"] != obs["pixels"]).mean() < 0.002
    assert dataset.env_spec is None  # a name alone would not give the pictures


@slow
def test_lerobot_reads_videos_names_statistics_and_text(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if not os.environ.get("JAXENV_REQUIRE_LEROBOT"):
        pytest.importorskip("lerobot")
    from lerobot.datasets.dataset_tools import delete_episodes
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    monkeypatch.setattr("jaxenv.datasets.lerobot._PER_CHUNK", 2)
    flags = "--policy scripted --only success --episodes 3 --camera side --camera wrist --width 96"
    text = 'Lift the "cube", s\'il vous plaît'
    options = ["--out", "demos", "--text", text, "--engine", "mujoco", *flags.split()]
    assert main(["collect", "panda-lift", *options]) == 0
    dataset = LeRobotDataset("local/demos", "demos", video_backend="pyav")
    assert (dataset.num_episodes, len(dataset), dataset.fps) == (3, 300, 25)

    env = jaxenv.make("panda-lift", engine="mujoco")
    env = jaxenv.with_pixels(env, camera=["side", "wrist"], width=96, height=128)
    frames = [dataset[i] for i in range(200, 300)]
    obs, states = replayed(env, frames[0]["seed"], [x["action"].tolist() for x in frames])
    found = [x["observation.state"].tolist() for x in frames]
    np.testing.assert_allclose(found, obs["policy"][:-1], atol=2e-3)
    assert [bool(x["next.success"]) for x in frames] == [x.metrics["success"] for x in states]
    assert [bool(x["next.done"]) for x in frames] == [False] * 99 + [True]
    assert frames[-1]["task"] == text
    for name, pictures in zip(("side", "wrist"), np.split(obs["pixels"], 2, -1), strict=True):
        key = f"observation.images.{name}"
        for step in (5, 15):
            errors = np.abs(pictures - 255 * frames[step][key].permute(1, 2, 0).numpy())
            assert errors[step].mean() < 4
            assert errors.mean(axis=(1, 2, 3)).argmin() == step
        mean = pictures.mean(axis=(0, 1, 2)) / 255
        np.testing.assert_allclose(dataset.meta.stats[key]["mean"][:, 0, 0], mean, atol=0.03)

    joints = env.task.robot.joint_names
    assert dataset.meta.names["action"] == joints
    assert dataset.meta.names["observation.state"][:8] == [f"joint_positions.{x}" for x in joints]
    actions = np.array([x["action"].tolist() for x in dataset.hf_dataset])
    np.testing.assert_allclose(dataset.meta.stats["action"]["std"], actions.std(axis=0), rtol=1e-5)
    assert delete_episodes(dataset, [0], "fewer", "local/fewer").num_episodes == 2


@slow
@pytest.mark.parametrize("only", ["success", "failure"])
def test_only_one_outcome_is_stored(only, pandas):
    class Coin(jaxenv.tasks.Pendulum):
        def metrics(self, before, now):
            return {"success": (now.steps == 1) & (now.action[0] > 0.5)}

    env = jaxenv.make(Coin(), engine="mujoco", episode_length=3)
    jaxenv.save_dataset("a", env, jaxenv.random_policy(env), KEY, episodes=30, only=only)
    assert list(pandas.read_parquet("a/meta/tasks.parquet").index) == ["Coin"]
    assert json.loads(Path("a/meta/jaxenv.json").read_bytes())["options"]["episode_length"] == 3
    firsts = pandas.read_parquet("a/data").query("frame_index == 0")
    assert list(firsts["action"] > 0.5) == [only == "success"] * 30
    action = -jnp.ones(1) if only == "success" else jnp.ones(1)
    with pytest.raises(RuntimeError, match="0 of 5 were stored"):
        jaxenv.save_dataset("b", env, lambda obs, key: action, KEY, episodes=5, only=only)
    assert not Path("b").exists()


@slow
def test_ctrl_c_leaves_a_whole_dataset_and_a_failure_leaves_none(pandas, cartpole, monkeypatch):
    from jaxenv.datasets.lerobot import LeRobotWriter

    add, calls = LeRobotWriter.add, []

    def disturbed(self, episode):
        calls.append(episode)
        for _ in range(2 * (len(calls) == 3)):
            signal.raise_signal(signal.SIGINT)
        if len(calls) == 5:
            raise OSError("No space left on device")
        add(self, episode)

    monkeypatch.setattr(LeRobotWriter, "add", disturbed)
    with pytest.raises(KeyboardInterrupt, match="Kept 3 of 10 episodes in a"):
        jaxenv.save_dataset("a", *cartpole, episodes=10)
    assert json.loads(Path("a/meta/info.json").read_bytes())["total_episodes"] == 3
    assert pandas.read_parquet("a/data")["next.done"].sum() == 3
    with pytest.raises(OSError, match="No space"):
        jaxenv.save_dataset("b", *cartpole, episodes=10)
    with pytest.raises(FileExistsError, match="new or empty folder"):
        jaxenv.save_dataset("a", *cartpole, episodes=1)
    assert sorted(map(str, Path().glob("*/*"))) == ["a/data", "a/meta"]


@slow
def test_what_diverges_or_does_not_fit_is_not_stored(pandas, cartpole):
    env = cartpole[0]

    def wild(obs, key):
        return jnp.where(jax.random.uniform(key, (1,)) < 0.05, jnp.nan, 1.0)

    with pytest.warns(UserWarning, match="diverged"):
        jaxenv.save_dataset("a", env, wild, KEY, episodes=20)
    assert (pandas.read_parquet("a/data")["action"] == 1).all()
    for bad, options, cause in [
        (jaxenv.with_pixels(env, mode="depth"), {}, "Use the minari format"),
        (env.replace(episode_length=10**8), {}, "smaller episode_length"),
        (env, {"format": "rlds"}, "lerobot"),
        (env, {"text": " "}, "in words"),
        (env, {"only": "success"}, "reports metrics"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jaxenv.save_dataset("b", bad, wild, KEY, episodes=1, **options)
    assert not Path("b").exists()


@slow
@pytest.mark.learning
@pytest.mark.runs_long
def test_the_example_clones_the_script(pandas, monkeypatch, capsys):
    command = re.search("jaxenv (collect .*)", (EXAMPLES / "clone.py").read_text("utf-8"))[1]
    assert main(command.split()) == 0
    monkeypatch.setattr("sys.argv", ["clone.py", "demos"])
    assert runpy.run_path(str(EXAMPLES / "clone.py"))["scores"].success_rate >= 0.8
