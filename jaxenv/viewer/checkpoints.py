"""The policies that a run saves while it trains."""

from typing import Any

import jax

from jaxenv.training import checkpoints, update
from jaxenv.training.run import Run


class Checkpoints:
    """`step` is the env steps of training behind the last policy that was read."""

    def __init__(self, run: Run, kind: str) -> None:
        self._folder, self._kind, self.step = run.folder, kind, run.step
        self._like = jax.eval_shape(update.create_agent, run.algorithm, run.env, jax.random.key(0))
        self._seen: int | None = None

    def new_policy(self) -> Any:
        """None unless there is a newer one that can be read."""
        try:
            stamp = checkpoints.agent_path(self._folder, self._kind).stat().st_mtime_ns
            if stamp == self._seen:
                return None
            agent, self.step, _ = checkpoints.load_agent(self._folder, self._kind, self._like)
        except (OSError, ValueError):  # the folder was moved, or another run has taken its place
            return None
        self._seen = stamp
        return agent.policy
