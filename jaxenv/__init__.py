"""jaxenv: functional robot-learning environments for JAX, on MuJoCo and MJX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxenv import robots, sim2real, tasks
from jaxenv._util.tree import Struct
from jaxenv._util.version import __version__ as __version__
from jaxenv.core.env import Env
from jaxenv.core.marker import Marker
from jaxenv.core.mirror import Mirror
from jaxenv.core.registry import list_tasks, make
from jaxenv.core.state import State
from jaxenv.core.task import Interface, Observation, Task, Term
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading
from jaxenv.recording.episode import Episode
from jaxenv.recording.record import record
from jaxenv.recording.recorder import Recorder
from jaxenv.recording.recording import Recording
from jaxenv.recording.trace import with_recording
from jaxenv.render.camera import Camera
from jaxenv.rollouts.chunk import step_chunk
from jaxenv.rollouts.evaluate import Scores, evaluate
from jaxenv.rollouts.policy import random_policy, state_policy
from jaxenv.rollouts.rollout import Transitions, rollout
from jaxenv.storage.offload import offload, onload
from jaxenv.storage.snapshot import load_state, save_state
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.pixels import draw, with_pixels
from jaxenv.transforms.repeat import repeat_action
from jaxenv.transforms.stack import stack_observations

if TYPE_CHECKING:
    from jaxenv import algorithms, testing
    from jaxenv.algorithms.base import Algorithm
    from jaxenv.algorithms.distill import Distill
    from jaxenv.algorithms.grpo import GRPO
    from jaxenv.algorithms.ppo import PPO
    from jaxenv.algorithms.sac import SAC
    from jaxenv.datasets.save import save_dataset
    from jaxenv.exporting.export import export
    from jaxenv.training.pretrained import list_pretrained, load_pretrained
    from jaxenv.training.resume import resume
    from jaxenv.training.run import Run, load_run
    from jaxenv.training.train import train
    from jaxenv.training.videos import Videos
    from jaxenv.viewer.view import view

__all__ = [
    "GRPO",
    "PPO",
    "SAC",
    "Algorithm",
    "Camera",
    "Distill",
    "Env",
    "Episode",
    "Interface",
    "Marker",
    "Mirror",
    "Observation",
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
    "algorithms",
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
    "save_dataset",
    "save_state",
    "sim2real",
    "stack_observations",
    "state_policy",
    "step_chunk",
    "tasks",
    "testing",
    "train",
    "view",
    "with_pixels",
    "with_recording",
]

# So that a program that only steps envs does not wait for Flax's layers and optax.
_LOADED_ON_USE = {
    "Algorithm": "algorithms.base",
    "Distill": "algorithms.distill",
    "GRPO": "algorithms.grpo",
    "PPO": "algorithms.ppo",
    "SAC": "algorithms.sac",
    "Run": "training.run",
    "Videos": "training.videos",
    "export": "exporting.export",
    "list_pretrained": "training.pretrained",
    "load_pretrained": "training.pretrained",
    "load_run": "training.run",
    "resume": "training.resume",
    "save_dataset": "datasets.save",
    "train": "training.train",
    "view": "viewer.view",
}


def __getattr__(name: str) -> Any:
    if name in ("algorithms", "testing"):
        return importlib.import_module(f"jaxenv.{name}")
    if name in _LOADED_ON_USE:
        return getattr(importlib.import_module(f"jaxenv.{_LOADED_ON_USE[name]}"), name)
    raise AttributeError(f"module 'jaxenv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
