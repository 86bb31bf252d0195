"""The run loop and the run folder: logs, videos, schedules and loading."""

import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import PIL.Image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from toys import KEY, QUIET, TINY, Puck, assert_same, decode, puck_x, slow, small

import jaxenv
from jaxenv.algorithms import presets
from jaxenv.training import update
from jaxenv.training.plan import Plan

SMALL = small("ppo")
STORED_RUN = Path(__file__).parent / "data" / "run-v1"
FRAMES = TINY | {"frame_stride": 1, "overlay": False}


@pytest.fixture(scope="module")
def env():
    return jaxenv.make("cartpole-classic", episode_length=12, weights={"alive": 0.5})


@pytest.fixture(scope="module")
def heard():
    return []


@pytest.fixture(scope="module")
def run(env, heard, tmp_path_factory):
    return jaxenv.train(
        env,
        SMALL,
        total_steps=3000,
        out=tmp_path_factory.mktemp("runs") / "[a] run",
        eval_every_steps=1024,
        tensorboard=True,
        callback=heard.append,
        progress=False,
    )


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_run_folder_has_config_log_curves_checkpoints_and_videos(run):
    discount = presets.GENERAL["discount"]
    assert run.config["algorithm"]["discount"] == discount
    assert [row["step"] for row in run.metrics] == [512 * n for n in range(1, 7)]
    assert [row["step"] for row in run.metrics if "eval/return" in row] == [1024, 2048, 3072]
    last = run.metrics[-1]
    assert last["train/return"] == last["train/term/alive"] == last["train/length"] / 2
    assert last["eval/return"] == last["eval/term/alive"] == last["eval/length"] / 2
    assert min(last["train/steps_per_second"], last["train/value_loss"]) > 0
    assert PIL.Image.open(run.folder / "curves.png").width > 500
    assert names(run.folder / "checkpoints") == ["best.npz", "latest.npz", "resume_000000003072"]
    videos = [f"eval_step{step:012d}_env15.mp4" for step in (2048, 3072)]
    assert names(run.folder / "videos") == videos
    assert len(decode(run.folder / "videos" / videos[-1])[0]) > 1


def test_the_callback_and_tensorboard_get_the_rows_of_the_log(run, heard):
    assert heard == run.metrics
    shutil.copytree(run.folder / "tensorboard", "events")
    events = EventAccumulator("events", {"tensors": 0}).Reload()
    for name in ("eval/return", "train/policy_loss"):
        found = {x.step: make_ndarray(x.tensor_proto).item() for x in events.Tensors(name)}
        assert found == pytest.approx({row["step"]: row[name] for row in heard if name in row})


@pytest.mark.parametrize("name", ["ppo", *slow("grpo", "sac")])
def test_videos_and_evaluations_change_no_bit_and_each_kind_has_its_own_settings(name, capsys):
    env = jaxenv.make(Puck(lifetimes=(3, 6), speed=1.0))
    plain = jaxenv.train(env, small(name), total_steps=2500, **QUIET)
    run = jaxenv.train(
        env,
        small(name),
        total_steps=2500,
        eval_every_steps=512,
        eval_video=jaxenv.Videos(every_steps=1536, folder="e", **FRAMES),
        train_video=jaxenv.Videos(
            every_steps=1024, episodes=2, folder=Path.cwd() / "t", camera="top", **FRAMES
        ),
    )
    assert_same((run.policy, run.value), (plain.policy, plain.value))
    assert run.config["device"] == plain.config["device"]
    assert "videos" not in names(plain.folder) + names(run.folder)
    assert names(run.folder / "e") == [f"eval_step{n:012d}_env15.mp4" for n in (1536, 2560)]
    steps = (1024, 2048, 2560)
    assert names("t") == [f"train_step{n:012d}_env{i}.mp4" for n in steps for i in (0, 1)]
    # The puck starts at 0 and moves about 0.1 m a step, and the top camera is twice as far.
    for folder, scale in ((run.folder / "e", 1), (Path("t"), 2)):
        for path in folder.iterdir():
            x = scale * puck_x(decode(path)[0])
            assert 4 <= len(x) <= 7
            assert x[:3] == pytest.approx([0, 0.1, 0.2], abs=0.08)

    # An episode succeeds if it lasts 4 steps, as three in four do.
    draws = 5 * 8 if name == "grpo" else 500  # a group shares its lifetime
    for key, mean, spread in (("success_rate", 0.75, 0.44), ("length", 4.5, 1.12)):
        found = np.mean([row[f"train/{key}"] for row in run.metrics])
        assert found == pytest.approx(mean, abs=3 * spread / draws**0.5)
    printed = capsys.readouterr().err
    for word in ("return", "length", "success_rate", "steps/s", "alive=", "policy_loss="):
        assert word in printed


