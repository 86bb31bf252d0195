"""Starting a run, and going on with one."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxenv._util.checks import shown
from jaxenv._util.files import PathLike, writable_folder
from jaxenv.algorithms.agents import Learner
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.ppo import PPO
from jaxenv.core.env import Env
from jaxenv.core.registry import package_of, registered
from jaxenv.core.task import Task
from jaxenv.parallel.mesh import Devices, mesh_of
from jaxenv.parallel.process_group import ProcessGroup
from jaxenv.physics.engine import on_device
from jaxenv.training import checkpoints, env_config, origin, run_config, update
from jaxenv.training.folder import locked, new_folder
from jaxenv.training.log import tensorboard_writer
from jaxenv.training.loop import learn
from jaxenv.training.plan import Plan
from jaxenv.training.run import Run
from jaxenv.training.videos import Videos
from jaxenv.training.writer import Callback


def train(
    env: Env,
    algorithm: Algorithm | None = None,
    *,
    total_steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    eval_every_steps: int | None = None,
    eval_episodes: int = 16,
    eval_video: Videos | bool | None = None,
    train_video: Videos | bool = False,
    checkpoint_every_steps: int | None = None,
    log_every_steps: int | None = None,
    schedules: Mapping[str, Any] | None = None,
    start_from: PathLike | None = None,
    devices: Devices = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Trains an agent, fills a run folder, and returns the run with its latest agent.

    All steps are env steps, summed over all envs. What has a cadence also happens at the run's
    end. Ctrl-C or SIGTERM saves a checkpoint before it stops the run, for `resume` to go on from.

    Args:
        env: the env to learn; with or without `autoreset`.
        algorithm: `PPO()`, which is the default, `GRPO()` or `SAC()`.
        total_steps: the run's length, rounded up to whole updates; by default the preset's.
        seed: decides every random draw.
        out: a new or empty folder; by default a new one under "runs".
        eval_every_steps: steps between evaluations; by default a tenth of the run.
        eval_episodes: episodes in each, with the deterministic policy. 0 turns evaluation off.
        eval_video: whether to film evaluations, or `Videos` that say how; by default they are.
        train_video: whether or how to film the rollouts that the agent learns from.
        checkpoint_every_steps: steps between checkpoints; by default a tenth of the run.
        log_every_steps: steps between log rows; by default a hundredth of the run.
        schedules: (step, value) pairs for float fields of the task, shaped like `make`'s options:
            `{"weights": {"torque": [(0, 0.0), (1e6, -1e-4)]}}`. Evaluations use `env` as it is.
        start_from: another run's folder, whose best agent this one begins as.
        devices: a count, "all" or a `jax.sharding.Mesh`, to split the envs over. After
            `jax.distributed.initialize()`, every process makes this same call with "all".
        tensorboard: whether to write the log for TensorBoard as well.
        callback: called with each log row, a dict of numbers with "step" among them.
        progress: whether to show a progress bar and results, on stderr.
    """
    plan = Plan(
        env,
        _fitted(PPO() if algorithm is None else algorithm, start_from),
        total_steps=total_steps,
        seed=seed,
        eval_every_steps=eval_every_steps,
        eval_episodes=eval_episodes,
        eval_video=eval_video,
        train_video=train_video,
        checkpoint_every_steps=checkpoint_every_steps,
        log_every_steps=log_every_steps,
        schedules=schedules,
        start_from=start_from,
        devices=devices,
        tensorboard=tensorboard,
    )
    _check_outputs(plan, callback)
    config = run_config.describe(plan)
    plan.processes.check_same(config)
    origin.check_motion_unchanged(env)
    learner = _first_learner(plan)
    with contextlib.ExitStack() as stack:
        folder = Path(
            plan.processes.on_first(lambda: str(stack.enter_context(new_folder(out, env))))
        )
        plan.processes.on_first(lambda: run_config.write(folder, config))
        plan.processes.on_first(lambda: origin.write(folder, env))
        agent = learn(plan, folder, learner, 0, callback, progress)
    return Run(folder, env, agent.policy, agent.value, plan.last_step, config)


