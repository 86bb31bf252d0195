"""Runs whose numbers go wrong."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, QUIET, Puck, assert_same, slow, small

import jaxenv
from jaxenv.training import checkpoints, divergence, update

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

SMALL = small("ppo")


class Fragile(Puck):
    """From its third step on, a value is NaN while its field is negative."""

    term: float = 1.0
    entry: float = 1.0

    def reward_terms(self, before, now):
        return {"alive": 1.0, "root": jnp.sqrt(jnp.where(now.steps > 2, self.term, 1))}

    def observe(self, now, key):
        extra = jnp.sqrt(jnp.where(now.steps > 2, self.entry, 1))
        return {"policy": super().observe(now, key), "extra": extra[None]}


@pytest.mark.parametrize(
    ("field", "diagnose"),
    [("term", "the reward term 'root'"), ("entry", "the observation 'extra'")],
)
def test_lasting_trouble_stops_the_run_names_its_cause_and_keeps_the_checkpoint(field, diagnose):
    env, options = jaxenv.make(Fragile()), QUIET | {"checkpoint_every_steps": 512}
    schedules = {field: [(1024, 1), (1025, -1)]}
    with pytest.raises(FloatingPointError, match=rf"1e10: {diagnose}\..*step 1,536 is kept"):
        jaxenv.train(env, SMALL, total_steps=10**5, out="run", schedules=schedules, **options)
    kept = jaxenv.load_run("run", env=env, checkpoint="latest")
    assert_same(kept.policy, jaxenv.train(env, SMALL, total_steps=1536, **options).policy)
    assert sum(row["train/skipped_updates"] for row in kept.metrics) == 10


@pytest.mark.parametrize(
    ("updates", "last"),
    [
        ("x" * 12, 9),
        ("x.." * 12, 27),
        ("x..." * 12, None),
        ("xe" * 12, None),
        ("eeexx", 4),
        ("eeeex", None),
    ],
)
def test_only_skips_without_a_recovery_between_them_stop_a_run(updates, last):
    """An update is skipped (x), or kept with (e) or without (.) an episode's end."""
    watch = divergence.DivergenceMonitor()
    reports = [update.Report({"ended": x != "."}, {}, {}, True, x == "x") for x in updates]
    stops = (i for i, x in enumerate(reports) if watch.gives_up(x, i == len(updates) - 1))
    assert next(stops, None) == last


def test_a_checkpoint_that_falls_due_in_trouble_waits_for_a_kept_update():
    env, schedules = jaxenv.make(Fragile()), {"term": [(0, 1), (512, -1), (1024, 1)]}
    saved = []
    options = QUIET | {"checkpoint_every_steps": 1024, "out": "run", "schedules": schedules}
    options["callback"] = lambda row: saved.append(checkpoints.resumable_step(Path("run")))
    jaxenv.train(env, SMALL, total_steps=2048, **options)
    assert saved == [0, 0, 1536, 2048]


def test_passing_trouble_is_skipped_counted_and_shown(capsys):
    env, schedules = jaxenv.make(Fragile()), {"term": [(0, 1), (512, -1), (1024, 1)]}
    options = QUIET | {"progress": True}
    run = jaxenv.train(env, SMALL, total_steps=2048, schedules=schedules, **options)
    printed, count = " ".join(capsys.readouterr().err.split()), run.metrics[1]["train/diverged"]
    assert f"1 updates skipped {count} episodes diverged" in printed
    assert [row["train/skipped_updates"] for row in run.metrics] == [0, 1, 0, 0]
    assert [row["train/diverged"] > 0 for row in run.metrics] == [False, True, False, False]


@pytest.mark.parametrize("name", ["ppo", *slow("grpo", "sac")])
def test_an_update_that_is_not_finite_changes_no_weight_and_is_named(name):
    env = jaxenv.make(Puck(lifetimes=(3, 6), speed=1.0))
    settings = small(name, learning_rate=1e38).resolve(env)[0]
    learner = update.start(settings, env, KEY)
    before = jax.tree.map(np.array, (learner.agent, learner.opt_state))
    learner, report, _ = update.update(settings, env, learner, np.float32(0))
    assert report.is_skipped
    assert_same((learner.agent, learner.opt_state), before)
    with pytest.raises(FloatingPointError, match=r"Not finite: .*policy_loss.*learning rate"):
        jaxenv.train(env, settings, total_steps=10**5, **QUIET)


@pytest.mark.parametrize("name", ["ppo", "grpo", "sac"])
def test_a_run_of_one_update_whose_episodes_diverge_is_an_error(name):
    with pytest.raises(FloatingPointError, match=r"episodes diverged.*the reward term 'root'"):
        jaxenv.train(jaxenv.make(Fragile(term=-1)), small(name), total_steps=512, **QUIET)


def test_a_run_that_diverges_only_in_its_evaluation_is_an_error_and_is_kept():
    env, options = jaxenv.make(Fragile(term=-1)), QUIET | {"eval_episodes": 2, "eval_video": False}
    with pytest.raises(FloatingPointError, match=r"100% of its last evaluation.*step 512 is kept"):
        jaxenv.train(env, SMALL, total_steps=512, schedules={"term": [(0, 1)]}, **options)
