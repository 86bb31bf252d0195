"""What `autoreset` adds to a step, when episodes end at their long-run rate.

python benchmarks/resets.py [TASK ...] [--engine mujoco] [--envs 256]
"""

import argparse
import functools

import jax
import numpy as np
from common import machine, scanned_steps, time_in_turns
from registry import one_task_per_model

import jaxenv


def measure(task: str, engine: str, envs: int, steps: int, rounds: int) -> str:
    env = jaxenv.make(task, engine=engine)
    state = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), envs))
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (steps, envs, env.action_size)).astype(np.float32)
    ages = np.linspace(0, env.episode_length, envs, endpoint=False, dtype=np.int32)
    # The plain envs are all young, since one that had ended would cost nothing.
    jobs = {
        "plain": functools.partial(scanned_steps, env, state, actions),
        "resetting": functools.partial(
            scanned_steps, jaxenv.autoreset(env), state.replace(episode_steps=ages), actions
        ),
    }
    plain, resetting = time_in_turns(jobs, rounds).values()
    return f"| {task} | {steps * envs / resetting:,.0f} | {resetting / plain - 1:+.0%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=16, help="control steps per timed call")
    parser.add_argument("--rounds", type=int, default=15)
    options = vars(parser.parse_args())
    print(f"{machine()}\n\n| Task | Steps/s | Cost of `autoreset` |\n| --- | --- | --- |")
    for task in options.pop("tasks") or one_task_per_model():
        print(measure(task, **options), flush=True)
