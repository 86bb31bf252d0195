"""A trained run, as `train` returns it and `load_run` reads it back."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax

from jaxenv._util.files import PathLike
from jaxenv.core.env import Env
from jaxenv.core.task import Task
from jaxenv.physics.engine import default_platform
from jaxenv.training import checkpoints, env_config, origin, run_config, update
from jaxenv.training.log import read_rows


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A trained agent and its env.

    Attributes:
        folder: the run folder.
        env: the env that it was trained on.
        policy: `policy(obs, key) -> action`, a callable pytree.
        value: `value(obs)`, the critic's estimate of the discounted return; None for GRPO.
        step: the env steps of training behind this agent.
        config: the contents of `config.json`.
    """

    folder: Path
    env: Env
    policy: Any = dataclasses.field(repr=False)
    value: Callable[..., jax.Array] | None = dataclasses.field(repr=False)
    step: int
    config: dict[str, Any] = dataclasses.field(repr=False)

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The rows of `metrics.jsonl`."""
        return read_rows(self.folder)


def load_run(
    folder: PathLike,
    *,
    checkpoint: Literal["best", "latest"] = "best",
    task: Task | None = None,
    env: Env | None = None,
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
        engine: the engine for `run.env`; by default on a CPU the run's own, if that is "simd"
            or "mujoco", and else the one that suits this machine.
        deterministic: whether `run.policy` takes its mean action and adds no noise.
        other_model: accept a model or a wiring other than the one that it was trained on.
    """
    folder = Path(folder).expanduser()
    config = run_config.read(folder)
    is_at_home = default_platform() == "cpu" and config["engine"] in ("simd", "mujoco")
    if env is None and engine in (None, "auto") and is_at_home:
        engine = config["engine"]
    env = env_config.env_of_run(origin.with_own_motion(config, folder), env, task, engine)
    if not other_model:
        origin.check_model(
            folder, env, "use this one on purpose: --other-model, or other_model=True"
        )
    algorithm = update.resolve(update.from_table(config["algorithm"]), env)[0]
    blank = jax.eval_shape(update.create_agent, algorithm, env, jax.random.key(0))
    agent, step = checkpoints.load_agent(folder, checkpoint, blank, "the run's config.json")
    policy = agent.policy.replace(deterministic=deterministic)
    return Run(folder, env, policy, agent.value, step, config)
