"""Starting a run."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxenv._util.checks import shown
from jaxenv._util.files import PathLike, writable_folder
from jaxenv.algorithms.agents import Learner
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.ppo import PPO
from jaxenv.core.env import Env, check_env
from jaxenv.parallel.mesh import Devices
from jaxenv.training import origin, other_runs, run_config, update
from jaxenv.training.algorithm_config import check_algorithm
from jaxenv.training.folder import hold, new_folder
from jaxenv.training.log import plot_curves, tensorboard_writer
from jaxenv.training.loop import learn
from jaxenv.training.plan import Plan
from jaxenv.training.run import Run, run_of
from jaxenv.training.seeds import check_seeds, seed_folder
from jaxenv.training.videos import Videos
from jaxenv.training.writer import Callback


def train(
    env: Env,
    algorithm: Algorithm | None = None,
    *,
    total_steps: int | None = None,
    seed: int | None = None,
    seeds: Sequence[int] | None = None,
    out: PathLike | None = None,
    eval_every_steps: int | None = None,
    eval_episodes: int = 16,
    eval_video: Videos | bool | None = None,
    train_video: Videos | bool = False,
    checkpoint_every_steps: int | None = None,
    log_every_steps: int | None = None,
    schedules: Mapping[str, Any] | None = None,
    start_from: Run | PathLike | None = None,
    devices: Devices = None,
    tensorboard: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
) -> Any:
    """Trains an agent, fills a run folder, and returns the run with its latest agent.

    All steps are steps of `run.env`, which holds each action for the algorithm's `action_repeat`,
    summed over all envs. What has a cadence also happens at the run's end. Ctrl-C or SIGTERM saves
    a checkpoint before it stops the run, for `resume` to go on from.

    Args:
        env: the env to learn; with or without `autoreset`.
        algorithm: `PPO()`, which is the default, `GRPO()`, `SAC()`, `Distill()` or your own.
        total_steps: the run's length, rounded up to whole updates; by default the preset's.
        seed: decides every random draw; by default 0.
        seeds: several, in place of `seed`. They train in turn, from one compile, each in a folder
            "seed_N" within `out`, and a list of runs is returned.
        out: a new or empty folder; by default a new one under "runs".
        eval_every_steps: steps between evaluations; by default a tenth of the run.
        eval_episodes: episodes in each, with the deterministic policy. 0 turns evaluation off.
        eval_video: whether to record evaluations, or `Videos` that say how; by default they are.
        train_video: whether or how to record the rollouts that the agent learns from.
        checkpoint_every_steps: steps between checkpoints; by default a tenth of the run.
        log_every_steps: steps between log rows; by default a hundredth of the run.
        schedules: (step, value) pairs for float fields of the task, shaped like `make`'s options:
            `{"weights": {"torque": [(0, 0.0), (1e6, -1e-4)]}}`. Evaluations use `env` as it is.
        start_from: the agent to begin as: a `Run`, a run folder for its best agent, or the name of
            a task whose policy ships.
        devices: a count, "all" or a `jax.sharding.Mesh`, to split the envs over. After
            `jax.distributed.initialize()`, every process makes this same call with "all".
        tensorboard: whether to write the log for TensorBoard as well.
        callback: called with each log row, a dict of numbers with "step" among them, and with
            `seeds` also "seed".
        progress: whether to show a progress bar and results, on stderr.
    """
    check_env(env)
    check_algorithm(algorithm := PPO() if algorithm is None else algorithm)
    if seeds is not None and seed is not None:
        raise ValueError("Give seed or seeds, not both.")
    chosen = [0 if seed is None else seed] if seeds is None else check_seeds(seeds)
    start = None if start_from is None else other_runs.open_start(start_from)
    plan = Plan(
        env,
        other_runs.opened(start.fitted(algorithm, env) if start else algorithm, env),
        total_steps=total_steps,
        seed=chosen[0],
        eval_every_steps=eval_every_steps,
        eval_episodes=eval_episodes,
        eval_video=eval_video,
        train_video=train_video,
        checkpoint_every_steps=checkpoint_every_steps,
        log_every_steps=log_every_steps,
        schedules=schedules,
        start_from=start.name if start else None,
        devices=devices,
        tensorboard=tensorboard,
    )
    check_outputs(plan, callback)
    plan.processes.check_same(describe(plan) | {"seeds": chosen})
    origin.check_motion_unchanged(env)
    parts = start and start.parts(plan.blank_agent)
    plan.check_update()

    on_first, runs = plan.processes.on_first, []
    with contextlib.ExitStack() as stack:
        top = Path(on_first(lambda: str(stack.enter_context(new_folder(out, env)))))
        plans = [plan] if seeds is None else [plan.with_seed(x) for x in chosen]
        folders = [top] if seeds is None else [seed_folder(top, x) for x in chosen]
        # All are written first, so that the seeds that an interruption cuts off can be resumed.
        on_first(lambda: _write_folders(plans, folders, start.unsaved if start else None))
        for plan, folder in zip(plans, folders, strict=True):
            with contextlib.ExitStack() as own:
                if folder != top:
                    on_first(functools.partial(hold, own, folder))
                told = with_seed(callback, plan.settings.seed) if folder != top else callback
                agent = learn(plan, folder, first_learner(plan, parts), 0, told, progress, top)
            config = describe(plan)
            runs.append(run_of(folder, plan.env, plan.algorithm, agent, plan.last_step, config))
            if folder != top:
                on_first(lambda: plot_curves([run.folder for run in runs], top))
    return runs[0] if seeds is None else runs


def describe(plan: Plan) -> dict[str, Any]:
    return run_config.describe(plan, other_runs.with_paths(plan.algorithm))


def first_learner(plan: Plan, parts: Any) -> Learner:
    env = plan.schedules.env_at(0)
    return update.start(plan.algorithm, env, plan.learn_key, parts, mesh=plan.mesh)


def with_seed(callback: Callback | None, seed: int) -> Callback | None:
    if not callable(callback):
        return callback
    return lambda row: callback(row | {"seed": seed})


def _write_folders(plans: list[Plan], folders: list[Path], start: Run | None) -> None:
    trained_on = origin.describe(plans[0].env)
    for plan, folder in zip(plans, folders, strict=True):
        other_runs.keep_copies(plan.algorithm, writable_folder(folder))
        if start:
            other_runs.keep_copy(start, folder / "start_from")
        run_config.write(folder, describe(plan))
        origin.write(folder, trained_on)


def check_outputs(plan: Plan, callback: Callback | None) -> None:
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
