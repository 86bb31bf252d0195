"""The run loop that serves every algorithm."""

import contextlib
import dataclasses
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np

from jaxenv._util.interrupts import deferred_interrupt
from jaxenv.algorithms.agents import Agent, Learner
from jaxenv.core.env import task_name
from jaxenv.parallel.process_group import local
from jaxenv.training import checkpoints, divergence, update
from jaxenv.training.console import display
from jaxenv.training.plan import Due, Plan
from jaxenv.training.writer import Callback, RunWriter


def learn(
    plan: Plan,
    folder: Path,
    learner: Learner,
    step: int,
    callback: Callback | None,
    progress: bool,
    top: Path,
) -> Agent:
    """Updates from `step` to the plan's last. Ctrl-C and SIGTERM wait for a checkpoint.

    `top` is the folder to resume then: this one, or the one that holds all seeds.
    """
    monitor, is_checkpoint_owed = divergence.DivergenceMonitor(), False
    label = task_name(plan.env) + ("" if folder == top else f" {folder.name}")
    with (
        deferred_interrupt(signal.SIGTERM) as interrupt,
        display(progress and plan.processes.is_first, step, plan.last_step) as shown,
        contextlib.closing(RunWriter(plan, folder, step, shown, callback)) as writer,
    ):
        if step:
            writer.catch_up(local(learner.agent), step)
        while step < plan.last_step:
            began, env = time.perf_counter(), plan.schedules.env_at(step)
            learner, report, trace = update.update(
                plan.algorithm, env, learner, np.float32(step), plan.mesh
            )
            report, step = jax.device_get(report), step + plan.steps_per_update
            writer.note(report, trace, time.perf_counter() - began)
            shown.say(label, step)

            due, is_last = plan.due(step), step >= plan.last_step
            if monitor.gives_up(report, is_last):
                writer.keep(Due(log=True, train_video=bool(plan.train_video)), learner, step)
                raise FloatingPointError(
                    f"Training stopped at step {step:,}, after {monitor.streak} skipped updates. "
                    f"{divergence.diagnose(env, local(learner), report)} {_what_is_left(folder)}"
                )
            if plan.processes.any(interrupt.is_set()):
                interrupt.set()
                shown.tell("Saving a checkpoint. Another Ctrl-C stops at once.")
                flush = {"log": True, "checkpoint": True, "train_video": bool(plan.train_video)}
                writer.keep(dataclasses.replace(due, **flush), learner, step)
                shown.tell(f"To go on: {resume_command(top, plan.processes.is_alone)}")
                break
            if due.checkpoint or is_checkpoint_owed:  # the last good one stays while trouble lasts
                is_checkpoint_owed = bool(report.is_skipped) and not is_last
                due = dataclasses.replace(due, checkpoint=not is_checkpoint_owed, log=True)
            writer.keep(due, learner, step)
            if is_last and (verdict := monitor.verdict(plan.num_envs, writer.last_row)):
                cause = divergence.diagnose(env, local(learner), report)
                raise FloatingPointError(
                    f"The run failed: {verdict}. {cause} {_what_is_left(folder)}"
                )
    return local(learner.agent)


def resume_command(folder: Path, is_alone: bool) -> str:
    """Quoted for this system's shell."""
    words = ["jaxenv", "train", "--resume", str(folder), *["--distributed"] * (not is_alone)]
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(x if re.fullmatch(r"[\w.:\\/-]+", x) else f'"{x}"' for x in words)


def _what_is_left(folder: Path) -> str:
    step = checkpoints.resumable_step(folder)
    return f"The checkpoint of step {step:,} is kept." if step else "No checkpoint was due yet."
