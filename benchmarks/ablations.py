"""Trains with and without each of the learners' ingredients, for the same number of steps.

python benchmarks/ablations.py ppo|power|sac [--seeds 0 1 2] [--only SETTING ...]

A cell has the mean return of the seeds' last agents over 64 episodes, and their range.
"""

import argparse
import time
from typing import Any

import jax
import numpy as np
from common import machine

import jaxenv
from jaxenv.training import update
from jaxenv.training.plan import Plan

_PPO = {
    "action_repeat": 2,
    "hidden": (64, 64),
    "num_envs": 256,
    "unroll": 16,
    "epochs": 2,
    "minibatches": 4,
    "learning_rate": 5e-3,
    "discount": 0.98,
    "gae_lambda": 0.85,
    "entropy_bonus": 0.005,
    "target_kl": 0.03,
    "rescale_values": True,
}
# For each study: the algorithm, each task's steps, and the changes that take an ingredient away.
STUDIES: dict[str, tuple[Any, dict[str, int], dict[str, Any]]] = {
    "ppo": (
        jaxenv.PPO(**_PPO),
        {"hopper-hop": 2_000_000, "quadruped-run": 1_000_000, "acrobot-swingup": 4_000_000},
        {
            "rescale_values": False,
            "target_kl": 0.0,
            "soap": False,
            "action_repeat": 1,
        },
    ),
    "power": (jaxenv.PPO(), {"humanoid-stand": 2_000_000}, {"reward_power": 1.0}),
    "sac": (
        jaxenv.SAC(),
        {"cheetah-run": 400_000, "fish-swim": 400_000},
        {
            "normalize_actor": False,
            "n_step_entropy": False,
            "noise_repeat": 1,
            "actor_delay": 1,
            "warmup_steps": 0,
            "critics": 2,
            "soap": False,
        },
    ),
}


def trained(plan: Plan) -> tuple[float, float]:
    """The last agent's return, and the seconds that its updates took once compiled."""
    learner, seconds = update.start(plan.algorithm, plan.env, plan.learn_key), []
    for step in range(0, plan.last_step, plan.steps_per_update):
        began = time.perf_counter()
        learner = update.update(plan.algorithm, plan.env, learner, np.float32(step))[0]
        jax.block_until_ready(learner.key)
        seconds.append(time.perf_counter() - began)
    scores = jaxenv.evaluate(plan.env, learner.agent.policy, plan.eval_key, episodes=64)
    return float(scores.mean_return), sum(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", help="the settings to change (default: all)")
    options = parser.parse_args()
    algorithm, tasks, changes = STUDIES[options.study]
    if unknown := set(options.only or ()) - set(changes):
        parser.error(f"--only takes {', '.join(changes)}, not {', '.join(sorted(unknown))}.")

    envs = {task: jaxenv.make(task) for task in tasks}
    columns = "Change", *(f"`{task}`, {steps / 1e6:g}M" for task, steps in tasks.items()), "Seconds"
    print(f"{machine()}\n\n| {' | '.join(columns)} |\n|" + " --- |" * len(columns))
    for change in ({}, *({name: changes[name]} for name in options.only or changes)):
        cells, total = [", ".join(f"`{k}={x}`" for k, x in change.items()) or "none"], 0.0
        for task, steps in tasks.items():
            changed = algorithm.replace(decay_steps=steps, **change)
            plan = Plan(envs[task], changed, total_steps=steps, eval_video=False)
            returns, seconds = np.transpose([trained(plan.with_seed(x)) for x in options.seeds])
            cells.append(f"{returns.mean():.0f} ({returns.min():.0f} to {returns.max():.0f})")
            total += seconds.mean()
        print(f"| {' | '.join(cells)} | {total:.0f} |", flush=True)


if __name__ == "__main__":
    main()
