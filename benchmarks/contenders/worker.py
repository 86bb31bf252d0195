"""One contender on one task, in a process of its own. It needs NumPy alone, as peers lack jaxenv.

The job comes as JSON in the first argument. Once ready, the process answers each line on stdin
with a timing, so that `speed.py` can let the contenders take turns.
"""

import contextlib
import dataclasses
import functools
import json
import resource
import sys
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_STEPS, MOST_WARM_UP_SECONDS = 100, 5.0
_SECONDS_PER_TURN = 0.25
_PACKAGES = ("jaxenv", "jax", "mujoco", "mujoco-mjx", "warp-lang", "playground", "envpool")


@dataclasses.dataclass(frozen=True)
class Job:
    task: str
    engine: str
    envs: int
    steps: int

    def actions(self, size: int) -> np.ndarray:
        """(steps, envs, size), uniform in [-1, 1]."""
        rng = np.random.default_rng(0)
        return rng.uniform(-1, 1, (self.steps, self.envs, size)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Ready:
    """`run` takes the job's steps in all of its envs, and returns when they are done."""

    run: Callable[[], object]
    facts: dict[str, Any]


def warmed_up(advance: Callable[[Any], Any], state: Any, steps: int) -> Any:
    """The state once the bodies have fallen, as contacts are most of a step's cost."""
    began = time.perf_counter()
    for _ in range(-(-WARM_UP_STEPS // steps)):
        state = advance(state)
        if time.perf_counter() - began > MOST_WARM_UP_SECONDS:
            break
    return state


def scanned(step: Callable[[Any, Any], Any], state: Any, inputs: Any) -> tuple[Any, float]:
    """A blocking `run(state) -> (state, outputs)` that scans `inputs`, and its compile time."""
    import jax

    inputs, began = jax.device_put(inputs), time.perf_counter()
    scan = jax.jit(functools.partial(jax.lax.scan, step)).lower(state, inputs).compile()
    return lambda state: jax.block_until_ready(scan(state, inputs)), time.perf_counter() - began


def bytes_per_env(state: Any, envs: int) -> float:
    import jax

    return sum(leaf.nbytes for leaf in jax.tree.leaves(state)) / envs


def serve(prepare: Callable[[Job], Ready]) -> None:
    job, answers = Job(**json.loads(sys.argv[1])), sys.stdout

    def answer(**values: Any) -> None:
        print(json.dumps(values | _memory()), file=answers, flush=True)

    with contextlib.redirect_stdout(sys.stderr):
        ready = prepare(job)
        used = {"platform": sys.modules["jax"].default_backend()} if "jax" in sys.modules else {}
        answer(**ready.facts, **used, versions=_versions())
        steps = job.steps * ready.facts.get("envs", job.envs)
        for _ in sys.stdin:
            began, calls = time.perf_counter(), 0
            while (seconds := time.perf_counter() - began) < _SECONDS_PER_TURN:
                ready.run()
                calls += 1
            answer(seconds=seconds, steps_per_second=calls * steps / seconds)


def peak_bytes() -> int:
    """Of this process. On Linux, `getrusage` would begin from the parent's peak."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _memory() -> dict[str, int]:
    memory = {"peak_bytes": peak_bytes()}
    if "jax" in sys.modules and (stats := sys.modules["jax"].devices()[0].memory_stats()):
        memory["peak_device_bytes"] = stats["peak_bytes_in_use"]
    return memory


def _versions() -> dict[str, str]:
    installed = {package.name: package.version for package in metadata.distributions()}
    return {name: installed[name] for name in _PACKAGES if name in installed}
