"""What memory, a teacher and symmetry are worth. Each line is one seed's last agent.

python benchmarks/students.py memory|distill|cameras|symmetry [--seeds 0 1 2]
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from common import machine

import jaxenv

EPISODES = 256
EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"


class HiddenVelocities(jaxenv.tasks.Cartpole):
    """It starts in motion. From rest, a policy can balance it without knowing its speeds."""

    def begin(self, key: jax.Array, persistent: None) -> jaxenv.Start:
        pose_key, speed_key = jax.random.split(key)
        qvel = jax.random.uniform(speed_key, (2,), minval=-0.5, maxval=0.5)
        return jaxenv.Start(qpos=super().begin(pose_key, persistent).qpos, qvel=qvel)

    def observe(self, now: jaxenv.View, key: jax.Array) -> jax.Array:
        cart, pole = now.physics.qpos
        return jnp.array([cart, jnp.cos(pole), jnp.sin(pole)])


def trained(label: str, env: jaxenv.Env, algorithm: Any, seed: int, **options: Any) -> jaxenv.Run:
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        quiet: Any = {"eval_episodes": 0, "progress": False}
        run = jaxenv.train(env, algorithm, seed=seed, out=out, **quiet, **options)
    seconds = time.perf_counter() - began
    scores = jaxenv.evaluate(env, run.policy, jax.random.key(1000), episodes=EPISODES)
    print(
        f"{label:<24} seed {seed}  {run.step:>10,} steps  {seconds:4.0f} s  "
        f"return {scores.mean_return:7.1f}  terminated {scores.termination_rate:4.0%}"
        + (f"  success {scores.success_rate:4.0%}" if "success" in scores.metrics else ""),
        flush=True,
    )
    return run


def memory(seed: int) -> None:
    env = jaxenv.make(HiddenVelocities(name="cartpole-balance", swing_up=False))
    for cell in (None, "gru", "lstm"):
        trained(cell or "no memory", env, jaxenv.PPO(recurrent=cell), seed, total_steps=2e6)


def distill(seed: int) -> None:
    env = jaxenv.make("go2-joystick-rough")
    teacher = trained("privileged teacher", env, jaxenv.PPO(actor_obs="critic"), seed)
    trained("student, GRU", env, jaxenv.Distill(teacher=teacher, recurrent="gru"), seed)
    history = jaxenv.stack_observations(env, 5, "policy")
    trained("student, history of 5", history, jaxenv.Distill(teacher=teacher), seed)


def cameras(seed: int) -> None:
    task = runpy.run_path(str(EXAMPLES / "lift_from_cameras.py"))
    trained("student, two cameras", task["ENV"], task["STUDENT"], seed, total_steps=task["STEPS"])


def symmetry(seed: int) -> None:
    env = jaxenv.make("go2-joystick")
    for is_on in (False, True):
        trained(f"symmetry={is_on}", env, jaxenv.PPO(symmetry=is_on), seed, total_steps=2e6)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (memory, distill, cameras, symmetry)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    print(machine())
    for seed in arguments.seeds:
        studies[arguments.study](seed)
