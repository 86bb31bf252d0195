"""The commands' flags."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

import jaxenv
from jaxenv.cli import commands
from jaxenv.datasets import save
from jaxenv.physics.engine import ALL_ENGINES, PLATFORMS
from jaxenv.recording.writers import FORMATS


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxenv: error: {message}. See '{self.prog} --help'.\n")


def _count(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        try:
            number = float(text)
        except ValueError:
            number = float("nan")
        if not (number.is_integer() and number >= least):
            raise argparse.ArgumentTypeError(
                f"expected a whole number of at least {least}, such as 2000 or 2e6, not {text!r}"
            )
        return int(number)

    return count


def _devices(text: str) -> int | str:
    try:
        return text if text == "all" else _count(1)(text)
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(f"expected a count or 'all', not {text!r}") from None


def _seeds(text: str) -> list[int]:
    return [_count(0)(word) for word in text.split(",") if word.strip()]


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="jaxenv", description="Train, watch and record robot-learning tasks.")
    root.add_argument("--version", action="version", version=f"jaxenv {jaxenv.__version__}")
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[..., None], simulates: bool = True) -> Callable[..., Any]:
        sub = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        if simulates:
            sub.add_argument("--seed", type=_count(0), help="(default: 0)")
            sub.add_argument(
                "--engine",
                choices=("auto", *ALL_ENGINES),
                help="(default: simd or mujoco on a CPU, else mjx)",
            )
            sub.add_argument("--device", choices=PLATFORMS, help="(default: JAX's)")
            sub.add_argument(
                "--set",
                action="append",
                dest="assignments",
                metavar="KEY=VALUE",
                help="a key of the config file, such as options.weights.tilt=-2; may be repeated",
            )
        return sub.add_argument

    checkpoint: Any = {"choices": ("best", "latest"), "help": "(default: best)"}
    source: Any = {
        "metavar": "RUN_OR_TASK",
        "help": "a run folder, or a task for its shipped policy",
    }
    playback: Any = {"action": "store_true", "help": "without noise, pushes or randomisation"}
    own_task: Any = {
        "dest": "own_task",
        "metavar": "FILE.py:NAME",
        "help": "the task, for a run that needs your own code",
    }
    own_algorithm: Any = {
        "dest": "own_algorithm",
        "metavar": "FILE.py:NAME",
        "help": "the algorithm, for a run with your own class or networks",
    }
    other_model: Any = {
        "action": "store_true",
        "help": "accept a model other than the one that the run was trained on",
    }
    meshes: Any = {
        "metavar": "FILE",
        "help": "draw the robot as this MJCF, URDF or Menagerie name has it",
    }
    add("list", commands.list_tasks, simulates=False)

    flag = add("train", commands.train)
    flag("task", nargs="?", help="a name from 'jaxenv list', or FILE.py:NAME")
    flag("--algorithm", help="ppo (the default), grpo, sac, distill, or FILE.py:NAME")
    flag("--seeds", type=_seeds, nargs="+", metavar="N", help="train each in a folder of its own")
    flag(
        "--steps",
        type=_count(1),
        dest="total_steps",
        metavar="N",
        help="env steps in all (default: the task's preset)",
    )
    flag("--out", metavar="DIR", help="a new or empty folder (default: one under runs/)")
    flag("--config", metavar="FILE", help="settings in TOML, JSON or YAML; flags override them")
    flag("--devices", type=_devices, metavar="N|all", help="split the envs over them (default: 1)")
    flag(
        "--distributed",
        action="store_true",
        help="train as one process of a SLURM, MPI or TPU job, on all of its devices",
    )
    flag("--resume", metavar="DIR", help="go on with the run in this folder")
    flag("--task", **own_task)

    def add_playing(name: str, command: Callable[..., None]) -> Callable[..., Any]:
        flag = add(name, command)
        flag("source", **source)
        flag("--task", **own_task)
        flag("--algorithm", **own_algorithm)
        flag("--other-model", **other_model)
        flag("--playback", **playback)
        latest = {"help": "(default: latest)"} if name == "view" else {}
        flag("--checkpoint", **checkpoint | latest)
        return flag

    flag = add_playing("eval", commands.evaluate)
    flag("--episodes", type=_count(1), help="(default: 32)")
    flag("--json", action="store_true", dest="as_json", help="print one JSON object")

    flag = add_playing("record", commands.record)
    flag("--random", action="store_true", help="take random actions, though a policy ships")
    flag("--episodes", type=_count(1), default=1, help="(default: 1)")
    flag("--out", metavar="DIR", help="(default: the run's videos/, or videos/ for a task)")
    flag("--width", type=_count(1), help="in pixels (default: 480)")
    flag("--height", type=_count(1), help="in pixels (default: 360)")
    flag("--camera", action="append", help="a camera of the model; repeat it for several views")
    flag("--meshes", **meshes)
    flag("--format", choices=FORMATS, help="html is a 3D replay (default: mp4)")
    flag(
        "--overlay",
        nargs="*",
        metavar="NAME",
        help="show step, reward, return and these terms or metrics",
    )
    flag("--grid", action="store_true", help="write one video with a tile for each episode")

    flag = add_playing("view", commands.view)
    flag("--by-hand", action="store_true", help="a slider for each action, though a policy ships")
    flag("--envs", type=_count(1), default=1, dest="num_envs", metavar="N", help="(default: 1)")
    flag("--meshes", **meshes)
    flag("--host", default="127.0.0.1", help="the address to listen on (default: loopback only)")
    flag("--port", type=_count(0), default=8080, help="(default: 8080, or else a free one)")

    flag = add_playing("collect", commands.collect)
    flag("--out", metavar="DIR", required=True, help="a new or empty folder")
    flag("--episodes", type=_count(1), default=100, help="how many to store (default: 100)")
    flag("--format", choices=save.FORMATS, default="lerobot", help="(default: lerobot)")
    flag("--policy", choices=("scripted", "random"), help="in place of the one that ships")
    flag("--only", choices=("success", "failure"), help="(default: every episode)")
    flag("--text", help="the task in words (default: from its docstring)")
    flag("--camera", action="append", help="store what this camera sees; may be repeated")
    flag("--width", type=_count(1), help="of those pictures (default: 128)")
    flag("--height", type=_count(1), help="(default: 128)")

    flag = add("export", commands.export, simulates=False)
    flag("source", **source)
    flag("--task", **own_task)
    flag("--algorithm", **own_algorithm)
    flag("--out", metavar="DIR", required=True, help="a folder that holds no export yet")
    flag("--checkpoint", **checkpoint)

    flag = add("check", commands.check, simulates=False)
    flag("source", metavar="TASK_OR_MODEL", help="a task's name, FILE.py:NAME, or an MJCF file")
    flag("--engine", choices=ALL_ENGINES, help="(default: all but warp)")
    return root
