"""The seconds from `make` to the end of a first step under `autoreset`: afresh, and from the cache.

python benchmarks/first_step.py [TASK ...] [--envs 256] [--engine auto]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from common import machine

TASKS = ("cartpole-balance", "cheetah-run", "walker-walk", "go2-joystick", "g1-joystick")

# In a new process, so that only the disk's cache can help. Importing jaxenv is not counted.
FIRST_STEP = """
import sys, time, jax, jaxenv, numpy as np
task, engine, envs = sys.argv[1:]
keys = jax.random.split(jax.random.key(0), int(envs)).block_until_ready()
began = time.perf_counter()
env = jaxenv.autoreset(jaxenv.make(task, engine=engine))
state = jax.jit(jax.vmap(env.reset))(keys)
action = np.zeros((len(keys), env.action_size), np.float32)
jax.block_until_ready(jax.jit(jax.vmap(env.step))(state, action))
print(time.perf_counter() - began)
"""


def seconds(task: str, engine: str, envs: int) -> list[float]:
    command = [sys.executable, "-c", FIRST_STEP, task, engine, str(envs)]
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}
        return [float(subprocess.check_output(command, env=settings)) for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--envs", type=int, default=256)
    options = parser.parse_args()
    print(f"{machine()}\n\n| Task | First step | From the cache |\n| --- | --- | --- |")
    for task in options.tasks:
        runs = [seconds(task, options.engine, options.envs) for _ in range(3)]
        fresh, cached = map(statistics.median, zip(*runs, strict=True))
        print(f"| `{task}` | {fresh:.1f} s | {cached:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
