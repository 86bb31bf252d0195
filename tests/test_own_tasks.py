"""Tasks from users' own files and packages, at the command line and in runs."""

import json
import re
import sys
from pathlib import Path

import pytest
from toys import QUIET, Puck, decode, small

import jaxenv
from jaxenv.cli import main
from jaxenv.training import env_config

pytestmark = pytest.mark.usefixtures("quick_compiles")

GUIDE = (Path(__file__).parent.parent / "docs" / "own-robot.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", GUIDE, re.DOTALL))
SETTINGS = """
eval_episodes = 2
eval_video = false
options = {episode_length = 10, weights = {effort = -0.5}}
transforms = [{name = "stack_observations", count = 2}]
algorithm = {num_envs = 8, unroll = 8, minibatches = 1, hidden = [8]}
"""
TOYS = "from toys import Puck\n"


@pytest.fixture(autouse=True)
def _own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def guide():
    Path("my project").mkdir()
    for name, text in FILES.items():
        Path("my project", name).write_text(text)
    return "my project/hinge.py:Point"


def error_of(capsys, *command):
    capsys.readouterr()
    assert main(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.slow
def test_the_guides_task_is_checked_trained_resumed_recorded_and_exported(guide, capsys):
    assert main(["check", guide, "--engine", "mujoco"]) == 0
    assert capsys.readouterr().out.count(" ok ") == 12

    Path("small.toml").write_text(SETTINGS)
    assert main(["train", guide, "--config", "small.toml", "--steps", "64", "--out", "run"]) == 0
    for command in (["eval", "run"], ["train", "--resume", "run"]):
        assert "the task hinge.py:Point. Give its task as --task" in error_of(capsys, *command)
    assert main(["train", "--resume", "run", "--task", guide, "--steps", "128"]) == 0
    assert main(["record", "run", "--task", guide, "--width", "64", "--height", "48"]) == 0
    assert decode(capsys.readouterr().out.splitlines()[-1])[0].std() > 5
    assert main(["export", "run", "--task", guide, "--out", "out", "--checkpoint", "latest"]) == 0
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert (manifest["training_steps"], manifest["observation"]["shape"]) == (128, [6])
    assert manifest["options"]["weights"] == {"aim": 1, "effort": -0.5}


def test_a_run_takes_its_task_and_never_imports_it(capsys):
    Path("mine.py").write_text(
        f"{TOYS}open('imported', 'w')\nclass Mine(Puck): pass\nOTHER = Puck()"
    )
    Path("config.toml").write_text("task = 'mine.py:Mine'")
    assert "runs no code" in error_of(capsys, "train", "--config", "config.toml")

    class Mine(Puck):
        pass

    env = jaxenv.repeat_action(jaxenv.make(Mine(), speed=0.5), 2)
    jaxenv.train(env, small("ppo"), total_steps=512, out="run", **QUIET)
    config = json.loads(Path("run/config.json").read_text())
    for changes in ({}, {"task": "mine.py:Mine"}, {"task": "mine.py:Mine", "needs_code": []}):
        Path("run/config.json").write_text(json.dumps(config | changes))
        error_of(capsys, "eval", "run")
        error_of(capsys, "train", "--resume", "run")
        error_of(capsys, "train", "--config", "run/config.json")
    assert not Path("imported").exists()

    Path("run/config.json").write_text(json.dumps(config))
    assert jaxenv.load_run("run", task=Mine()).env == env
    assert "is Mine, not Puck" in error_of(capsys, "eval", "run", "--task", "mine.py:OTHER")
    assert main(["eval", "run", "--task", "mine.py:Mine", "--episodes", "2"]) == 0


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (None, ":A", "There is no file 'a.py'"),
        (f"{TOYS}class Mine(Puck): pass", "", "as in a.py:Mine"),
        (f"{TOYS}class Mine(Puck): pass", ":Min", "Did you mean 'Mine'"),
        ("A = 3", ":A", "must be a jaxenv.Task"),
        ("import jaxenv\nA = jaxenv.make('pendulum-swingup')", ":A", "the env's .task"),
        ("\nclass A(:", ":A", "a.py, line 2"),
        ("import not_installed", ":A", "a.py, line 1: ModuleNotFoundError"),
        (f"{TOYS}class A(Puck):\n def begin(*_): oops", ":A", "a.py, line 3: NameError"),
        (f"{TOYS}class A(Puck):\n def readings(_): return []", ":A", "must return a dict"),
    ],
)
def test_a_faulty_file_gets_one_line(text, name, message, capsys):
    if text is not None:
        Path("a.py").write_text(text)
    assert message in error_of(capsys, "train", f"a.py{name}")
    assert not Path("runs").exists()


def test_a_fault_in_a_neighbouring_file_is_placed_there(capsys):
    Path("neighbour.py").write_text(f"{TOYS}class Base(Puck):\n def begin(*_): oops")
    Path("a.py").write_text("from neighbour import Base")
    assert "neighbour.py, line 3: NameError" in error_of(capsys, "train", "a.py:Base")


@pytest.mark.parametrize("command", ["check hinge:Point", "train hinge.xml"])
def test_a_near_miss_is_shown_the_form(command, capsys):
    assert "FILE.py:NAME" in error_of(capsys, *command.split())


def test_a_run_gives_back_options_that_are_loosely_annotated():
    class Loose(Puck):
        bare: tuple = ("x", (1, 2))
        either: float | tuple[float, ...] = (1.0, 2.0)
        by_number: dict[int, float] = {0: 1.0}  # noqa: RUF012

    env = jaxenv.make(Loose())
    config = json.loads(json.dumps(env_config.describe(env)))
    env_config.check_same_options(config, env_config.make_env(config, None, Loose()))


def test_a_run_of_a_built_in_class_names_the_instance():
    env = jaxenv.make(jaxenv.tasks.Cartpole(name="mine"))
    assert env_config.describe(env)["needs_code"] == [
        "the Cartpole that your code makes, named 'mine'"
    ]


def test_a_package_registers_tasks_through_an_entry_point():
    Path("site/pucks-1.0.dist-info").mkdir(parents=True)
    Path("site/pucks-1.0.dist-info/METADATA").write_text("Name: pucks\nVersion: 1.0\n")
    Path("site/pucks-1.0.dist-info/entry_points.txt").write_text(
        "[jaxenv.tasks]\npuck-slide = toys:Puck\npuck-lost = nowhere:Puck\nwalker-walk = toys:Puck"
    )
    sys.path.append(str(Path("site").absolute()))
    assert {"puck-slide", "puck-lost"} < set(jaxenv.list_tasks())
    assert isinstance(jaxenv.make("walker-walk").task, jaxenv.tasks.Walker)
    with pytest.raises(ValueError, match="The package pucks offers 'puck-lost'"):
        jaxenv.make("puck-lost")

    jaxenv.train(jaxenv.make("puck-slide"), small("ppo"), total_steps=512, out="run", **QUIET)
    assert jaxenv.load_run("run").env.task.name == "puck-slide"
    sys.path.pop()
    with pytest.raises(ValueError, match="the package pucks, installed"):
        jaxenv.load_run("run")
