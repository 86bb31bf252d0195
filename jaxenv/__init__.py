"""jaxenv: functional robot-learning environments for JAX, on MuJoCo and MJX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxenv import robots, sim2real, tasks
from jaxenv.core.env import Env
from jaxenv.core.marker import Marker
from jaxenv.core.registry import list_tasks, make
from jaxenv.core.state import State
from jaxenv.core.task import Interface, Task, Term
from jaxenv.core.tree import Struct
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading
from jaxenv.render.camera import Camera
from jaxenv.storage.offload import offload, onload
from jaxenv.storage.snapshot import load_state, save_state
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.chunk import step_chunk
from jaxenv.transforms.episode import Episode
from jaxenv.transforms.evaluate import Scores, evaluate
from jaxenv.transforms.pixels import draw, with_pixels
from jaxenv.transforms.policy import random_policy
from jaxenv.transforms.record import record
from jaxenv.transforms.recorder import Recorder
from jaxenv.transforms.recording import Recording
from jaxenv.transforms.repeat import repeat_action
from jaxenv.transforms.rollout import Transitions, rollout
from jaxenv.transforms.stack import stack_observations
from jaxenv.transforms.trace import with_recording

if TYPE_CHECKING:
    from jaxenv import testing
    from jaxenv.learn.exporting import export
    from jaxenv.learn.grpo import GRPO
    from jaxenv.learn.ppo import PPO
    from jaxenv.learn.pretrained import list_pretrained, load_pretrained
    from jaxenv.learn.run import Run, load_run
    from jaxenv.learn.sac import SAC
    from jaxenv.learn.train import resume, train
    from jaxenv.learn.videos import Videos

__version__ = "0.1.0"

__all__ = [
    "GRPO",
    "PPO",
    "SAC",
    "Camera",
    "Env",
    "Episode",
    "Interface",
    "Marker",
    "Reading",
    "Recorder",
    "Recording",
    "Run",
    "Scores",
    "Start",
    "State",
    "Struct",
    "Task",
    "Term",
    "Transitions",
    "Videos",
    "View",
    "autoreset",
    "draw",
    "evaluate",
    "export",
    "list_pretrained",
    "list_tasks",
    "load_pretrained",
    "load_run",
    "load_state",
    "make",
    "offload",
    "onload",
    "random_policy",
    "record",
    "repeat_action",
    "resume",
    "robots",
    "rollout",
    "save_state",
    "sim2real",
    "stack_observations",
    "step_chunk",
    "tasks",
    "testing",
    "train",
    "with_pixels",
    "with_recording",
]

_LOADED_ON_USE = {
    "GRPO": "grpo",
    "PPO": "ppo",
    "SAC": "sac",
    "Run": "run",
    "Videos": "videos",
    "export": "exporting",
    "list_pretrained": "pretrained",
    "load_pretrained": "pretrained",
    "load_run": "run",
    "resume": "train",
    "train": "train",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("jaxenv.testing")
    if name in _LOADED_ON_USE:
        return getattr(importlib.import_module(f"jaxenv.learn.{_LOADED_ON_USE[name]}"), name)
    raise AttributeError(f"module 'jaxenv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