def resume(
    folder: PathLike,
    *,
    total_steps: int | None = None,
    task: Task | None = None,
    env: Env | None = None,
    engine: str | None = None,
    device: str | None = None,
    devices: Devices = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Goes on with a run from its last checkpoint.

    On a CPU, with the same `devices`, it does so bit for bit as if it had not stopped.

    Args:
        folder: the run folder, wherever it now is.
        total_steps: a new length for the whole run, the steps taken so far included.
        task, env: as for `load_run`.
        engine: another engine; by default that of `env`, or else the run's own.
        device: "cpu", "gpu" or "tpu"; by default the run's own.
        devices: as for `train`; by default the run's own. Any count that splits the envs will do.
        callback, progress: as for `train`.
    """
    folder = Path(folder).expanduser()
    config = run_config.read(folder)  # what is no run folder gets no lock file
    devices = config.get("devices") if devices is None else devices
    with contextlib.ExitStack() as stack:
        stack.enter_context(on_device(device or config["device"]))
        processes = ProcessGroup(mesh_of(devices))
        processes.on_first(lambda: stack.enter_context(locked(folder)))
        config = run_config.read(folder)
        stack.enter_context(jax.enable_x64(config["x64"]))
        engine = engine or (None if env else config["engine"])
        if env is None and task is None and package_of(config["task"]):  # which a user may edit
            edited: Task | None = registered(config["task"])
        else:
            edited = task
        env = env_config.env_of_run(origin.with_own_motion(config, folder), env, task, engine)
        env_config.check_same_options(config, env)
        origin.check_model(folder, env, "begin a new run from this one's agent with start_from")
        if edited is not None:
            origin.check_no_edit_is_lost(folder, config, edited)
        changes = {"devices": devices} | (
            {} if total_steps is None else {"total_steps": total_steps}
        )
        plan = Plan(env, **run_config.train_arguments(config | changes))
        _check_outputs(plan, callback)

        step = checkpoints.resumable_step(folder)
        if step > plan.last_step:
            raise ValueError(
                f"The run has taken {step:,} steps already, so its total cannot be "
                f"{plan.settings.total_steps:,}. The total includes the steps taken."
            )
        config = run_config.describe(plan)
        processes.check_same(config | {"the checkpoint's step": step})
        learner = (
            checkpoints.load_learner(folder, plan.blank_learner(), plan.env.mj_model)
            if step
            else _first_learner(plan)
        )
        processes.on_first(lambda: run_config.write(folder, config))
        if not step:  # nothing was trained yet
            processes.on_first(lambda: origin.write(folder, env))
        if edited is not None:
            processes.on_first(lambda: origin.note_task(folder, edited))
        agent = learn(plan, folder, learner, step, callback, progress)
    return Run(folder, env, agent.policy, agent.value, plan.last_step, config)


def _fitted(algorithm: Algorithm, source: PathLike | None) -> Algorithm:
    """With the widths of the agent that it starts from, unless it has its own."""
    if not isinstance(source, str | os.PathLike) or getattr(algorithm, "hidden", ()) is not None:
        return algorithm
    return algorithm.replace(hidden=tuple(_source_config(source)["algorithm"]["hidden"]))


def _source_config(source: PathLike) -> dict[str, Any]:
    try:
        return run_config.read(Path(source).expanduser())
    except FileNotFoundError as error:
        raise FileNotFoundError(f"start_from must name a run. {error}") from None


def _first_learner(plan: Plan) -> Learner:
    agent = None
    if (source := plan.settings.start_from) is not None:
        _source_config(source)  # which says so if it is no run
        misfit = "this run's algorithm, networks and env"
        agent, _ = checkpoints.load_agent(Path(source), "best", plan.blank_agent, misfit)
    env = plan.schedules.env_at(0)
    return update.start(plan.algorithm, env, plan.learn_key, agent, mesh=plan.mesh)


def _check_outputs(plan: Plan, callback: Callback | None) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of a log row, not {shown(callback)}.")
    plan.processes.on_first(lambda: _check_writers(plan))


def _check_writers(plan: Plan) -> None:
    if plan.settings.tensorboard:
        tensorboard_writer()
    for videos in filter(None, (plan.eval_video, plan.train_video)):
        path = Path(videos.folder).expanduser()
        if path.is_absolute():  # not made yet, since it may lie in the run's folder
            writable_folder(next(filter(Path.exists, (path, *path.parents))))
