"""The run loop that serves every algorithm."""

import contextlib
import dataclasses
import time
from pathlib import Path

import jax
import numpy as np

from jaxenv.core.env import task_name
from jaxenv.interrupts import deferred_interrupt
from jaxenv.learn import algorithms, checkpoints, faults
from jaxenv.learn.agents import Agent, Learner
from jaxenv.learn.console import display
from jaxenv.learn.keeper import Callback, Keeper
from jaxenv.learn.plan import Plan


def learn(
    plan: Plan, folder: Path, learner: Learner, step: int, callback: Callback | None, progress: bool
) -> Agent:
    """Updates from `step` to the plan's last. A first Ctrl-C is raised after a checkpoint."""
    watch, updates = faults.Watch(), (plan.last_step - step) // plan.steps_per_update
    with (
        display(progress, step, plan.last_step) as shown,
        deferred_interrupt() as interrupt,
        contextlib.closing(Keeper(plan, folder, step, shown, callback)) as keeper,
    ):
        for _ in range(updates):
            began, env = time.perf_counter(), plan.schedules.env_at(step)
            learner, report, trace = algorithms.update(
                plan.algorithm, env, learner, np.float32(step)
            )
            report, step = jax.device_get(report), step + plan.steps_per_update
            keeper.note(report, trace, time.perf_counter() - began)
            shown.say(task_name(env), step)

            watch.note(report)
            is_interrupted = interrupt.is_set()
            due = plan.due(step, is_interrupted)
            if report.is_skipped and watch.streak >= min(faults.PATIENCE, max(updates, 2)):
                last_words = dataclasses.replace(
                    plan.due(step, True), evaluation=False, eval_video=False, checkpoint=False
                )
                keeper.keep(last_words, learner, step)
                raise FloatingPointError(
                    f"Training stopped at step {step:,}, after {watch.streak} updates in a row "
                    f"were skipped. {faults.culprit(env, learner, report)} {_what_is_left(folder)}"
                )
            if watch.streak and not is_interrupted and step < plan.last_step:
                due = dataclasses.replace(due, checkpoint=False)  # the last good one stays
            keeper.keep(due, learner, step)
            if is_interrupted:
                break
    return learner.agent


def _what_is_left(folder: Path) -> str:
    step = checkpoints.resumable_step(folder)
    return f"The checkpoint of step {step:,} is kept." if step else "No checkpoint was due yet."
