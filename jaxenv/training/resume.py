"""Going on with a run from its last checkpoint."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import jax

from jaxenv._util.files import PathLike
from jaxenv.algorithms.base import Algorithm
from jaxenv.core.env import Env
from jaxenv.core.registry import package_of, registered
from jaxenv.core.task import Task
from jaxenv.parallel.mesh import Devices, mesh_of
from jaxenv.parallel.process_group import ProcessGroup
from jaxenv.physics.engine import on_device
from jaxenv.training import (
    algorithm_config,
    checkpoints,
    env_config,
    origin,
    other_runs,
    run_config,
)
from jaxenv.training.folder import hold
from jaxenv.training.log import plot_curves
from jaxenv.training.loop import learn
from jaxenv.training.plan import Plan
from jaxenv.training.run import Run, run_of
from jaxenv.training.seeds import seed_folders
from jaxenv.training.train import check_outputs, describe, first_learner, with_seed
from jaxenv.training.writer import Callback


def resume(
    folder: PathLike,
    *,
    total_steps: int | None = None,
    task: Task | None = None,
    env: Env | None = None,
    algorithm: Algorithm | None = None,
    engine: str | None = None,
    device: str | None = None,
    devices: Devices = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Any:
    """Goes on with a run from its last checkpoint.

    On a CPU, with the same `devices`, it does so bit for bit as if it had not stopped.

    Args:
        folder: the run folder, wherever it now is. For a folder of seeds, each is resumed in turn
            and a list of runs is returned.
        total_steps: a new length for the whole run, the steps taken so far included.
        task, env, algorithm: as for `load_run`.
        engine: another engine; by default that of `env`, or else the run's own.
        device: "cpu", "gpu" or "tpu"; by default the run's own.
        devices: as for `train`; by default the run's own. Any count that splits the envs will do.
        callback, progress: as for `train`.
    """
    top, runs = Path(folder).expanduser(), []
    for folder in seed_folders(top) or [top]:
        config = run_config.read(folder)  # what is no run folder gets no lock file
        chosen = config.get("devices") if devices is None else devices
        with contextlib.ExitStack() as stack:
            stack.enter_context(on_device(device or config["device"]))
            processes = ProcessGroup(mesh_of(chosen))
            processes.on_first(functools.partial(hold, stack, folder))
            config = run_config.read(folder)
            stack.enter_context(jax.enable_x64(config["x64"]))
            config["devices"] = chosen
            config |= {} if total_steps is None else {"total_steps": total_steps}
            plan, edited = _plan(folder, config, task, env, algorithm, engine)
            told = callback if folder == top else with_seed(callback, plan.settings.seed)
            runs.append(_go_on(plan, folder, edited, told, progress, top))
            if folder != top:
                processes.on_first(lambda: plot_curves(seed_folders(top), top))
    return runs[0] if runs[0].folder == top else runs


def _plan(
    folder: Path,
    config: dict[str, Any],
    task: Task | None,
    env: Env | None,
    given: Algorithm | None,
    engine: str | None,
) -> tuple[Plan, Task | None]:
    """With the task whose fields the user may have edited, if there is one."""
    is_installed = env is None and task is None and package_of(config["task"])
    edited = registered(config["task"]) if is_installed else task
    algorithm = algorithm_config.of_run(config, given, to_act=False)
    engine = engine or (None if env else config["engine"])
    stored = origin.read(folder)
    env = env_config.env_of_run(origin.with_own_motion(config, folder, stored), env, task, engine)
    env_config.check_same_options(config, env)
    origin.check_model(folder, stored, env, "begin a new run from this one's agent with start_from")
    if edited is not None and stored:
        origin.check_no_edit_is_lost(stored, config, edited)
    algorithm = other_runs.reopened(algorithm, given, env, folder)
    return Plan(env, algorithm, **run_config.train_arguments(config)), edited


def _go_on(
    plan: Plan, folder: Path, edited: Task | None, callback: Any, progress: bool, top: Path
) -> Run:
    check_outputs(plan, callback)
    step = checkpoints.resumable_step(folder)
    if step > plan.last_step:
        raise ValueError(
            f"The run has taken {step:,} steps already, so its total cannot be "
            f"{plan.settings.total_steps:,}. The total includes the steps taken."
        )
    config = describe(plan)
    plan.processes.check_same(config | {"the checkpoint's step": step})
    if step:
        learner = checkpoints.load_learner(folder, plan.blank_learner(), plan.env.mj_model)
    else:
        source = other_runs.expanded(plan.settings.start_from, folder)
        start = source and other_runs.open_start(source)
        learner = first_learner(plan, start.parts(plan.blank_agent) if start else None)

    def write() -> None:
        other_runs.keep_copies(plan.algorithm, folder)
        run_config.write(folder, config)
        if not step:  # nothing was trained yet
            origin.write(folder, origin.describe(plan.env))
        if edited is not None:
            origin.note_task(folder, edited)

    plan.processes.on_first(write)
    agent = learn(plan, folder, learner, step, callback, progress, top)
    return run_of(folder, plan.env, plan.algorithm, agent, plan.last_step, config)
