"""What the benchmarks share: paired timing, peak memory and a description of the machine."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import mujoco

import jaxenv
from jaxenv.simd import Target


def time_in_turns(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's median seconds. They take turns, so that a noisy machine slows all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            jax.block_until_ready(job())
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}  # [0] compiles


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    bits = 8 * Target.host().vector_bytes
    return (
        f"{next(models, platform.processor())}, {os.cpu_count()} cores, {bits}-bit vectors; "
        f"device {jax.devices()[0].device_kind}; Python {platform.python_version()}, "
        f"jax {jax.__version__}, mujoco {mujoco.__version__}"
    )


def peak_megabytes(script: str, *arguments: object) -> float:
    """Of a script in a new process. Call it early: a child's peak starts from its parent's size."""
    script += "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)])) / 1024


@jax.jit
def scanned_steps(env: jaxenv.Env, state: jaxenv.State, actions: jax.Array) -> object:
    def step(state: jaxenv.State, action: jax.Array) -> tuple[jaxenv.State, object]:
        state = jax.vmap(env.step)(state, action)
        return state, (state.obs, state.reward, state.done)

    return jax.lax.scan(step, state, actions)


def effort(run: jaxenv.Run) -> str:
    """A run's steps and minutes, as two cells of a table."""
    last = run.metrics[-1]
    return f"{last['step'] / 1e6:.0f}M | {last['seconds'] / 60:.0f}"
