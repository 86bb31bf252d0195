"""An engine beside `mujoco` on every distinct model: its speed, and how far it strays.

python benchmarks/engines.py [TASK ...] [--engine simd]
"""

import argparse
import statistics
import time

import jax
import numpy as np
from common import machine, scanned_steps, time_in_turns
from registry import one_task_per_model

import jaxenv

ENVS, STEPS, WARM_UP_STEPS, COMPARED_STEPS = 256, 20, 100, 5


def measure(task: str, engine: str) -> tuple[float, str]:
    """The ratio of the speeds, and a row of the table."""
    exact = jaxenv.autoreset(jaxenv.make(task, engine="mujoco"))
    rng, keys = np.random.default_rng(0), jax.random.split(jax.random.key(0), ENVS)
    actions = jax.device_put(
        rng.uniform(-1, 1, (STEPS, ENVS, exact.action_size)).astype(np.float32)
    )

    began, env = time.perf_counter(), exact.replace(engine=engine)
    state = jax.vmap(env.reset)(keys)
    jax.block_until_ready(scanned_steps(env, state, actions))
    compiling = time.perf_counter() - began
    # Episodes of all ages, so that time-outs come at their long-run rate.
    state = state.replace(episode_steps=rng.integers(env.episode_length, size=ENVS, dtype=np.int32))
    for _ in range(WARM_UP_STEPS // STEPS):
        state = scanned_steps(env, state, rng.permutation(actions, axis=1))[0]

    jobs = {x.engine: lambda x=x: scanned_steps(x, state, actions) for x in (exact, env)}
    seconds = time_in_turns(jobs, rounds=5)
    ratio, speed = seconds["mujoco"] / seconds[engine], ENVS * STEPS / seconds[engine]
    first, second = (scanned_steps(x, state, actions[:COMPARED_STEPS])[0] for x in (exact, env))
    errors = np.abs(first.physics.qpos - second.physics.qpos).max(axis=1)
    quantiles = " | ".join(f"{x:.0e}" for x in np.quantile(errors, (0.5, 0.9, 0.99)))
    return ratio, f"| `{task}` | {speed:,.0f} | {ratio:.1f} | {compiling:.0f} | {quantiles} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--engine", default="simd", choices=("simd", "mjx", "warp"))
    options, ratios = parser.parse_args(), []
    print(f"{machine()}\n\n| Task | Steps/s | / `mujoco` | Compile, s | Median | 90% | 99% |")
    print("|" + " --- |" * 7)
    for task in options.tasks or one_task_per_model():
        ratio, row = measure(task, options.engine)
        ratios.append(ratio)
        print(row, flush=True)
        jax.clear_caches()
    print(f"| geometric mean | | {statistics.geometric_mean(ratios):.1f} | | | | |")


if __name__ == "__main__":
    main()
