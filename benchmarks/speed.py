"""jaxenv beside MuJoCo Playground, EnvPool and the bare engines, on JAX's default device.

python benchmarks/speed.py [TASK ...] [--batches 1 16 256 1024] [--only NAME ...] [--out DIR]

Each peer is installed from PyPI into an environment of its own. Every contender is a process, and
they take turns. The folder gets results.json, table.md and speed.png, which grow as it goes.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from speed_report import write_report

# JAX would otherwise take three quarters of a GPU in each process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

HERE = Path(__file__).resolve().parent
FORMAT_VERSION = 1
TASKS = {
    "cartpole-balance": "CartpoleBalance",
    "cheetah-run": "CheetahRun",
    "walker-walk": "WalkerWalk",
    "humanoid-walk": "HumanoidWalk",
    "go1-joystick": "Go1JoystickFlatTerrain",
    "g1-joystick": "G1JoystickFlatTerrain",
}
HEADLINE_ENVS, CORES_ENVS = 256, 1024
SCALING_TASK = "cheetah-run"
MOST_TURNS = 15


class Contender(NamedTuple):
    script: str
    engine: str
    task: str = "{ours}"


CONTENDERS = {
    "simd": Contender("jaxenv", "simd"),
    "simd-one-core": Contender("one_core", "simd"),
    "mujoco": Contender("jaxenv", "mujoco"),
    "mjx": Contender("jaxenv", "mjx"),
    "warp": Contender("jaxenv", "warp"),
    "mjx-euler": Contender("euler", "mjx"),
    "bare-mujoco": Contender("bare_engine", "mujoco"),
    "bare-mjx": Contender("bare_engine", "mjx"),
    "playground": Contender("playground", "mjx", "{theirs}"),
    "playground-warp": Contender("playground", "warp", "{theirs}"),
    "envpool": Contender("envpool", "mujoco", "{theirs}-v1"),
}


class Host(NamedTuple):
    platform: str
    description: str


@functools.cache
def host() -> Host:
    """Asked in another process, since a TPU belongs to the first one that opens it."""
    script = "import common, jax; print(jax.default_backend(), common.machine())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=HERE, text=True)
    return Host(*printed.strip().split(maxsplit=1))


def python_for(script: str, peers: Path) -> str:
    """A peer's own Python. Playground's has this one's JAX and MuJoCo."""
    extra = {"cpu": "", "gpu": "[cuda]", "tpu": "[tpu]"}[host().platform]
    same = [f"jax{extra}=={version('jax')}", f"mujoco-mjx[warp]=={version('mujoco-mjx')}"]
    needs = {
        "playground": ["playground==0.2.0", *same],
        "envpool": ["envpool==1.2.7"],
    }.get(script)
    if needs is None:
        return sys.executable
    folder = peers.absolute() / script
    python = str(folder / "bin" / "python")
    if not (stamp := folder / "installed.txt").exists() or stamp.read_text().split() != needs:
        print(f"Installing {' '.join(needs)} in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *needs], check=True)
        stamp.write_text("\n".join(needs))
    return python


class Worker:
    """A contender's process, and the row of results that it fills."""

    def __init__(self, python: str, name: str, task: str, envs: int, steps: int) -> None:
        script, engine, pattern = CONTENDERS[name]
        self.row: dict[str, Any] = {"contender": name, "task": task, "batch": envs, "steps": steps}
        self.row |= {"envs": envs, "turns": []}
        self.seconds = 0.0
        job = {"task": pattern.format(ours=task, theirs=TASKS[task]), "engine": engine}
        path = HERE / "contenders" / f"with_{script}.py"
        command = [python, path, json.dumps(job | {"envs": envs, "steps": steps})]
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._folder = tempfile.TemporaryDirectory()  # for the peers' MUJOCO_LOG.TXT
        self._process = subprocess.Popen(
            command, cwd=self._folder.name, text=True, bufsize=1, **pipes
        )
        self.row |= self._answer()
        if (platform := self.row.get("platform", host().platform)) != host().platform:
            self.row["error"] = f"Its JAX fell back to the {platform}."

    def take_turn(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write("\n")
        self.row |= (answer := self._answer())
        if "error" not in answer:
            self.seconds += self.row.pop("seconds")
            self.row["turns"].append(answer["steps_per_second"])
            self.row["steps_per_second"] = statistics.median(self.row["turns"])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._errors.close()
        self._folder.cleanup()

    def _answer(self) -> dict[str, Any]:
        for line in self._process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        self._errors.seek(0)
        last_words = self._errors.read().strip().splitlines()[-1:]
        return {"error": " ".join([f"Exit status {self._process.wait()}.", *last_words])}


def race(entries: list[tuple[str, str, str, int, int]], seconds: float) -> list[dict[str, Any]]:
    """They get ready one after another, so that each compiles on a quiet machine."""
    if host().platform == "tpu" and len(entries) > 1:  # they cannot share it
        return [row for entry in entries for row in race([entry], seconds)]
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(*entry))) for entry in entries]
        for _ in range(MOST_TURNS):
            for worker in workers:
                if worker.seconds < seconds and "error" not in worker.row:
                    worker.take_turn()
        return [worker.row for worker in workers]


