"""A run or a snapshot knows what it was made with, and outlasts damage beside it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, QUIET, assert_same

import jaxenv
from jaxenv._util import files
from jaxenv.cli import main
from jaxenv.robots import G1
from jaxenv.training import loop

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

PPO = jaxenv.PPO(num_envs=4, unroll=4, minibatches=1, epochs=1, hidden=(4,))
XML = """<mujoco><option timestep="0.02"/><worldbody><light/>
  <body name="arm"><joint name="a" damping=".1" range="-90 90"/><joint name="b" axis="1 0 0"/>
    <geom size=".1" pos=".3 .1 0" mass="1"/></body></worldbody>
  <actuator><position name="servo" joint="a" kp="2" ctrlrange="-1 1"/></actuator></mujoco>"""
EDITS = {
    "control period": ('"0.02"', '"0.01"'),
    "gain of the actuator 'servo' was .2.0. and is .9.0.": ('kp="2"', 'kp="9"'),
    "ctrlrange of the actuator 'servo'": ('"-1 1"', '"-3 3"'),
    "joint of the actuator 'servo'": ('joint="a"', 'joint="b"'),
    "range of the joint 'a'": ("-90 90", "-45 90"),
    "ref of the joint 'a'": ('range="-90', 'ref="40" range="-90'),
    "actfrcrange of the joint 'a'": ('damping=".1"', 'damping=".1" actuatorfrcrange="-1 1"'),
    "mass of the body 'arm'": ('mass="1"', 'mass="1.1"'),
    "joints now lack b and have c": ('name="b"', 'name="c"'),
}


class Arm(jaxenv.Task):
    episode_length: int = 5
    reach: float = 1.0

    def scene(self):
        return mujoco.MjSpec.from_file("arm.xml")

    def begin(self, key, persistent):
        return jaxenv.Start()

    def observe(self, now, key):
        return now.physics.qpos

    def reward_terms(self, before, now):
        return {"aim": jnp.cos(now.joint_pos("a") - 1)}

    def interface(self, now):
        return super().interface(now).replace(constants={"reach": 2 * jnp.asarray(self.reach)})


def edit(old="", new=""):
    Path("arm.xml").write_text(XML.replace(old, new))


def train(task=None, options=(), **changes):
    edit()
    env = jaxenv.make(task or Arm(), engine="mujoco", **dict(options))
    return jaxenv.train(env, PPO, total_steps=16, out="run", **QUIET | changes)


def test_an_edited_model_is_refused_by_name_and_opens_on_purpose():
    run = train()
    jaxenv.save_state("state.npz", run.env, state := run.env.reset(KEY))
    for message, change in EDITS.items():
        edit(*change)
        with pytest.raises(ValueError, match=f"{message}.*other_model=True"):
            jaxenv.load_run("run", task=Arm())
        with pytest.raises(ValueError, match=f"{message}.*start_from"):
            jaxenv.resume("run", task=Arm())
        other = jaxenv.load_run("run", task=Arm(), other_model=True)
        with pytest.raises(ValueError, match=message):
            jaxenv.load_state("state.npz", other.env)
    assert_same(other.policy, run.policy)
    assert_same(jaxenv.load_state("state.npz", other.env, other_model=True), state)


def test_looks_surroundings_and_rounding_are_free_to_change():
    run = train()
    Path("arm.xml").write_text(
        XML.replace(
            "<light/>", '<body><geom type="plane" size="1 1 1" pos="0 0 -1"/></body>'
        ).replace('mass="1"/>', 'mass="1.000001" rgba="1 0 0 1"/><site/>')
    )
    assert_same(jaxenv.load_run("run", task=Arm()).policy, run.policy)


def test_an_export_tells_of_the_model_that_was_trained():
    train()
    with pytest.raises(ValueError, match=r"reach was 2\.0 and is 6\.0"):
        jaxenv.load_run("run", env=jaxenv.make(Arm(reach=3)))
    Path("arm.xml").write_text(XML.replace('"0.02"', '"0.01"').replace('"-1 1"', '"-3 3" kv="1"'))
    jaxenv.export(jaxenv.load_run("run", task=Arm(), other_model=True), "out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert (manifest["control_rate"], manifest["action"]["scale"]) == (50, [1])
    assert (manifest["damping"], manifest["constants"]) == ([0], {"reach": 2})


def test_an_edit_of_the_task_is_told_from_the_runs_own_option():
    train(Arm(weights={"aim": 2}), {"weights": {"aim": 3}})
    for weight in (2, 3):
        run = jaxenv.resume("run", task=Arm(weights={"aim": weight}), progress=False)
        assert run.env.task.weights["aim"] == 3
    with pytest.raises(ValueError, match=r"weight of 'aim' is now 5\.0, but the run's is 3\.0"):
        jaxenv.resume("run", task=Arm(weights={"aim": 5}))


def test_an_edit_of_a_base_class_is_refused_until_the_config_has_it_too():
    def task(weight):
        base = type("Base", (Arm,), {"weights": {"aim": weight}})
        return type("Child", (base,), {"weights": {}})()

    train(task(2))
    with pytest.raises(ValueError, match="is now 7"):
        jaxenv.resume("run", task=task(7))
    config = Path("run/config.json")
    config.write_text(config.read_text().replace('"aim": 2.0', '"aim": 7'))
    assert jaxenv.resume("run", task=task(7), progress=False).env.task.weights["aim"] == 7
    with pytest.raises(ValueError, match="is now 2"):
        jaxenv.resume("run", task=task(2))


def test_the_best_agent_is_judged_by_the_reward_now_in_force():
    train(eval_episodes=2, eval_video=False)
    config = json.loads(Path("run/config.json").read_text())
    config["options"]["weights"]["aim"] = 0.01
    Path("run/config.json").write_text(json.dumps(config))
    run = jaxenv.resume("run", task=Arm(), total_steps=64, progress=False)
    scores = [row["eval/return"] for row in run.metrics]
    best = max(0.01 * scores[0], *scores[1:])
    assert np.load("run/checkpoints/best.npz")["score"] == pytest.approx(best, rel=1e-5)


@pytest.mark.slow
def test_a_run_keeps_its_clip():
    def write(frames):
        np.savetxt("clip.csv", np.tile([0, 0, G1.height, 0, 0, 0, 1, *G1.home], (frames, 1)))
        return jaxenv.make("g1-track", engine="mujoco", motion="clip.csv", motion_fps=50)

    stale, env = write(9), write(20)
    with pytest.raises(ValueError, match="has changed since"):
        jaxenv.train(stale, PPO, total_steps=16, out="run", **QUIET)
    jaxenv.train(env, PPO, total_steps=16, out="run", **QUIET)
    with pytest.raises(ValueError, match="clip_qpos differs"):
        jaxenv.load_run("run", env=write(30))
    Path("run").rename("moved")
    assert len(jaxenv.resume("moved", progress=False).env.task.clip.qpos) == 20
    assert len(jaxenv.load_run(Path("moved").rename("again")).env.task.clip.qpos) == 20


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("checkpoints/best.npz", b""),
        ("metrics.jsonl", None),
        ("metrics.jsonl", b'{"note": 1}\n[1]\ncaf\xe9\n{"step": "last"}\n{"step": 3, "a": "b"}\n'),
    ],
)
def test_damage_beside_a_learner_does_not_block_it(name, content):
    shutil.copytree(Path(__file__).parent / "data" / "run-v2", "run")
    Path("run", name).unlink() if content is None else Path("run", name).write_bytes(content)
    assert main(["train", "--resume", "run"]) == 0
    assert jaxenv.load_run("run").step == (32 if "best" in name else 16)
    assert name != "metrics.jsonl" or Path("run", name).read_bytes() == (content or b"")


@pytest.mark.parametrize("lost", ["manifest.json", "policy.onnx"])
def test_half_an_export_is_completed_and_another_file_is_left_alone(lost):
    run = train()
    whole = {path: path.read_bytes() for path in jaxenv.export(run, "out").iterdir()}
    Path("out", lost).unlink()
    assert {path: path.read_bytes() for path in jaxenv.export(run, "out").iterdir()} == whole
    Path("out", lost).unlink()
    (other,) = Path("out").iterdir()
    other.write_text("mine")
    with pytest.raises(FileExistsError):
        jaxenv.export(run, "out")
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


def test_a_video_that_cannot_be_made_is_refused_before_training():
    with pytest.raises(ValueError, match="eval_video"):
        jaxenv.train(jaxenv.make("cartpole-classic", episode_length=10**8), PPO, out="run")
    assert not Path("run").exists()


TERMINATED = """
import os, pathlib, signal, time
from jaxenv._util.files import write_file

def write(path):
    path.write_text("half")
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)

write_file(pathlib.Path("video.mp4"), write, "number")
"""


def test_sigterm_leaves_no_partial_file():
    assert subprocess.call([sys.executable, "-c", TERMINATED]) == -signal.SIGTERM
    assert not list(Path().iterdir())


@pytest.mark.parametrize("if_exists", ["number", "refuse", "replace"])
def test_a_file_is_on_the_disk_before_it_has_its_name(if_exists, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(Path("a").exists()))
    files.write_file(Path("a"), lambda path: path.write_text("whole"), if_exists)
    assert seen == [False, True]  # the file, and then its folder
    assert [path.read_text() for path in Path().iterdir()] == ["whole"]


def test_on_windows_the_resume_command_has_its_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert loop.resume_command(r"C:\my runs\a", True).endswith(r'--resume "C:\my runs\a"')
    assert loop.resume_command(r"runs\a", True).endswith(r"--resume runs\a")
