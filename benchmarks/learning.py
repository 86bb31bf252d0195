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
from jaxenv._util.files import replace_text, write_file
from jaxenv.render.plots import plot_series
from jaxenv.tasks import CONTROL_SUITE
from jaxenv.training.log import read_rows

ALGORITHMS = {"ppo": jaxenv.PPO, "grpo": jaxenv.GRPO, "sac": jaxenv.SAC}
# Where a step is cheap, PPO's many steps win; elsewhere SAC gets more from the few.
SAC_TASKS = ("ball", "fish", "hopper", "humanoid", "manipulator", "quadruped", "swimmer")
SAC_TASKS += ("walker-run", "walker-stand")
EPISODES = 64
RESULT = "result.json"


def complete(folder: Path, task: str, algorithm: str, seed: int, steps: int | None) -> None:
    """Begins or resumes the run, and scores its last agent on episodes that it has not met."""
    stopped = False
    try:
        if (folder / "config.json").exists():
            jaxenv.resume(folder)
        else:
            options: dict[str, Any] = {"seed": seed, "total_steps": steps, "eval_video": False}
            jaxenv.train(jaxenv.make(task), ALGORITHMS[algorithm](), out=folder, **options)
    except FloatingPointError as error:
        print(f"{folder.name}: {error}", file=sys.stderr)
        stopped = True
    rows = read_rows(folder)
    result = {"return": 0.0, "spread": 0.0}  # what a run that diverged counts as
    if not stopped:
        run, key = jaxenv.load_run(folder, checkpoint="latest"), jax.random.key(10**6 + seed)
        returns = jaxenv.evaluate(run.env, run.policy, key, episodes=EPISODES).returns
        result = {"return": float(returns.mean()), "spread": float(returns.std())}
    result |= {"steps": rows[-1]["step"], "minutes": rows[-1]["seconds"] / 60}
    replace_text(folder / RESULT, json.dumps(result))
    jax.clear_caches()


def report(out: Path) -> str:
    """Of all finished runs in the folder: means over seeds. The spread is that of episodes."""
    lines = ["| Task | Algorithm | Seeds | Return | Spread | Steps | Minutes |", "|" + " --- |" * 7]
    curves = {}
    paths = sorted(out.glob(f"*/{RESULT}"))
    for group, members in itertools.groupby(paths, lambda x: x.parent.name.rsplit("_", 1)[0]):
        results = {path.parent: json.loads(path.read_text()) for path in members}
        task, algorithm, budget = group.split("_")
        score, spread, steps, minutes = (
            np.mean([result[name] for result in results.values()])
            for name in ("return", "spread", "steps", "minutes")
        )
        lines.append(
            f"| `{task}` | {algorithm.upper()} | {len(results)} | {score:.0f} | {spread:.0f} "
            f"| {steps / 1e6:.2f}M | {minutes:.1f} |"
        )
        title = f"{task}, {algorithm.upper()}" + ("" if budget == "preset" else f", {budget}")
        curves[title] = {folder.name.split("_")[-1]: curve(folder) for folder in results}
    table = "\n".join([machine(), "", *lines, ""])
    replace_text(out / "table.md", table)
    if curves:
        figure = plot_series(curves, "million env steps", share_x=False)
        write_file(out / "curves.png", lambda path: figure.savefig(path, dpi=70), "replace")
    return table


def curve(folder: Path) -> tuple[list[float], list[float]]:
    rows = [row for row in read_rows(folder) if "eval/return" in row]
    return [row["step"] / 1e6 for row in rows], [row["eval/return"] for row in rows]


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

    for task, seed in itertools.product(options.tasks, options.seeds):
        algorithm = options.algorithm or ("sac" if task.startswith(SAC_TASKS) else "ppo")
        folder = options.out / f"{task}_{algorithm}_{options.steps or 'preset'}_seed{seed}"
        try:
            if not (folder / RESULT).exists():
                complete(folder, task, algorithm, seed, options.steps)
        except FileExistsError as error:  # another process has it
            print(f"Skipped {folder.name}: {error}", file=sys.stderr)
    print(report(options.out))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
