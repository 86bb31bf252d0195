"""How far `mjx` strays from `mujoco`, from states that random actions reach.

python benchmarks/agreement.py [TASK ...]
"""

import sys
import time

import jax
import numpy as np
from common import machine

import jaxenv
from jaxenv.testing.bench import one_task_per_model

ENVS = 64
AGES = (0, 20, 100, 300)  # in control steps
STEPS = 5


def measure(task: str) -> str:
    envs = [jaxenv.autoreset(jaxenv.make(task, engine=name)) for name in ("mujoco", "mjx")]
    exact, other = (jax.jit(jax.vmap(env.step)) for env in envs)
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (AGES[-1] + STEPS, ENVS, envs[0].action_size)).astype(np.float32)
    states = [jax.vmap(envs[0].reset)(jax.random.split(jax.random.key(0), ENVS))]
    for action in actions:
        states.append(exact(states[-1], action))

    began = time.perf_counter()
    jax.block_until_ready(other(states[0], actions[0]))
    compiling, began = time.perf_counter() - began, time.perf_counter()
    errors = []
    for age in AGES:
        state = states[age]
        for action in actions[age : age + STEPS]:
            state = other(state, action)
        errors.append(np.abs(state.physics.qpos - states[age + STEPS].physics.qpos).max(axis=1))
    speed = len(AGES) * STEPS * ENVS / (time.perf_counter() - began)
    quantiles = " | ".join(f"{x:.0e}" for x in np.quantile(errors, (0.5, 0.9, 0.99)))
    return f"| {task} | {quantiles} | {speed:,.0f} | {compiling:.0f} s |"


if __name__ == "__main__":
    print(f"{machine()}\n\n| Task | Median | 90% | 99% | Steps/s | Compile |\n|" + " --- |" * 6)
    for task in sys.argv[1:] or one_task_per_model():
        print(measure(task), flush=True)
