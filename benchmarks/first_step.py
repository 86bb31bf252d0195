"""The seconds from `make` to the end of a first step, without and with `autoreset`.

python benchmarks/first_step.py [TASK ...] [--envs 256] [--engine mujoco]
"""

import argparse
import statistics
import subprocess
import sys

from common import machine

TASKS = ("cartpole-balance", "cheetah-run", "walker-walk", "go2-joystick")

# In a new process, so that nothing is cached. The imports and JAX's own start are not counted.
FIRST_STEP = """
import sys, time, jax, jaxenv, numpy as np
task, engine, envs, resets = sys.argv[1:]
keys = jax.random.split(jax.random.key(0), int(envs)).block_until_ready()
began = time.perf_counter()
env = jaxenv.make(task, engine=engine)
env = jaxenv.autoreset(env) if resets == "True" else env
state = jax.jit(jax.vmap(env.reset))(keys)
action = np.zeros((len(keys), env.action_size), np.float32)
jax.block_until_ready(jax.jit(jax.vmap(env.step))(state, action))
print(time.perf_counter() - began)
"""


def seconds(task: str, engine: str, envs: int, resets: bool) -> float:
    command = [sys.executable, "-c", FIRST_STEP, task, engine, str(envs), str(resets)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--envs", type=int, default=256)
    options = parser.parse_args()
    print(f"{machine()}\n\n| Task | First step | With `autoreset` |\n| --- | --- | --- |")
    for task in options.tasks:
        plain, resetting = (seconds(task, options.engine, options.envs, x) for x in (False, True))
        print(f"| `{task}` | {plain:.1f} s | {resetting:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
