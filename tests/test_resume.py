"""Stopping a run in every way, and going on with it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from toys import QUIET, TINY, Puck, assert_same, decode, slow, small, stored_learner

import jaxenv
from jaxenv.cli import main

DATA = Path(__file__).parent / "data"
SCHEDULES = {"weights": {"alive": [(0, 1), (5000, 2)]}}
COMMAND = [sys.executable, "-m", "jaxenv", "train"]


def train(name, updates, out, **options):
    env, options = jaxenv.make("cartpole-classic"), QUIET | {"schedules": SCHEDULES} | options
    return jaxenv.train(env, small(name), total_steps=512 * updates, out=out, **options)


def log(folder):
    rows = jaxenv.load_run(folder).metrics
    return [{name: x for name, x in row.items() if "second" not in name} for row in rows]


def assert_same_run(folder, other):
    assert_same(stored_learner(folder), stored_learner(other))
    assert log(folder) == log(other)


@pytest.mark.parametrize("name", ["ppo", "grpo", "sac"])
@pytest.mark.parametrize("where", ["here", pytest.param("new process", marks=pytest.mark.slow)])
def test_ten_updates_equal_five_and_five_more_in_a_moved_folder(name, where):
    train(name, 10, "whole")
    moved = train(name, 5, "half").folder.rename("[m]oved 100%")
    flags = ["--resume", str(moved), "--steps", "5120"]
    assert main(["train", *flags]) == 0 if where == "here" else not subprocess.call(COMMAND + flags)
    assert_same_run(moved, "whole")
    assert jaxenv.load_run(moved).config["total_steps"] == 5120


def test_ctrl_c_saves_a_checkpoint_and_the_episode_being_recorded(capsys):
    def interrupt(row):
        if row["step"] == 512:
            os.kill(os.getpid(), signal.SIGINT)

    env, videos = jaxenv.make("cartpole-classic", fall_angle=100), jaxenv.Videos(**TINY)
    options = QUIET | {"total_steps": 5120, "train_video": videos, "progress": True}
    with pytest.raises(KeyboardInterrupt):
        jaxenv.train(env, small("ppo"), out="run", callback=interrupt, **options)
    assert "jaxenv train --resume run" in capsys.readouterr().err
    assert jaxenv.load_run("run").step == 1024
    assert Path("run/curves.png").exists()
    assert len(decode("run/videos/train_step000000001024_env0_unfinished.mp4")[0]) == 17
    jaxenv.resume("run", progress=False)
    jaxenv.train(env, small("ppo"), out="whole", **options)
    assert_same_run("run", "whole")


TERMINATED = """
import os, signal, jaxenv
signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell script's background job

def terminate_twice(row):
    if row["step"] == 512:
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)

jaxenv.resume("run", total_steps=5120, callback=terminate_twice)
"""


@pytest.mark.slow
def test_sigterm_saves_a_checkpoint_and_then_ends_the_process():
    whole = train("ppo", 2, "whole", log_every_steps=512)
    Path("run").mkdir()
    shutil.copy(whole.folder / "config.json", "run")
    assert subprocess.call([sys.executable, "-c", TERMINATED]) == -signal.SIGTERM
    assert_same_run("run", "whole")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


TERMINATED_WHILE_FILMING = """
import os, signal, time, jaxenv
from jaxenv.render.renderer import Renderer
paint, calls = Renderer.__call__, []

def terminate(*arguments):
    calls.append(None)
    if len(calls) == 3:
        time.sleep(0.5)
        os.killpg(0, signal.SIGTERM)  # this process and its ffmpeg, in their own session
        time.sleep(0.5)
    return paint(*arguments)

