"""Trains tasks with their presets, and writes table.md and curves.png.

python benchmarks/learning.py [TASK ...] [--seeds 100 101 102] [--algorithm ppo] [--out DIR]

Run it again to go on after an interruption. Several processes may share one folder.
"""

import argparse
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import machine

import jaxenv
from jaxenv._util.files import replace_text, write_file
from jaxenv.render.plots import plot_series
from jaxenv.tasks import CONTROL_SUITE
from jaxenv.training import run_config
from jaxenv.training.log import read_rows

ALGORITHMS = {"ppo": jaxenv.PPO, "grpo": jaxenv.GRPO, "sac": jaxenv.SAC}
# The best mean return that has been published, its method and its env steps. See the docs' sources.
_TD, _SIMBA, _REPPO = ("TD-MPC2", "4M"), ("SimbaV2", "1M"), ("REPPO", "50M")
_BRO, _FAST, _D4PG = ("BRO", "1M"), ("FastTD3", "50M"), ("D4PG", "100M")
PUBLISHED = {
    "acrobot-swingup": (663, *_TD),
    "acrobot-swingup-sparse": (71, *_REPPO),
    "ball-in-cup-catch": (984, *_TD),
    "cartpole-balance": (1000, *_SIMBA),
    "cartpole-balance-sparse": (1000, *_BRO),
    "cartpole-swingup": (880, *_SIMBA),
    "cartpole-swingup-sparse": (850, *_TD),
    "cheetah-run": (931, *_REPPO),
    "finger-spin": (991, *_TD),
    "finger-turn-easy": (982, *_TD),
    "finger-turn-hard": (977, *_TD),
    "fish-swim": (826, *_SIMBA),
    "hopper-hop": (449, *_TD),
    "hopper-stand": (955, *_BRO),
    "humanoid-run": (660, *_REPPO),
    "humanoid-stand": (982, *_FAST),
    "humanoid-walk": (972, *_FAST),
    "manipulator-bring-ball": (896, *_D4PG),
    "pendulum-swingup": (838, *_TD),
    "point-mass-easy": (897, "Brax PPO", "60M"),
    "quadruped-run": (954, *_TD),
    "quadruped-walk": (971, *_TD),
    "reacher-easy": (987, *_TD),
    "reacher-hard": (982, *_TD),
    "swimmer-swimmer6": (579, "Brax PPO", "100M"),
    "walker-run": (896, *_REPPO),
    "walker-stand": (993, *_TD),
    "walker-walk": (983, *_FAST),
}
EPISODES = 64
RESULT = "result.json"


def complete(folder: Path, task: str, algorithm: str, seed: int, steps: int | None) -> None:
    """Begins or resumes the run, and scores its last agent on new episodes, on `mujoco`."""
    stopped, began = False, np.array([time.process_time(), time.monotonic()])
    try:
        if (folder / "config.json").exists():
            jaxenv.resume(folder)
        else:
            options: dict[str, Any] = {"seed": seed, "total_steps": steps, "eval_video": False}
            jaxenv.train(jaxenv.make(task), ALGORITHMS[algorithm](), out=folder, **options)
    except FloatingPointError as error:
        print(f"{folder.name}: {error}", file=sys.stderr)
        stopped = True
    cpu_time, wall_time = np.array([time.process_time(), time.monotonic()]) - began
    rows = read_rows(folder)
    # A run that diverged may have no checkpoint, and counts as 0.
    run = None if stopped else jaxenv.load_run(folder, checkpoint="latest", engine="mujoco")

    def score(env: jaxenv.Env, policy: Any) -> float:
        key = jax.random.key(10**6 + seed)
        return float(jaxenv.evaluate(env, policy, key, episodes=EPISODES).mean_return)

    plain = jaxenv.make(task, engine="mujoco")
    result = {
        "return": score(run.env, run.policy) if run else 0.0,
        "random": score(plain, jaxenv.random_policy(plain)),
        "repeat": run_config.read(folder)["algorithm"]["action_repeat"],
        "steps": rows[-1]["step"],
        "minutes": rows[-1]["seconds"] / 60 * cpu_time / wall_time,
    }
    replace_text(folder / RESULT, json.dumps(result))
    jax.clear_caches()


def report(out: Path) -> str:
    """Of all finished runs in the folder. Steps are the task's, as published ones are."""
    head = "| Task | Algorithm | Return | Repeat | Steps | CPU minutes | Random | Best published |"
    lines, means = [head, "|" + " --- |" * 8], []
    curves = {}
    paths = sorted(out.glob(f"*/{RESULT}"))
    for group, members in itertools.groupby(paths, lambda x: x.parent.name.rsplit("_", 1)[0]):
        results = {path.parent: json.loads(path.read_text()) for path in members}
        task, algorithm, budget = group.split("_")
        found = {
            k: np.array([x[k] for x in results.values()]) for k in next(iter(results.values()))
        }
        returns, mean = found["return"], {name: x.mean() for name, x in found.items()}
        spread = f" ({returns.min():.0f} to {returns.max():.0f})" * (len(returns) > 1)
        best = "{}, {} at {}".format(*PUBLISHED[task]) if task in PUBLISHED else ""
        lines.append(
            f"| `{task}` | {algorithm.upper()} | {mean['return']:.0f}{spread} | {mean['repeat']:g} "
            f"| {mean['steps'] * mean['repeat'] / 1e6:.0f}M | {mean['minutes']:.1f} "
            f"| {mean['random']:.0f} | {best} |"
        )
        means.append(mean["return"])
        title = f"{task}, {algorithm.upper()}" + ("" if budget == "preset" else f", {budget}")
        curves[title] = {folder.name.split("_")[-1]: curve(folder) for folder in results}
    lines += [f"| mean of {len(means)} | | {np.mean(means):.0f} |" + " |" * 5] if means else []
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
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="ppo")
    parser.add_argument("--steps", type=int, help="(default: the preset's)")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(jaxenv.list_tasks()):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. See 'jaxenv list'.")

    for task, seed in itertools.product(options.tasks, options.seeds):
        algorithm = options.algorithm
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
