"""Proves JAX's default device, in under 8 minutes and with no network.

python benchmarks/accelerator.py [--out DIR] [--small]

It needs the `export` extra. Every check runs whatever became of the others, and the exit status
says whether all have passed. `--small` shows on a CPU that the script works, and sets no goals
for learning.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from common import machine, scanned_steps, time_in_turns

import jaxenv
from jaxenv._util.files import replace_text

Figures = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Sizes:
    task: str = "go2-joystick"
    batches: tuple[int, ...] = (4096, 65_536)
    brief_envs: int = 1024
    ppo: jaxenv.PPO = dataclasses.field(default_factory=jaxenv.PPO)
    ppo_steps: int = 32_000_000
    most_velocity_error: float | None = 0.2  # m/s; a trot has about 0.12, and standing 0.6
    recorded_steps: int = 100


SMALL = Sizes(
    "cartpole-swingup", (16,), 16, jaxenv.PPO(num_envs=16, unroll=8, hidden=(8,)), 256, None, 4
)


class Trial:
    def __init__(self, sizes: Sizes, folder: Path) -> None:
        self._sizes, self._folder, self._key = sizes, folder, jax.random.key(0)
        self._env = jaxenv.autoreset(jaxenv.make(sizes.task, engine="mjx"))

    def checks(self) -> Iterator[tuple[str, Callable[[], Figures]]]:
        yield "agrees with mujoco", self._agreement
        for envs in self._sizes.batches:
            yield f"steps {envs:,} envs", lambda envs=envs: self._speed(envs)
        yield "trains with GRPO", lambda: self._briefly(jaxenv.GRPO)
        yield "trains with SAC", lambda: self._briefly(jaxenv.SAC)
        yield "trains with PPO", self._train
        yield "records", self._record
        yield "exports", self._export
        yield "resumes", self._resume

    def _start(self, envs: int) -> tuple[jaxenv.State, np.ndarray]:
        actions = np.random.default_rng(0).uniform(-1, 1, (5, envs, self._env.action_size))
        state = jax.vmap(self._env.reset)(jax.random.split(self._key, envs))
        return state, actions.astype(np.float32)

    def _agreement(self) -> Figures:
        """In qpos after five control steps, from states that random actions have reached."""
        state, actions = self._start(self._sizes.batches[0])
        for _ in range(4):
            state = scanned_steps(self._env, state, actions)[0]
        envs = self._env, self._env.replace(engine="mujoco")
        found, expected = (scanned_steps(env, state, actions)[0].physics.qpos for env in envs)
        median, high = np.quantile(np.abs(found - expected).max(axis=1), (0.5, 0.99))
        _require(high < 1e-3, f"99% of the envs are only within {high:.1e}")
        return {"median error": median, "99% error": high}

    def _speed(self, envs: int) -> Figures:
        state, actions = jax.device_put(self._start(envs))
        seconds = time_in_turns({"": lambda: scanned_steps(self._env, state, actions)}, 3)[""]
        return {"steps/s": len(actions) * envs / seconds}

    def _briefly(self, algorithm: type) -> Figures:
        envs, unroll = self._sizes.brief_envs, 8
        settings = algorithm(num_envs=envs, unroll=unroll, gradient_steps=8, batch_size=envs)
        return self._learned(self._run(algorithm.__name__, settings, 3 * envs * unroll))

    def _train(self) -> Figures:
        run = self._run("PPO", self._sizes.ppo, self._sizes.ppo_steps)
        scores = jaxenv.evaluate(run.env, run.policy, self._key, episodes=self._sizes.brief_envs)
        figures = self._learned(run) | {"return": scores.mean_return}
        if (most := self._sizes.most_velocity_error) is not None:
            error, falls = float(scores.metrics["velocity_error"]), float(scores.termination_rate)
            _require(error <= most and falls <= 0.1, f"it is {error:.2f} m/s off; {falls:.0%} fall")
            figures |= {"velocity error": error, "share of falls": falls}
        return figures

    def _record(self) -> Figures:
        run = jaxenv.load_run(self._folder / "PPO", engine="mjx")
        recording = jaxenv.record(
            run.env, run.policy, self._key, num_steps=self._sizes.recorded_steps
        )
        frames = recording.episode(0).frames()
        _require(frames.std() > 0 and (frames[0] != frames[-1]).any(), "the picture never moves")
        return {"frames": len(frames), "bytes": recording.save(self._folder)[0].stat().st_size}

    def _export(self) -> Figures:
        folder = jaxenv.export(jaxenv.load_run(self._folder / "PPO", engine="mjx"), self._folder)
        manifest = json.loads((folder / "manifest.json").read_text())
        return {"largest error": manifest["policy"]["largest_error"]}

    def _resume(self) -> Figures:
        step = jaxenv.load_run(self._folder / "PPO", checkpoint="latest").step
        run = jaxenv.resume(self._folder / "PPO", total_steps=step + 1, progress=False)
        _require(run.step > step, "it took no step")
        return self._learned(run)

    def _run(self, name: str, settings: object, steps: int) -> jaxenv.Run:
        quiet = {"eval_episodes": 0, "progress": False, "out": self._folder / name}
        return jaxenv.train(self._env, settings, total_steps=steps, **quiet)

    def _learned(self, run: jaxenv.Run) -> Figures:
        skipped = sum(row["train/skipped_updates"] for row in run.metrics)
        _require(not skipped, f"{skipped} updates were skipped")
        return {"steps": run.step, "steps/s": run.metrics[-1]["train/steps_per_second"]}


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)


def _outcome(name: str, check: Callable[[], Figures]) -> dict[str, object]:
    began, figures, failure = time.perf_counter(), {}, None
    try:
        figures = {key: float(value) for key, value in check().items()}
    except Exception as error:  # the later checks may still tell something
        failure = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    seconds = time.perf_counter() - began
    return {"check": name, "failure": failure, "seconds": seconds, "figures": figures}


def _row(outcome: dict) -> str:
    numbers = (
        f"{k} {x:{',.0f' if abs(x) >= 1000 else '.3g'}}" for k, x in outcome["figures"].items()
    )
    cells = outcome["check"], "FAILS" if outcome["failure"] else "ok", f"{outcome['seconds']:.0f}"
    return (
        f"| {' | '.join(cells)} | {(outcome['failure'] or ', '.join(numbers)).replace('|', '/')} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path(time.strftime("runs/device_%Y%m%d_%H%M%S"))
    )
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    if options.out.exists():
        parser.exit(1, f"{options.out} exists. Choose a new folder with --out.\n")
    if jax.default_backend() == "cpu" and not options.small:
        parser.exit(1, "JAX finds no GPU or TPU. Install its build for one, or pass --small.\n")
    options.out.mkdir(parents=True)
    lines = [machine(), "", "| Check | Result | Seconds | Figures |", "| --- | --- | --- | --- |"]
    results = {"format_version": 1, "machine": machine(), "small": options.small, "checks": []}
    print("\n".join(lines))
    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", str(Path(folder, "cache")))
        for name, check in Trial(SMALL if options.small else Sizes(), Path(folder)).checks():
            results["checks"].append(outcome := _outcome(name, check))
            lines.append(_row(outcome))
            print(lines[-1], flush=True)
            replace_text(options.out / "results.json", json.dumps(results, indent=1) + "\n")
            replace_text(options.out / "table.md", "\n".join(lines) + "\n")
    sys.exit(any(outcome["failure"] for outcome in results["checks"]))


if __name__ == "__main__":
    main()
