"""The policies that ship still do their tasks, so a change that alters a task is noticed."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from toys import KEY, decode

import jaxenv
from jaxenv._util.quaternions import yaw_of
from jaxenv.cli import main
from jaxenv.training import env_config, pretrained

pytestmark = pytest.mark.usefixtures("quick_compiles")

# The most that each may score, over 64 episodes with noise, pushes and randomisation. A share is
# the published one and what chance may add in so few episodes.
WALKS = {"termination_rate": 0.05}
SUCCEEDS = {"failure_rate": 0.08}
ON_TERRAIN = {"termination_rate": 0.1, "velocity_error": 0.14}
LIMITS = {
    "anymal-joystick": WALKS | {"velocity_error": 0.115},
    "anymal-joystick-rough": WALKS | {"velocity_error": 0.13},
    "anymal-navigate": SUCCEEDS,
    "g1-joystick": {"termination_rate": 0.04, "velocity_error": 0.16},
    "g1-joystick-rough": {"termination_rate": 0.07, "velocity_error": 0.16},
    "g1-track": {"failure_rate": 0.05, "link_error": 0.025, "base_error": 0.06},
    "go1-joystick": WALKS | {"velocity_error": 0.115},
    "go1-joystick-rough": ON_TERRAIN,
    "go1-stairs": WALKS | {"velocity_error": 0.11},
    "go2-getup": SUCCEEDS,
    "go2-handstand": SUCCEEDS | WALKS,
    "go2-joystick": WALKS | {"velocity_error": 0.11},
    "go2-joystick-mixed": {"termination_rate": 0.1, "velocity_error": 0.15},
    "go2-joystick-rough": ON_TERRAIN,
    "panda-cabinet": SUCCEEDS,
    "panda-lift": SUCCEEDS,
    "panda-push": SUCCEEDS,
    "panda-reach": SUCCEEDS,
    "rm65-bounce": SUCCEEDS,
    "rm65-cabinet": SUCCEEDS,
    "rm65-peg": SUCCEEDS,
    "shadow-reorient": {"failure_rate": 0.55},
    "stewart-balance": SUCCEEDS,
    "stewart-disturbed": SUCCEEDS,
}


@pytest.mark.slow
def test_the_policies_are_small_and_were_trained_on_todays_tasks():
    assert jaxenv.list_pretrained() == list(LIMITS)
    assert sum(path.stat().st_size for path in pretrained.FOLDER.rglob("*.*")) < 15e6
    for name in LIMITS:
        config = json.loads((pretrained.FOLDER / name / "config.json").read_text())
        env_config.check_same_options(config, jaxenv.make(name))


@pytest.mark.parametrize(
    "name", [x if x == "go2-joystick" else pytest.param(x, marks=pytest.mark.slow) for x in LIMITS]
)
def test_a_shipped_policy_does_its_task(name):
    run = jaxenv.load_pretrained(name, engine="simd")
    # The G1 practises standing and being pushed more than it is scored on them.
    usual = {"stand_probability": 0.1, "push_interval": (4, 10), "push_speed": (0.1, 0.4)}
    env = run.env.replace(**usual) if "g1-joystick" in name else run.env
    scores = jaxenv.evaluate(env, run.policy, KEY, episodes=64)
    found = {**scores.metrics, "termination_rate": scores.termination_rate}
    found["failure_rate"] = None if scores.success_rate is None else 1 - scores.success_rate
    assert {key: float(found[key]) for key, most in LIMITS[name].items() if found[key] > most} == {}


@pytest.mark.slow
def test_the_g1_walks_straight_and_swings_each_arm_against_its_leg():
    run = jaxenv.load_pretrained("g1-joystick")
    env = run.env.replace(command=(1.0, 0, 0), playback=True)
    recording = jaxenv.record(env, run.policy, KEY, num_envs=32, max_envs=32)
    for qpos in (np.asarray(recording.episode(env=x).qpos) for x in range(32)):
        yaw = np.unwrap(jax.vmap(yaw_of)(qpos[:, 3:7]))
        assert len(qpos) == 1001
        assert np.degrees(np.ptp(yaw)) < 30
        assert np.linalg.norm(qpos[-1, :2] - qpos[0, :2]) > 16
    for side in ("left", "right"):
        joints = (env.mj_model.joint(f"{side}_{x}_pitch_joint") for x in ("shoulder", "hip"))
        arm, leg = (qpos[100:, joint.qposadr[0]] for joint in joints)
        assert np.corrcoef(arm, leg)[0, 1] < -0.3
        assert 0.3 < np.ptp(arm) < 1.5


@pytest.mark.slow
def test_the_policy_for_mixed_terrain_crosses_the_highest_stairs():
    run = jaxenv.load_pretrained("go2-joystick-mixed")
    env = run.env.replace(terrain="stairs", terrain_level=4, command=(0.6, 0, 0), heading=0.0)
    episodes = jaxenv.record(env, run.policy, KEY, num_envs=16).episodes()
    assert sum(x.qpos[-1, 0] > 3 and not x.terminated for x in episodes) >= 15


@pytest.mark.slow
def test_the_go2_walks_as_well_on_mjx():
    run = jaxenv.load_pretrained("go2-joystick")
    envs = (run.env.replace(engine=name, episode_length=250) for name in ("mujoco", "mjx"))
    exact, other = (jaxenv.evaluate(env, run.policy, KEY, episodes=4).mean_return for env in envs)
    assert float(other) == pytest.approx(float(exact), rel=0.03)


@pytest.mark.slow
def test_record_says_which_policy_it_films(capsys):
    assert main(["record", "go2-joystick", "--playback", "--width", "64", "--height", "48"]) == 0
    printed = capsys.readouterr()
    assert "the policy that ships for go2-joystick (PPO, 4," in printed.err
    path = Path(printed.out.strip())
    assert (path.parent, len(decode(path)[0])) == (Path("videos"), 501)
