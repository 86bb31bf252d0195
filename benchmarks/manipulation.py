"""Shows that each manipulation task can be solved, but not by chance, and scores its policy.

python benchmarks/manipulation.py [TASK ...] [--episodes 64] [--engine mjx] [--runs FOLDER]
"""

import argparse
import itertools
from pathlib import Path

import jax
import numpy as np
from common import effort, machine
from trials import Player, Trial, deepest_overlap

import jaxenv
from jaxenv.tasks.manipulation.catalogue import MANIPULATION

RANDOM_STEPS = 100_000


def score(trials: list[Trial]) -> str:
    success, earnings = np.mean([(x.has_succeeded, x.earnings) for x in trials], axis=0)
    return f"{success:.0%}, {earnings:,.0f}"


def soundness(task: str, episodes: int, engine: str) -> str:
    player = Player(jaxenv.make(task, engine=engine), episodes)
    random: list[Trial] = []
    for seed in itertools.count():
        random += player.play("random", seed=seed)
        if sum(len(trial.qpos) for trial in random) >= RANDOM_STEPS:
            break
    cells = (
        *map(score, (player.play("solve"), random, player.play("zero"))),
        sum(trial.has_diverged for trial in random),
        f"{1000 * deepest_overlap(player.env.mj_model, random):.1f} mm",
    )
    return " | ".join(map(str, cells))


def learned(task: str, episodes: int, engine: str, runs: Path | None) -> str:
    if runs and (runs / task).exists():
        run = jaxenv.load_run(runs / task, engine=engine)
    elif task in jaxenv.list_pretrained():
        run = jaxenv.load_pretrained(task, engine=engine)
    else:
        return " | | "
    scores = jaxenv.evaluate(run.env, run.policy, jax.random.key(10**6), episodes=episodes)
    return f"{effort(run)} | {scores.success_rate:.0%}, {scores.mean_return:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(MANIPULATION))
    parser.add_argument("--episodes", type=int, default=64)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--runs", type=Path, help="a folder of runs, each named as its task")
    options = parser.parse_args()
    print(f"{machine()}\n\nSuccess and return, and what {RANDOM_STEPS:,} random steps do.\n")
    print("| Task | Steps | Minutes | Policy | Solver | Random | Zero | Diverged | Overlap |")
    print("|" + " --- |" * 9)
    for task in options.tasks:
        trial = task, options.episodes, options.engine
        print(f"| `{task}` | {learned(*trial, options.runs)} | {soundness(*trial)} |", flush=True)


if __name__ == "__main__":
    main()
