"""Exports, run by onnxruntime and by plain MuJoCo."""

import hashlib
import json
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from toys import KEY, Puck, small

import jaxenv
from jaxenv.algorithms import update_normalizers
from jaxenv.cli import main
from jaxenv.exporting import arithmetic
from jaxenv.robots import GO2
from jaxenv.robots.scene import build_scene
from jaxenv.training import env_config, update

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "walk_export.py"
STORED = Path(__file__).parent / "data" / "export-v1"


def untrained(env, name="ppo"):
    """A run whose weights are random, and large enough for its actions to vary and to clip."""
    settings = small(name, hidden=(16, 8)).resolve(env)[0]
    rng, policy = np.random.default_rng(0), update.create_agent(settings, env, KEY).policy
    policy = jax.tree.map(
        lambda x: x + np.float32(rng.normal(0, 0.2, x.shape)) * x.ndim / 2, policy
    )
    seen = jaxenv.rollout(env, jaxenv.random_policy(env), KEY, num_envs=8, num_steps=8)[1].obs
    return jaxenv.Run(
        Path(), env, update_normalizers(policy, seen), None, 0, env_config.describe(env)
    ), seen


def manifest(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


@pytest.mark.parametrize(("name", "pixels"), [("ppo", False), ("sac", False), ("ppo", True)])
def test_onnxruntime_acts_as_the_policy_does_on_raw_observations(name, pixels):
    env = jaxenv.make(Puck(spread=1.0))
    run, seen = untrained(jaxenv.with_pixels(env, width=18, height=10) if pixels else env, name)
    folder = jaxenv.export(run, "a b/out")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    session, table = onnxruntime.InferenceSession(folder / "policy.onnx"), manifest(folder)
    obs = np.concatenate(seen[table["observation"]["name"]])
    obs = obs if pixels else obs * np.geomspace(0.1, 100, 64)[:, None].astype(np.float32)
    expected = np.clip(run.policy({table["observation"]["name"]: obs}), -1, 1)
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(session.run(None, {"obs": np.float32(obs)})[0], expected, atol=1e-5)
    assert table["action"] == {"size": 1, "offset": [0], "scale": [2]}
    assert (table["joints"], table["stiffness"], table["control_rate"]) == (["x"], [None], 10)
    digest = hashlib.sha256((folder / "policy.onnx").read_bytes()).hexdigest()
    assert table["policy"]["sha256"] == digest


def test_nothing_is_written_on_a_mismatch_and_nothing_is_overwritten(monkeypatch):
    run = untrained(jaxenv.make(Puck(spread=1.0)))[0]
    jaxenv.export(run, "first")
    with pytest.raises(FileExistsError, match="Choose another folder"):
        jaxenv.export(run, "first")
    monkeypatch.setitem(arithmetic.RULES, "logistic", arithmetic.RULES["tanh"])
    with pytest.raises(ArithmeticError, match="nothing was written"):
        jaxenv.export(run, "second")
    assert list(Path().iterdir()) == [Path("first")]


def test_the_manifest_claims_no_wiring_that_a_subclass_has_changed():
    class Reversed(Puck):
        def control(self, before, action):
            return -action

    env = jaxenv.stack_observations(jaxenv.make(Reversed()), 2)
    table = manifest(jaxenv.export(untrained(env)[0], "out"))
    assert table["action"] == {"size": 1, "offset": None, "scale": None}
    assert table["observation"]["transforms"] == [{"name": "stack_observations", "count": 2}]


@pytest.mark.slow
def test_the_go2s_export_walks_in_plain_mujoco_without_jax(capsys):
    assert main(["export", "go2-joystick", "--out", "out"]) == 0
    assert "ships for go2-joystick" in capsys.readouterr().err
    assert manifest("out").keys() >= manifest(STORED).keys()
    # As unlike the training model as MuJoCo Menagerie's: soft feet, dry friction, a finer step.
    spec = build_scene(GO2, timestep=0.002)
    for name in GO2.joint_names:
        spec.joint(name).frictionloss = 0.2
    for name in GO2.soles:
        spec.geom(name).solimp[:3] = 0.015, 1, 0.022
    Path("go2.xml").write_text(spec.to_xml())
    command = [sys.executable, "-X", "importtime", EXAMPLE, "out", "go2.xml"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "onnxruntime" in result.stderr
    assert "jax" not in result.stderr
    words = result.stdout.split()
    assert float(words[1]) == pytest.approx(0.5, abs=0.1)
    assert float(words[5]) > 0.2


def test_a_stored_export_of_format_1_still_drives_the_example():
    example, model = runpy.run_path(str(EXAMPLE)), build_scene(GO2, 0.005)
    Path("go2.xml").write_text(model.to_xml())
    poses = example["walk"](STORED, example["load_robot"]("go2.xml"), [0.5, 0, 0], 4)
    assert poses[-1, 0] == pytest.approx(2, abs=0.4)