def steps_for(envs: int) -> int:
    """Enough for one call to hide its own overhead."""
    return min(200, max(2, 4096 // envs)) if host().platform == "cpu" else 100


def takes_part(name: str, task: str, envs: int) -> bool:
    script = CONTENDERS[name].script
    if script == "euler":
        return task == "cartpole-balance"
    if script == "one_core":
        return envs == CORES_ENVS
    return script != "bare_engine" or envs == HEADLINE_ENVS


def races(options: argparse.Namespace) -> Iterator[tuple[str, list[Any]]]:
    pythons = {name: python_for(CONTENDERS[name].script, options.peers) for name in options.only}
    for envs in sorted(options.batches, key=lambda envs: envs != HEADLINE_ENVS):
        for task in options.tasks:
            names = [name for name in options.only if takes_part(name, task, envs)]
            yield "sweep", [(pythons[name], name, task, envs, steps_for(envs)) for name in names]
    if SCALING_TASK in options.tasks and HEADLINE_ENVS in options.batches:
        envs, steps = HEADLINE_ENVS, steps_for(HEADLINE_ENVS)
        sizes = (envs, steps), (10 * envs, steps), (envs, 10 * steps)
        for name in (x for x in options.only if CONTENDERS[x].script == "jaxenv"):
            yield "scaling", [(sys.executable, name, SCALING_TASK, *size) for size in sizes]


def main() -> None:
    platform = host().platform
    batches = [1, 16, 256, 1024, 4096] + [16_384, 65_536] * (platform != "cpu")
    names = [name for name in CONTENDERS if platform == "gpu" or "warp" not in name]
    names = [name for name in names if platform == "cpu" or "simd" not in name]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=[*TASKS], help=", ".join(TASKS))
    parser.add_argument("--batches", nargs="+", type=int, default=batches, metavar="ENVS")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=names)
    parser.add_argument("--seconds", type=float, default=4, help="to time each for (default: 4)")
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/jaxenv/peers")
    parser.add_argument("--out", type=Path, default=time.strftime("runs/speed_%Y%m%d_%H%M%S"))
    options = parser.parse_args()
    if set(options.tasks) - set(TASKS) or min(*options.batches, options.seconds) <= 0:
        parser.error(f"give tasks from {', '.join(TASKS)}, and positive batches and seconds")
    if options.out.exists():
        parser.error(f"{options.out} exists: choose a new folder")

    results: dict[str, Any] = {"format_version": FORMAT_VERSION, "sweep": [], "scaling": []}
    results["machine"] = f"{host().description}; {psutil.virtual_memory().total / 2**30:.0f} GiB"
    for kind, entries in races(options):
        for row in race(entries, options.seconds):
            results[kind].append(row)
            outcome = row.get("error") or f"{row['steps_per_second']:,.0f} steps/s"
            print(f"{row['task']}, {row['envs']} envs, {row['contender']}: {outcome}", flush=True)
        write_report(options.out, results, HEADLINE_ENVS)
    print(f"\n{(options.out / 'table.md').read_text()}\nWrote {options.out}")


if __name__ == "__main__":
    main()
