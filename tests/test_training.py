"""PPO on problems with known answers, and the run folder."""

import json
import os
import shutil
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
import pytest
from toys import KEY, Puck, assert_same, batch_reset, decode

import jaxenv
from jaxenv.learn import ppo, presets
from jaxenv.learn.networks import Moments

SMALL = jaxenv.PPO(num_envs=32, unroll=16, minibatches=2, hidden=(32,), learning_rate=1e-2)
QUIET = {"videos": 0, "evaluations": 1, "progress": False}
STORED_RUN = Path(__file__).parent / "data" / "run-v1"


class Blind(Puck):
    def observe(self, now, key):
        return jnp.zeros(1)


@pytest.mark.parametrize(
    ("lifetime", "value"),
    # A time-out hides an endless stream of rewards; an end after one step leaves just that one.
    [(100, 1 / (1 - 0.9)), (1, 1.0)],
)
def test_the_value_bootstraps_time_outs_but_not_terminations(lifetime, value):
    env = jaxenv.make(Blind(episode_length=5, lifetimes=(lifetime, lifetime)))
    run = jaxenv.train(env, SMALL.replace(discount=0.9), total_steps=60_000, **QUIET)
    assert run.value(env.reset(KEY).obs) == pytest.approx(value, abs=0.1)


def test_a_time_out_bootstraps_from_the_final_observation_not_the_next_start():
    class Switch(Puck):
        """Pays only from the second step on, so V is 9 at the start and 10 ever after."""

        def observe(self, now, key):
            return jnp.array([now.buffers.count > 0], float)

        def reward_terms(self, before, now):
            return {"alive": before.buffers.count > 0}

    env = jaxenv.make(Switch(episode_length=3))
    run = jaxenv.train(env, SMALL.replace(discount=0.9), total_steps=80_000, **QUIET)
    assert run.value({"policy": jnp.array([[0.0], [1.0]])}) == pytest.approx([9, 10], abs=0.15)


def test_the_policy_learns_from_badly_scaled_inputs_and_the_critic_from_its_own():
    class Guess(Puck):
        """One step, paid for an action equal to x, plus a bonus that only the critic can see."""

        def observe(self, now, key):
            policy = 5000 + 1000 * now.joint_pos("x")[None]
            return {"policy": policy, "critic": jnp.hstack([policy, now.buffers.lifetime])}

        def reward_terms(self, before, now):
            error = now.action[0] - before.joint_pos("x")
            return {"guess": -(error**2), "bonus": before.buffers.lifetime}

        def terminated(self, now):
            return True

    env = jaxenv.make(Guess(spread=0.8, lifetimes=(1, 3)))
    run, state = jaxenv.train(env, SMALL, total_steps=60_000, **QUIET), batch_reset(env, 50)
    assert_same(run.policy(state.obs), state.physics.qpos, atol=0.12)
    assert_same(run.value(state.obs), state.buffers.lifetime, atol=0.15)


def test_advantages_equal_their_definition():
    rng = np.random.default_rng(0)
    reward, values, final_values = rng.normal(size=(3, 30, 4))
    terminated, truncated = rng.random((2, 30, 4)) < 0.15
    steps = type(
        "Steps", (), {"reward": reward, "terminated": terminated, "done": terminated | truncated}
    )
    expected = np.zeros((30, 4))
    for start, env in np.ndindex(30, 4):
        for t in range(start, 30):
            error = (
                reward[t, env] + 0.9 * final_values[t, env] * ~terminated[t, env] - values[t, env]
            )
            expected[start, env] += (0.9 * 0.8) ** (t - start) * error
            if steps.done[t, env]:
                break
    assert_same(ppo.advantages(steps, values, final_values, 0.9, 0.8), expected, atol=1e-5)


def test_running_moments_equal_those_of_all_samples():
    samples, moments = np.random.default_rng(0).normal(50, [1, 9], (100, 2)), Moments.unit((2,))
    for chunk in np.split(samples, [3, 40, 41]):
        moments = moments.including(jnp.asarray(chunk))
    assert_same((moments.mean, moments.variance), (samples.mean(0), samples.var(0)), atol=1e-3)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_every_task_has_a_valid_preset(platform, monkeypatch):
    monkeypatch.setattr(presets, "default_platform", lambda: platform)
    for name in jaxenv.list_tasks():
        preset = presets.preset(name)
        assert preset != presets.preset("unknown")
        assert preset.pop("total_steps") > 0
        settings = jaxenv.PPO(**preset)
        assert settings.num_envs * settings.unroll % settings.minibatches == 0
        assert (settings.num_envs >= 2048) == (platform == "gpu")


@pytest.fixture(scope="module")
def env():
    return jaxenv.make("cartpole-classic", episode_length=12, weights={"alive": 0.5})