def test_cadences_count_env_steps_and_the_end_is_always_due(env):
    plan = Plan(
        env,
        SMALL,
        total_steps=10_000,
        eval_every_steps=1500,
        eval_video=jaxenv.Videos(every_steps=4000),
        checkpoint_every_steps=7000,
    )
    due = {step: plan.due(step) for step in range(512, 10_241, 512)}
    assert [s for s in due if due[s].evaluation] == [1536, 3072, 4608, 6144, 7680, 9216, 10_240]
    assert [s for s in due if due[s].eval_video] == [4608, 9216, 10_240]
    assert [s for s in due if due[s].checkpoint] == [7168, 10_240]


def test_a_schedule_reaches_the_training_envs_with_no_compile(env, run):
    compiles = update.update._cache_size()
    schedules = {"weights": {"alive": [(512, 1), (1536, 3)]}, "fall_angle": [(0, 5.0)]}
    options = QUIET | {"eval_episodes": 16, "eval_video": False, "schedules": schedules}
    run = jaxenv.train(env, SMALL, total_steps=3000, **options)
    assert update.update._cache_size() == compiles
    assert [row["schedule/weights/alive"] for row in run.metrics] == [1, 1, 2, 3, 3, 3]
    assert [run.metrics[i]["train/return"] for i in (1, -1)] == [12, 36]
    assert run.metrics[-1]["eval/return"] == run.metrics[-1]["eval/length"] / 2


@pytest.mark.parametrize("name", ["ppo", "grpo"])
def test_a_schedule_reaches_the_starts_of_the_same_update(name):
    class Late(Puck):
        def reward_terms(self, before, now):
            return {"alive": now.joint_vel("x")}

    env, schedules = jaxenv.make(Late(mass=1e9, episode_length=1)), {"speed": [(0, 1), (512, 3)]}
    settings = small(name, num_envs=512, unroll=1)
    run = jaxenv.train(env, settings, total_steps=1024, schedules=schedules, **QUIET)
    # PPO's second episodes were drawn in the first update, when the first ones ended.
    expected = {"ppo": [1, 1], "grpo": [1, 3]}[name]
    assert [row["train/return"] for row in run.metrics] == pytest.approx(expected)


def test_a_range_follows_a_schedule_and_what_builds_the_scene_cannot():
    env = jaxenv.make("go2-joystick")
    plan = Plan(env, SMALL, schedules={"forward_speed": [(0, (0, 0)), (100, (-1, 2))]})
    assert plan.schedules.env_at(50).task.forward_speed == (-0.5, 1)
    with pytest.raises(ValueError, match="timestep cannot follow"):
        Plan(env, SMALL, schedules={"timestep": [(0, 0.005)]})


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


def test_the_seed_decides_the_weights(run, env):
    again, other = (
        jaxenv.train(env, SMALL, total_steps=3000, seed=seed, **QUIET) for seed in (0, 1)
    )
    assert_same(again.policy, run.policy)
    assert other.policy.log_std != run.policy.log_std
    assert again.folder != other.folder


@pytest.mark.slow
def test_a_run_remembers_its_transforms(env):
    seen = jaxenv.with_pixels(env, width=8, height=6, camera=jaxenv.Camera(eye=(0, -3, 1)))
    stacked = jaxenv.stack_observations(seen, 2)
    env = jaxenv.autoreset(jaxenv.repeat_action(stacked, 3))
    folder = jaxenv.train(env, SMALL, total_steps=1, **QUIET).folder
    assert jaxenv.load_run(folder).env == env
    assert jaxenv.load_run(folder, env=stacked).env.dt == env.dt
    with pytest.raises(ValueError, match="repeat_action"):
        jaxenv.load_run(folder, env=jaxenv.repeat_action(stacked, 2))