Renderer.__call__ = terminate
jaxenv.resume("run")
"""


@pytest.mark.slow
def test_a_schedulers_sigterm_spares_the_video_being_written():
    whole = train("ppo", 1, "whole", train_video=jaxenv.Videos(**TINY))
    Path("run").mkdir()
    shutil.copy(whole.folder / "config.json", "run")
    command = [sys.executable, "-c", TERMINATED_WHILE_FILMING]
    assert subprocess.call(command, start_new_session=True) == -signal.SIGTERM
    (video,) = whole.folder.glob("videos/*.mp4")
    np.testing.assert_array_equal(decode(f"run/videos/{video.name}")[0], decode(video)[0])


def test_a_failing_callback_costs_no_progress():
    with pytest.raises(ZeroDivisionError):
        train("ppo", 10, "run", callback=lambda row: 1 / (row["step"] - 1024))
    assert jaxenv.load_run("run").step == 1024


def test_a_failed_last_video_costs_no_progress_and_is_made_on_resuming(monkeypatch):
    videos = jaxenv.Videos(folder=Path.cwd() / "run" / "clips", every_steps=10**6, **TINY)
    with monkeypatch.context() as patch:
        patch.setattr("jaxenv.render.video.encode", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train("ppo", 2, "run", eval_episodes=2, eval_video=videos)
    assert jaxenv.load_run("run", checkpoint="latest").step == 1024
    for _ in range(2):
        jaxenv.resume("run", progress=False)
        assert os.listdir("run/clips") == ["eval_step000000001024_env1.mp4"]  # noqa: PTH208


def test_a_stop_at_any_change_of_a_name_leaves_a_run_that_resumes(monkeypatch):
    """Files get their names by renaming, so these are all the states that a kill can leave."""
    options = {"checkpoint_every_steps": 1024, "eval_episodes": 2, "eval_video": False}
    copies = []
    for method in ("rename", "replace"):

        def copy_first(path, target, original=getattr(Path, method)):  # noqa: B008
            copies.append(shutil.copytree("whole", f"stopped{len(copies)}"))
            return original(path, target)

        monkeypatch.setattr(Path, method, copy_first)
    monkeypatch.setattr("jaxenv.training.log.Log.plot", lambda self: None)
    train("ppo", 3, "whole", **options)
    for method in ("rename", "replace"):
        monkeypatch.setattr(Path, method, lambda path, target: os.replace(path, target))  # noqa: PTH105

    assert len(copies) >= 8
    train("ppo", 3, copies[0], **options)  # stopped before it had a config, so it holds no run
    for folder in copies[1:]:
        with Path(folder, "metrics.jsonl").open("a") as file:
            file.write('{"step": 15')
        jaxenv.resume(folder, progress=False)
    best = jaxenv.load_run("whole")
    for folder in copies:
        assert_same_run(folder, "whole")
        assert_same(jaxenv.load_run(folder).policy, best.policy)
        assert not list(Path(folder).rglob(".partial*"))


@pytest.mark.slow
def test_kill_9_leaves_a_run_that_resumes_and_a_running_one_is_left_alone():
    train("sac", 100, "whole", checkpoint_every_steps=512)
    flags, rows = ["--config", "whole/config.json", "--out", "run"], Path("run/metrics.jsonl")

    def written():
        return rows.read_text().count("\n") if rows.exists() else 0

    for _ in range(3):
        goal = written() + 7  # so that this process has written, and holds the folder
        with subprocess.Popen(COMMAND + flags) as process:
            try:
                while written() < goal:
                    assert process.poll() is None
                    time.sleep(0.003)
                process.send_signal(signal.SIGSTOP)  # or it could finish during the check
                with pytest.raises(FileExistsError, match="Another run"):
                    jaxenv.resume("run")
            finally:
                process.kill()
        flags = ["--resume", "run"]
    jaxenv.resume("run", progress=False)
    assert_same_run("run", "whole")


def test_a_finished_run_stays_as_it_is_and_cannot_shrink():
    run = train("ppo", 2, "run")
    rows = run.metrics
    assert_same(jaxenv.resume("run", progress=False).policy, run.policy)
    with pytest.raises(ValueError, match="1,024 steps already"):
        jaxenv.resume("run", total_steps=500)
    assert (run.metrics, jaxenv.load_run("run").config) == (rows, run.config)


@pytest.mark.parametrize(
    "folder", ["run-v1", "run-v4", *slow("run-v1-grpo", "run-v1-sac", "run-v2", "run-v3")]
)
def test_a_stored_run_resumes(folder):
    shutil.copytree(DATA / folder, "run")
    before = jaxenv.load_run("run", checkpoint="latest")
    rows = before.metrics
    run = jaxenv.resume("run", total_steps=before.step + 1, progress=False)
    assert run.metrics[:-1] == rows
    assert run.metrics[-1]["step"] == run.step > before.step
    assert run.metrics[-1]["train/skipped_updates"] == 0
    is_new, kept = folder == "run-v4", run.config["algorithm"]
    assert (kept["soap"], kept["action_repeat"]) == (is_new, 1 + is_new)
    assert (kept.get("critics", 2), kept.get("rescale_values", is_new)) == (2, is_new)


@pytest.mark.parametrize(("folder", "files"), [("run-v1", "arrays/**/d/*"), ("run-v2", "*.npz")])
def test_a_damaged_learner_is_refused_and_nothing_is_lost(folder, files):
    shutil.copytree(DATA / folder, "run")
    rows = log("run")
    for path in Path("run").glob(f"checkpoints/resume_*/{files}"):
        os.truncate(path, 10)
    with pytest.raises(ValueError, match="damaged"):
        jaxenv.resume("run", total_steps=10**7)
    assert log("run") == rows


def test_a_run_whose_learner_was_deleted_is_refused_and_not_begun_anew():
    shutil.copytree(DATA / "run-v1", "run", ignore=shutil.ignore_patterns("resume_*"))
    with pytest.raises(FileNotFoundError, match="start_from"):
        jaxenv.resume("run")
    assert log("run") == log(DATA / "run-v1")


def test_a_run_resumes_with_more_room_for_warps_contacts(no_curves, quick_compiles):
    env = jaxenv.make(Puck(warp_contacts=12))
    jaxenv.train(env, small("ppo"), total_steps=512, out="run", **QUIET)
    run = jaxenv.resume("run", task=Puck(warp_contacts=24), progress=False)
    assert run.env.task.warp_contacts == run.config["options"]["warp_contacts"] == 24
