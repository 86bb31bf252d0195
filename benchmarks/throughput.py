"""Control steps per second beside the bare engine, the time to a first step, and state sizes.

python benchmarks/throughput.py [TASK ...] [--envs 256] [--engine mujoco]
"""

import argparse
import subprocess
import sys
from collections.abc import Callable

import jax
import mujoco
import numpy as np
from common import machine, scanned_steps, time_in_turns
from mujoco.batch import Batch

import jaxenv
from jaxenv.core import lifecycle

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


def bare_loop(env: jaxenv.Env, state: jaxenv.State, actions: np.ndarray) -> Callable[[], None]:
    """The same model, starts and controls in `mujoco.batch`, with fresh readings and no more."""
    batch = Batch(env.mj_model, len(state.reward))
    batch.bind("sensordata")

    def step(state: jaxenv.State, action: jax.Array) -> tuple[jaxenv.State, jax.Array]:
        control = env.task.control(lifecycle.view(env._layers.engine, state), action)
        return env.step(state, action), control

    controls = np.asarray(jax.lax.scan(jax.vmap(step), state, actions)[1])
    start = jax.device_get(state.physics)

    def loop() -> None:
        batch.qpos, batch.qvel, batch.qacc_warmstart = start.qpos, start.qvel, start.qacc_warmstart
        for control in controls:
            batch.ctrl = control
            batch.step(nstep=env.task.substeps, stage=mujoco.mjtStage.mjSTAGE_VEL)

    return loop


def first_step_seconds(task: str, engine: str, envs: int, resets: bool) -> float:
    command = [sys.executable, "-c", FIRST_STEP, task, engine, str(envs), str(resets)]
    return float(np.median([float(subprocess.check_output(command)) for _ in range(3)]))


def measure(task: str, engine: str, envs: int, steps: int, rounds: int) -> str:
    env = jaxenv.autoreset(jaxenv.make(task, engine=engine))
    state = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), envs))
    rng = np.random.default_rng(0)
    # Episodes of all ages, so that time-outs come at their long-run rate.
    state = state.replace(episode_steps=rng.integers(env.episode_length, size=envs, dtype=np.int32))
    actions = rng.uniform(-1, 1, (steps, envs, env.action_size)).astype(np.float32)

    jobs = {
        "jaxenv": lambda: scanned_steps(env, state, actions),
        "bare": bare_loop(env, state, actions),
    }
    ours, bare = (steps * envs / seconds for seconds in time_in_turns(jobs, rounds).values())
    plain, resetting = (first_step_seconds(task, engine, envs, resets) for resets in (False, True))
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(state)) / envs / 1000
    return (
        f"| {task} | {ours:,.0f} | {bare:,.0f} | {ours / bare:.0%} "
        f"| {plain:.1f} s | {resetting:.1f} s | {size:.2f} kB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=50, help="control steps per timed call")
    parser.add_argument("--rounds", type=int, default=15)
    options = vars(parser.parse_args())
    print(f"{machine()}\n")
    print(
        "| Task | Steps/s | Bare `mujoco.batch` | Share | First step | With `autoreset` | State |"
    )
    print("|" + " --- |" * 7)
    for task in options.pop("tasks"):
        print(measure(task, **options), flush=True)


if __name__ == "__main__":
    main()