@pytest.mark.slow
def test_a_run_of_the_users_own_code_asks_for_it(env):
    env = env.replace(extra_terms={"effort": jaxenv.Term(lambda _, now: now.action[0], -1)})
    folder = jaxenv.train(env, SMALL, total_steps=1, **QUIET).folder
    with pytest.raises(ValueError, match=r"the term test_runs\.py:.*<lambda>.*env="):
        jaxenv.load_run(folder)
    with pytest.raises(ValueError, match="Pass the env that it was trained on"):
        jaxenv.load_run(folder, env=jaxenv.make(Puck()))
    assert jaxenv.load_run(folder, env=env).step == 512
    with pytest.raises(ValueError, match=r"fall_angle is 0\.21"):
        jaxenv.resume(folder, env=env.replace(fall_angle=0.3))
    assert jaxenv.resume(folder, env=env, total_steps=1000, progress=False).step == 1024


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
        ({"actor_obs": "pixel"}, {}, "Unknown observation"),
        ({}, {"eval_every_steps": 200}, "summed over all envs.*512"),
        ({}, {"eval_episodes": 0, "eval_every_steps": 512}, "turns evaluation off"),
        ({}, {"eval_video": jaxenv.Videos(every_steps=512)}, "Lower eval_every_steps"),
        ({}, {"train_video": jaxenv.Videos(episodes=17)}, "at most 16"),
        ({}, {"train_video": jaxenv.Videos(camera="back")}, "Unknown camera"),
        ({}, {"schedules": {"weights": {"alife": [(0, 1)]}}}, "Did you mean 'alive'"),
        ({}, {"schedules": {"episode_length": [(0, 12)]}}, "cannot follow"),
        ({}, {"schedules": {"fall_angle": [(5, 1), (5, 2)]}}, "must rise"),
        ({}, {"schedules": {"fall_angle": 0.3}}, "pairs"),
        ({}, {"start_from": STORED_RUN}, "does not fit this run"),
        ({}, {"start_from": "nowhere"}, "start_from must name a run"),
        ({"initial_std": 0.1}, {"start_from": STORED_RUN}, "leave out initial_std"),
        ({}, {"eval_episodes": 0, "eval_video": True}, "turns evaluation off"),
        ({}, {"schedules": {"weights": [(0, 1)]}}, "by the terms' names"),
        ({}, {"callback": "wandb"}, "function"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(env, settings, options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        jaxenv.train(env, SMALL.replace(**settings), **options)
    assert not Path("runs").exists()


def test_a_gif_that_a_whole_episode_would_not_fit_is_refused_at_once(env):
    videos = jaxenv.Videos(format="gif", width=2048, height=2048)
    with pytest.raises(ValueError, match="GiB"):
        Plan(env.replace(episode_length=1000), SMALL, eval_video=videos)


def test_a_stored_run_keeps_its_engine_and_lends_its_widths(no_curves):
    stored = jaxenv.load_run(STORED_RUN)
    assert (stored.env.engine, jaxenv.make("cartpole-classic").engine) == ("mujoco", "simd")
    algorithm, options = small("grpo").replace(hidden=None), {"eval_episodes": 0, "progress": False}
    run = jaxenv.train(stored.env, algorithm, total_steps=1, start_from=STORED_RUN, **options)
    assert run.config["algorithm"]["hidden"] == stored.config["algorithm"]["hidden"] == [16]


def test_a_stored_run_of_format_1_still_balances():
    run = jaxenv.load_run(STORED_RUN)
    assert run.config["algorithm"]["soap"] is False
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
        (lambda: edit_config(format_version=4), "upgrade"),
        (lambda: edit_config(options=None), "'options' is missing"),
        (
            lambda: edit_config(algorithm={"name": "ppo", "hidden": [3]}),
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