@pytest.fixture(scope="module")
def run(env, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "[a] run"
    return jaxenv.train(env, SMALL, total_steps=3000, out=out, evaluations=3, progress=False)


def test_a_run_folder_has_config_log_curves_checkpoints_and_videos(run):
    assert run.config["algorithm"]["discount"] == presets.preset("cartpole-classic")["discount"]
    assert [row["step"] for row in run.metrics] == [512 * n for n in range(1, 7)]
    assert [row["step"] for row in run.metrics if "eval/return" in row] == [1024, 2048, 3072]
    assert run.metrics[-1]["train/return"] == pytest.approx(run.metrics[-1]["train/length"] / 2)
    assert PIL.Image.open(run.folder / "curves.png").width > 500
    videos = sorted((run.folder / "videos").iterdir())
    assert [path.name for path in videos] == ["step_000000002048.mp4", "step_000000003072.mp4"]
    assert len(decode(videos[-1])[0]) > 1


def test_a_moved_run_loads_with_its_env_and_either_checkpoint(run, env):
    shutil.copytree(run.folder, "moved")
    latest, best = jaxenv.load_run("moved", checkpoint="latest"), jaxenv.load_run("moved")
    assert (latest.env, latest.step) == (env, 3072)
    assert_same((latest.policy, latest.value), (run.policy, run.value))
    scores = {row["step"]: row["eval/return"] for row in run.metrics if "eval/return" in row}
    assert scores[best.step] == max(scores.values())


def test_the_policy_is_deterministic_unless_asked_otherwise(run, env):
    obs, keys = env.reset(KEY).obs, jax.random.split(KEY, 2)
    noisy = jaxenv.load_run(run.folder, deterministic=False).policy
    assert run.policy(obs, keys[0]) == run.policy(obs, keys[1])
    assert noisy(obs, keys[0]) != noisy(obs, keys[1])


def test_the_seed_decides_the_weights_and_videos_and_evaluations_do_not(run, env):
    again, other = (
        jaxenv.train(env, SMALL, total_steps=3000, seed=seed, **QUIET) for seed in (0, 1)
    )
    assert_same(again.policy, run.policy)
    assert other.policy.log_std != run.policy.log_std
    assert again.folder != other.folder


def test_a_run_remembers_its_transforms(env):
    stacked = jaxenv.stack_observations(env, 2)
    env = jaxenv.autoreset(jaxenv.repeat_action(stacked, 3))
    folder = jaxenv.train(env, SMALL, total_steps=1, **QUIET).folder
    assert jaxenv.load_run(folder).env == env
    with pytest.raises(ValueError, match="repeat_action"):
        jaxenv.load_run(folder, env=stacked)
    with pytest.raises(ValueError, match="not pixels"):
        jaxenv.train(jaxenv.with_pixels(env))


def test_a_run_of_the_users_own_code_asks_for_it(env):
    env = env.replace(extra_terms={"effort": jaxenv.Term(lambda _, now: now.action[0], -1)})
    folder = jaxenv.train(env, SMALL, total_steps=1, **QUIET).folder
    with pytest.raises(ValueError, match=r"its extra_terms.*env=env"):
        jaxenv.load_run(folder)
    with pytest.raises(ValueError, match="Pass the env that it was trained on"):
        jaxenv.load_run(folder, env=jaxenv.make(Puck()))
    assert jaxenv.load_run(folder, env=env).step == 512


def test_ctrl_c_leaves_a_run_that_loads(env, monkeypatch):
    iterate = ppo.iterate

    def interrupted(settings, env, learner, progress):
        if progress > 0:
            os.kill(os.getpid(), signal.SIGINT)
        return iterate(settings, env, learner, progress)

    monkeypatch.setattr(ppo, "iterate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jaxenv.train(env, SMALL, total_steps=10**6, out="run", **QUIET)
    assert jaxenv.load_run("run").step == 1024
    assert Path("run/curves.png").exists()


def test_a_folder_in_use_is_refused_and_left_alone(env, run):
    before = sorted(run.folder.rglob("*"))
    with pytest.raises(FileExistsError, match="not empty"):
        jaxenv.train(env, SMALL, out=run.folder)
    assert sorted(run.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"minibatches": 7}, {}, "must divide"),
        ({"discount": 1.5}, {}, "between 0 and 1"),
        ({"learning_rate": 0}, {}, "positive"),
        ({"learning_rat": 1}, {}, "Did you mean 'learning_rate'"),
        ({}, {"total_steps": 0}, "at least 1"),
        ({}, {"seed": 2**32}, "less than"),
        ({}, {"videos": 3, "evaluations": 2}, "videos"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(env, settings, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxenv.train(env, SMALL.replace(**settings), **options)
    assert not Path("runs").exists()


def test_a_stored_run_of_format_1_still_balances():
    run = jaxenv.load_run(STORED_RUN)
    assert run.config["format_version"] == 1
    assert (
        jaxenv.evaluate(run.env, run.policy, KEY).mean_return
        == run.metrics[-1]["eval/return"]
        == 500
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_again_by_an_editor_loads(encoding):
    config = Path(shutil.copytree(STORED_RUN, "run"), "config.json")
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    assert jaxenv.load_run("run").env == jaxenv.load_run(STORED_RUN).env


def edit_config(**changes):
    path = Path("run/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit_config(format_version=2), "upgrade"),
        (lambda: edit_config(options=None), "'options' is missing"),
        (
            lambda: edit_config(algorithm={"name": "ppo", "hidden": [3], "initial_std": 1}),
            "not fit",
        ),
        (lambda: Path("run/config.json").write_text("{"), "damaged"),
        (lambda: Path("run/config.json").unlink(), "not a run folder"),
        (lambda: shutil.rmtree("run/checkpoints"), "no checkpoint"),
        (lambda: os.truncate("run/checkpoints/best.npz", 900), "damaged"),
        (lambda: os.truncate("run/checkpoints/best.npz", 0), "damaged"),
        (lambda: np.savez("run/checkpoints/best.npz", step=np.array([object()])), "damaged"),
    ],
)
def test_a_damaged_run_says_what_is_wrong(damage, message):
    shutil.copytree(STORED_RUN, "run")
    damage()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        jaxenv.load_run("run")


@pytest.mark.slow
def test_ppo_learns_on_mjx():
    run = jaxenv.train(jaxenv.make("cartpole-classic", engine="mjx"), **QUIET)
    assert run.metrics[-1]["eval/return"] > 475


@pytest.mark.slow
def test_training_works_in_64_bit(env, x64):
    run = jaxenv.train(env, SMALL, total_steps=1024, progress=False)
    assert jaxenv.load_run(run.folder, checkpoint="latest").policy.log_std == run.policy.log_std
