"""The policies that ship still do their tasks, so a change that alters a task is noticed."""

import json
from pathlib import Path

import pytest
from toys import KEY, decode

import jaxenv
from jaxenv.cli import main
from jaxenv.training import env_config, pretrained

pytestmark = pytest.mark.usefixtures("quick_compiles")

# The most that each may score, over 16 episodes with noise, pushes and randomisation.
WALKS = {"termination_rate": 0.13, "velocity_error": 0.2}
SUCCEEDS = {"failure_rate": 0.2}
LIMITS = {
    "anymal-joystick": WALKS,
    "anymal-navigate": SUCCEEDS,
    "g1-joystick": {"termination_rate": 0.49, "velocity_error": 0.3},
    "g1-track": {"failure_rate": 0.3, "link_error": 0.06},
    "go1-joystick": WALKS,
    "go1-stairs": {"termination_rate": 0.3, "velocity_error": 0.2},
    "go2-joystick": WALKS,
    "go2-joystick-rough": {"termination_rate": 0.25, "velocity_error": 0.25},
    "panda-cabinet": SUCCEEDS,
    "panda-lift": SUCCEEDS,
    "rm65-bounce": SUCCEEDS,
    "rm65-cabinet": SUCCEEDS,
    "stewart-balance": SUCCEEDS,
    "stewart-disturbed": SUCCEEDS,
}


def test_the_policies_are_small_and_were_trained_on_todays_tasks():
    assert jaxenv.list_pretrained() == list(LIMITS)
    assert sum(path.stat().st_size for path in pretrained.FOLDER.rglob("*.*")) < 5e6
    for name in LIMITS:
        config = json.loads((pretrained.FOLDER / name / "config.json").read_text())
        env_config.check_same_options(config, jaxenv.make(name))


@pytest.mark.parametrize(
    "name", [x if x == "go2-joystick" else pytest.param(x, marks=pytest.mark.slow) for x in LIMITS]
)
def test_a_shipped_policy_does_its_task(name):
    run = jaxenv.load_pretrained(name)
    scores = jaxenv.evaluate(run.env, run.policy, KEY, episodes=16)
    found = {**scores.metrics, "termination_rate": scores.termination_rate}
    found["failure_rate"] = None if scores.success_rate is None else 1 - scores.success_rate
    assert {key: float(found[key]) for key, most in LIMITS[name].items() if found[key] > most} == {}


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
