"""A trained run, as `train` returns it and `load_run` reads it back."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax

from jaxenv._util.files import PathLike
from jaxenv.algorithms.agents import Agent
from jaxenv.algorithms.base import Algorithm
from jaxenv.core.env import Env
from jaxenv.core.task import Task
from jaxenv.physics.engine import default_platform
from jaxenv.rollouts.policy import has_noise_switch, with_noise_on
from jaxenv.training import algorithm_config, checkpoints, env_config, origin, run_config, update
from jaxenv.training.log import read_rows


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A trained agent and its env.

    Attributes:
        folder: the run folder.
        env: the env that it was trained on.
        policy: `policy(obs, key) -> action`, a callable pytree. A recurrent one is called as
            `policy(obs, key, memory) -> (action, memory)`, and has an `initial_memory`.
        value: `value(obs)`, the critic's estimate of the discounted return; None without a critic.
            A recurrent one takes and returns a memory likewise.
        step: the env steps of training behind this agent.
        config: the contents of `config.json`.
        algorithm: the algorithm, with its defaults filled in.
        critic: the critic as the algorithm holds it, or None.
    """

    folder: Path
    env: Env
    policy: Any = dataclasses.field(repr=False)
    value: Callable[..., jax.Array] | None = dataclasses.field(repr=False)
    step: int
    config: dict[str, Any] = dataclasses.field(repr=False)
    algorithm: Algorithm | None = dataclasses.field(default=None, repr=False)
    critic: Any = dataclasses.field(default=None, repr=False)

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The rows of `metrics.jsonl`."""
        return read_rows(self.folder)


def run_of(
    folder: Path, env: Env, algorithm: Algorithm, agent: Agent, step: int, config: dict[str, Any]
) -> Run:
    value = algorithm.value(agent)
    return Run(folder, env, agent.policy, value, step, config, algorithm, agent.critic)


def load_run(
    folder: PathLike,
    *,
    checkpoint: Literal["best", "latest"] = "best",
    task: Task | None = None,
    env: Env | None = None,
    algorithm: Algorithm | None = None,
    engine: str | None = None,
    deterministic: bool = True,
    other_model: bool = False,
) -> Run:
    """Opens a run folder, wherever it now is. Loading runs no code from it.

    Args:
        folder: the run folder.
        checkpoint: the agent with the "best" evaluation, or the "latest".
        task: the task, for a run that needs the user's own code. It gets the run's options and
            transforms.
        env: in place of `task`, the whole env.
        algorithm: the algorithm, for a run with the user's own class, networks or optimiser. It
            gets the run's other settings.
        engine: the engine for `run.env`; by default on a CPU the run's own, if that is "simd"
            or "mujoco", and else the one that suits this machine.
        deterministic: whether `run.policy` takes its mean action and adds no noise.
        other_model: accept a model or a wiring other than the one that it was trained on.
    """
    folder = Path(folder).expanduser()
    return open_run(
        folder,
        run_config.read(folder),
        checkpoint=checkpoint,
        task=task,
        env=env,
        algorithm=algorithm,
        engine=engine,
        deterministic=deterministic,
        other_model=other_model,
    )


def open_run(
    folder: Path,
    config: dict[str, Any],
    *,
    checkpoint: str,
    task: Task | None,
    algorithm: Algorithm | None,
    engine: str | None,
    other_model: bool,
    env: Env | None = None,
    deterministic: bool = True,
) -> Run:
    """As `load_run`, by a config that may have been changed."""
    algorithm = algorithm_config.of_run(config, algorithm, to_act=True)
    is_at_home = default_platform() == "cpu" and config["engine"] in ("simd", "mujoco")
    if env is None and engine in (None, "auto") and is_at_home:
        engine = config["engine"]
    stored = origin.read(folder) if not other_model or config["options"].get("motion") else None
    env = env_config.env_of_run(origin.with_own_motion(config, folder, stored), env, task, engine)
    if not other_model:
        remedy = "use this one on purpose: --other-model, or other_model=True"
        origin.check_model(folder, stored, env, remedy)
    algorithm = algorithm.resolve(env)[0]
    blank = jax.eval_shape(update.create_agent, algorithm, env, jax.random.key(0))
    agent, step, _ = checkpoints.load_agent(folder, checkpoint, blank)
    run = run_of(folder, env, algorithm, agent, step, config)
    if deterministic:
        return run
    if not has_noise_switch(run.policy):
        raise ValueError("This run's policy has no noise to turn on: leave out deterministic.")
    return dataclasses.replace(run, policy=with_noise_on(run.policy))
