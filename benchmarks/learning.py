"""Trains tasks with their presets, and writes table.md and curves.png.

python benchmarks/learning.py [TASK ...] [--seeds 0 1 2] [--algorithm ppo] [--out DIR]

Run it again to go on after an interruption. Several processes may share one folder.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import machine

import jaxenv
from jaxenv.files import replace_text, write_file
from jaxenv.render.plots import plot_series
from jaxenv.tasks import CONTROL_SUITE

ALGORITHMS = {"ppo": jaxenv.PPO, "grpo": jaxenv.GRPO, "sac": jaxenv.SAC}
# Where a step is cheap, PPO's many steps win; elsewhere SAC gets more from the few.
PPO_DOMAINS = ("acrobot", "cartpole", "cheetah", "go2", "pendulum", "point-mass", "reacher")
EPISODES = 64
RESULT = "result.json"


def complete(folder: Path, task: str, algorithm: str, seed: int, steps: int | None) -> None:
    """Begins or resumes the run, and scores its last agent on episodes that it has not met."""
    if (folder / "config.json").exists():
        run = jaxenv.resume(folder)
    else:
        options: dict[str, Any] = {"seed": seed, "total_steps": steps, "eval_video": False}
        run = jaxenv.train(jaxenv.make(task), ALGORITHMS[algorithm](), out=folder, **options)
    scores = jaxenv.evaluate(run.env, run.policy, jax.random.key(10**6 + seed), episodes=EPISODES)
    result = {
        "return": float(scores.mean_return),
        "spread": float(scores.returns.std()),
        "steps": run.step,
        "minutes": run.metrics[-1]["seconds"] / 60,
        "curve": [(x["step"] / 1e6, x["eval/return"]) for x in run.metrics if "eval/return" in x],
    }
    replace_text(folder / RESULT, json.dumps(result))
    jax.clear_caches()


def report(out: Path, runs: dict[tuple[str, str], dict[int, Path]]) -> str:
    """Means over the seeds that have finished. The spread is that of episodes' returns."""
    lines = ["| Task | Algorithm | Seeds | Return | Spread | Steps | Minutes |", "|" + " --- |" * 7]
    curves = {}
    for (task, algorithm), folders in runs.items():
        paths = {seed: folder / RESULT for seed, folder in folders.items()}
        results = {seed: json.loads(x.read_text()) for seed, x in paths.items() if x.exists()}
        if results:
            score, spread, steps, minutes = (
                np.mean([result[name] for result in results.values()])
                for name in ("return", "spread", "steps", "minutes")
            )
            lines.append(
                f"| `{task}` | {algorithm.upper()} | {len(results)} | {score:.0f} | {spread:.0f} "
                f"| {steps / 1e6:.2g}M | {minutes:.1f} |"
            )
            curves[task] = {f"seed {seed}": np.transpose(x["curve"]) for seed, x in results.items()}
    table = "\n".join([machine(), "", *lines, ""])
    replace_text(out / "table.md", table)
    if curves:
        figure = plot_series(curves, "million env steps")
        write_file(out / "curves.png", lambda path: figure.savefig(path, dpi=70), "replace")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=CONTROL_SUITE)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--algorithm", choices=ALGORITHMS, help="(default: by the task)")
    parser.add_argument("--steps", type=int, help="(default: the preset's)")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(jaxenv.list_tasks()):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. See 'jaxenv list'.")

    runs: dict[tuple[str, str], dict[int, Path]] = {}
    for task, seed in itertools.product(options.tasks, options.seeds):
        algorithm = options.algorithm or ("ppo" if task.startswith(PPO_DOMAINS) else "sac")
        folder = options.out / f"{task}_{algorithm}_{options.steps or 'preset'}_seed{seed}"
        runs.setdefault((task, algorithm), {})[seed] = folder
        try:
            if not (folder / RESULT).exists():
                complete(folder, task, algorithm, seed, options.steps)
        except (FileExistsError, FloatingPointError) as error:
            print(f"Skipped {folder.name}: {error}", file=sys.stderr)
    print(report(options.out, runs))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
