"""The `jaxenv` command."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from toys import decode

import jaxenv
from jaxenv.cli import main

STORED_RUN = Path(__file__).parent / "data" / "run-v1"
SMALL = ["--width", "64", "--height", "48"]


def test_list_prints_every_task(capsys):
    assert main(["list"]) == 0
    assert capsys.readouterr().out.split() == jaxenv.list_tasks()


@pytest.mark.slow
def test_train_takes_its_flags_and_says_where_the_run_is(capsys):
    flags = ["--steps", "1e4", "--seed", "3", "--engine", "mujoco", "--device", "cpu", "--out", "a"]
    assert main(["train", "cartpole-classic", *flags]) == 0
    run, printed = jaxenv.load_run("a", checkpoint="latest"), capsys.readouterr()
    assert (run.config["seed"], run.config["total_steps"], run.step) == (3, 10_000, 12_288)
    assert "100%" in printed.err
    assert Path(printed.out.split()[-1]).is_file()


def test_eval_prints_the_fields_of_evaluate(capsys):
    assert main(["eval", str(STORED_RUN), "--episodes", "3", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert list(scores) == [field.name for field in dataclasses.fields(jaxenv.Scores)]
    assert (scores["returns"], scores["term_sums"]) == ([500] * 3, {"alive": 500})
    assert main(["eval", str(STORED_RUN), "--episodes", "3"]) == 0
    assert capsys.readouterr().out.split()[:2] == ["mean_return", "500.000"]


def test_record_films_a_run_into_its_own_folder(capsys):
    shutil.copytree(STORED_RUN, "run")
    assert main(["record", "run", *SMALL]) == 0
    path = Path(capsys.readouterr().out.strip())
    assert (path.parent, decode(path)[0].shape) == (Path("run/videos"), (251, 48, 64, 3))


def test_record_films_a_task_with_random_actions(capsys):
    flags = ["--episodes", "2", "--out", "here", "--grid", "--overlay", "--format", "gif"]
    assert main(["record", "cartpole-classic", *flags, *SMALL]) == 0
    printed = capsys.readouterr()
    assert "random" in printed.err
    assert printed.out.strip() == str(Path("here/cartpole-classic_grid.gif"))
    frames = decode(printed.out.strip())[0]
    assert frames.shape[1:] == (48, 128, 3)
    assert frames[0, 0, 0].mean() < 120  # the overlay darkens the sky


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("train cartpole-swing", "Did you mean 'cartpole-swingup'"),
        ("train cartpole-swingup --steps many", "whole number"),
        ("train cartpole-swingup --steps 0", "at least 1"),
        ("train cartpole-swingup --engine c", "mujoco"),
        ("train cartpole-swingup --device tpu", "no tpu"),
        ("train cartpole-swingup --out file", "a file has that name"),
        ("train cartpole-swingup --step 5", "unrecognized"),
        ("train", "Name a task"),
        ("train --config nowhere.toml", "no config file"),
        ("train --config file", "must end in"),
        ("train --resume nowhere", "not a run folder"),
        ("train --resume nowhere --seed 1", "only --steps"),
        ("eval no/where", "not a run folder"),
        ("eval nowhere", "Unknown run folder or task"),
        ("eval walker-walk", "No policy ships"),
        ("export go2-joystick", "required: --out"),
        ("export go2-joystick --out file", "a file has that name"),
        ("record walker-walk --playback", "leave out --playback"),
        ("record walker-walk --out clip.mp4", "--out takes a folder"),
        ("record walker-wlak", "Did you mean 'walker-walk'"),
        ("record walker-walk --camera top", "Choose from: side"),
        ("record go2-joystick --camera top", "Choose from: track"),
        ("record walker-walk --checkpoint best", "not a run"),
        ("eval go2-joystick --task a.py:A", "leave out --task"),
        ("train --task a.py:A", "--task is for --resume"),
        ("train --resume nowhere --task walker-walk", "as FILE.py:NAME"),
        ("check robot.xml", "There is no file"),
        ("check walker-wlak", "Did you mean 'walker-walk'"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(command, message, capsys):
    Path("file").touch()
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(command.split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code != 0
    assert message in line
    assert list(Path().iterdir()) == [Path("file")]


@pytest.mark.slow
def test_the_main_job_learns_with_no_ffmpeg_opengl_or_display():
    command = [Path(sys.executable).with_name("jaxenv"), "train", "go2-joystick"]
    settings = {"PATH": "", "MUJOCO_GL": "disable", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run(command, check=True, env=settings)
    (folder,) = Path("runs").iterdir()
    run = jaxenv.load_run(folder, checkpoint="latest")
    scores = jaxenv.evaluate(run.env, run.policy, jax.random.key(1), episodes=200)
    assert run.env.engine == "simd"
    assert scores.metrics["velocity_error"] <= 0.15
    assert scores.termination_rate <= 0.05
    assert len(decode(folder / "videos" / f"eval_step{run.step:012d}_env15.mp4")[0]) == 501


@pytest.mark.parametrize(
    ("settings", "folders"),
    [
        ({}, {"cache/jaxenv/xla"}),
        ({"JAX_COMPILATION_CACHE_DIR": "mine"}, {"mine"}),
        ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, set()),
    ],
)
def test_compiled_programs_are_kept_unless_the_user_says_otherwise(settings, folders):
    env = os.environ | {
        "XDG_CACHE_HOME": str(Path("cache").absolute()),
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    script = "from jaxenv.cli import main; import jax; main(['list']); jax.numpy.ones(3).sum()"
    done = subprocess.run([sys.executable, "-c", script], env=env | settings, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert {str(x.parent) for x in Path().rglob("*-cache")} == folders
