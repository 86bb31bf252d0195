"""Variants of a run: several seeds, `--set`, and a start from another agent."""

import dataclasses
import json
import os
import shutil
import signal
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from toys import QUIET, TINY, assert_same, small, stored_learner

import jaxenv
from jaxenv.cli import main
from jaxenv.render import plots

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

STORED_RUN = Path(__file__).parent / "data" / "run-v1"
SHORT = ["cartpole-classic", "--steps", "1", "--out", "run", "--set", "eval_episodes=0"]


@pytest.fixture
def env():
    return jaxenv.make("cartpole-classic")


def test_each_seed_is_the_run_that_it_would_be_alone_and_the_plot_has_their_spread(
    env, monkeypatch
):
    drawn, plot, rows = [], plots.plot_series, []
    monkeypatch.setattr(plots, "plot_series", lambda *x: drawn.append(x[0]) or plot(*x))
    options = QUIET | {"total_steps": 2048}
    runs = jaxenv.train(env, small("ppo"), seeds=[3, 1], out="all", callback=rows.append, **options)
    assert [run.folder for run in runs] == [Path("all/seed_3"), Path("all/seed_1")]
    assert [row["seed"] for row in rows] == [3] * 4 + [1] * 4
    alone = jaxenv.train(env, small("ppo"), seed=1, **options)
    assert_same(stored_learner("all/seed_1"), stored_learner(alone.folder))
    assert jaxenv.load_run("all/seed_1").config == alone.config
    losses = [[row["train/value_loss"] for row in run.metrics] for run in runs]
    expected = (512, 1024, 1536, 2048), np.mean(losses, axis=0), np.std(losses, axis=0)
    np.testing.assert_allclose(drawn[-1]["value_loss"]["train"], expected)
    assert Path("all/curves.png").exists()
    with pytest.raises(FileNotFoundError, match=r"several seeds.*seed_1"):
        jaxenv.load_run("all")


@pytest.mark.slow
def test_all_seeds_share_one_trace(env):
    class Counted(jaxenv.PPO):
        @chex.assert_max_traces(1)
        def update(self, env, learner, step):
            return super().update(env, learner, step)

    chex.clear_trace_counter()
    runs = jaxenv.train(
        env, Counted(num_envs=8, unroll=8), seeds=range(3), total_steps=128, **QUIET
    )
    assert len({run.metrics[-1]["train/value_loss"] for run in runs}) == 3


@pytest.mark.slow
def test_ctrl_c_in_one_seed_loses_none(env, capsys):
    def interrupt(row):
        if (row["seed"], row["step"]) == (1, 512):
            os.kill(os.getpid(), signal.SIGINT)

    options = QUIET | {"total_steps": 2048, "seeds": [0, 1, 2], "progress": True}
    with pytest.raises(KeyboardInterrupt):
        jaxenv.train(env, small("ppo"), out="cut", callback=interrupt, **options)
    assert "jaxenv train --resume cut\n" in capsys.readouterr().err
    assert main(["train", "--resume", "cut"]) == 0
    for run in jaxenv.train(env, small("ppo"), **options):
        assert_same(stored_learner(f"cut/{run.folder.name}"), stored_learner(run.folder))


@pytest.mark.slow
def test_set_gives_the_config_files_keys_on_top_of_that_file():
    Path("a.toml").write_text('seed = 7\nalgorithm = "sac"\n[options]\nfall_angle = 0.3')
    sets = ["algorithm.hidden=[8, 4]", "algorithm.learning_rate = 3e-4", "options.weights.alive=-2"]
    sets += ["algorithm.buffer_size=2_000", "algorithm.actor_obs=policy", "tensorboard=false"]
    flags = [word for text in sets for word in ("--set", text)]
    assert main(["train", *SHORT, "--config", "a.toml", "--seeds", "4,5", *flags]) == 0
    config = jaxenv.load_run("run/seed_5").config
    assert (config["seed"], config["options"]["fall_angle"]) == (5, 0.3)
    assert config["options"]["weights"] == {"alive": -2}
    own = {"name": "sac", "hidden": [8, 4], "learning_rate": 3e-4, "buffer_size": 2000}
    assert config["algorithm"].items() >= own.items()


def test_set_changes_one_entry_of_an_option_and_keeps_the_others(monkeypatch):
    made = []
    monkeypatch.setattr("jaxenv.cli.training.train", lambda env, *_, **__: made.append(env) or [])
    monkeypatch.setattr("jaxenv.cli.training.report_seeds", len)
    assert main(["train", "go2-joystick", "--set", "options.noise.up=0.5"]) == 0
    assert made[0].task.noise == jaxenv.make("go2-joystick").task.noise.copy({"up": 0.5})


def test_eval_takes_options_and_still_refuses_another_model(capsys):
    sets = [
        "--set=options.episode_length=20",
        "--set=options.weights.alive=2",
        "--set=eval_episodes=3",
    ]
    assert main(["eval", str(STORED_RUN), *sets, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [40] * 3
    assert main(["eval", str(STORED_RUN.with_name("run-v2")), "--set=options.substeps=5"]) == 1
    assert "control period" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", *SHORT, "--set", "seed"], "takes KEY=VALUE"),
        (["train", *SHORT, "--set", "algorithm..clip=1"], "takes KEY=VALUE"),
        (["train", *SHORT, "--set", "sed=1"], "Did you mean 'seed'"),
        (["train", *SHORT, "--set", "algorithm.learning_rat=1"], "Did you mean 'learning_rate'"),
        (["train", *SHORT, "--set", "algorithm.learning_rate=fast"], "must be a number"),
        (["train", *SHORT, "--set", "options.weights.alve=1"], "Did you mean 'alive'"),
        (["train", *SHORT, "--set", "options.fall_angle.x=1"], "no table"),
        (["train", *SHORT, "--set", "action_size=7"], "works out its own"),
        (["train", *SHORT, "--set", "algorithm.name=[ppo]"], "Unknown algorithm"),
        (["train", *SHORT, "--set", "options=3"], "options must be a table"),
        (["train", *SHORT, "--set", "algorithm.hidden=[8,"], "--set algorithm.hidden is damaged"),
        (["train", *SHORT, "--set", "total_steps=5"], "both by a flag and by --set"),
        (["train", "--set", "task=a.py:Task"], "runs no code"),
        (["train", *SHORT, "--seed", "1", "--seeds", "2"], "seed or seeds"),
        (["train", *SHORT, "--seeds", "2", "2"], "different ones"),
        (["train", *SHORT, "--algorithm", "pop"], "Unknown algorithm 'pop'"),
        (["train", "--resume", str(STORED_RUN), "--set", "seed=1"], "keeps the run's settings"),
        (["eval", str(STORED_RUN), "--set", "algorithm.clip=1"], "no effect on eval"),
        (["record", "pendulum-swingup", "--set", "options.episode_lenth=3"], "'episode_length'"),
    ],
)
def test_a_bad_setting_is_one_line(words, message, capsys):
    assert main(words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_run_starts_from_the_very_agent_that_it_is_given_and_so_does_its_config(env):
    shutil.copytree(STORED_RUN, "source")
    best, outdated = (jaxenv.load_run("source", checkpoint=x) for x in ("best", "latest"))
    outdated = dataclasses.replace(outdated, policy=jax.tree.map(lambda x: 2 * x, outdated.policy))
    latest = jaxenv.resume("source", total_steps=outdated.step + 1, progress=False)
    frozen = small("ppo", learning_rate=1e-30, hidden=None)
    for source in (best, outdated, latest):
        run = jaxenv.train(env, frozen, start_from=source, total_steps=1, **QUIET)
        named = run.config["start_from"].format(run=run.folder)
        for found in (run, jaxenv.train(env, frozen, start_from=named, total_steps=1, **QUIET)):
            assert_same(found.policy.mean.params, source.policy.mean.params)


def test_seeds_keep_apart_in_a_shared_folder_of_videos(env):
    videos = jaxenv.Videos(folder=Path("videos").absolute(), **TINY)
    jaxenv.train(env, small("ppo"), seeds=[0, 1], total_steps=1, train_video=videos, **QUIET)
    assert sorted(path.parent.name for path in Path("videos").rglob("*.mp4")) == [
        "seed_0",
        "seed_1",
    ]


@pytest.mark.slow
def test_a_run_starts_from_a_policy_that_ships():
    env = jaxenv.make("stewart-disturbed", engine="mujoco")
    frozen = small("ppo", learning_rate=1e-30, hidden=None)
    run = jaxenv.train(env, frozen, start_from="stewart-balance", total_steps=1, **QUIET)
    assert_same(
        run.policy.mean.params, jaxenv.load_pretrained("stewart-balance").policy.mean.params
    )
    assert run.config["start_from"] == "stewart-balance"
    with pytest.raises(ValueError, match="Unknown task with a trained policy"):
        jaxenv.train(env, start_from="pendulum-swingup")
