"""Reading users' clips. docs/legged.md gives the layouts."""

from pathlib import Path

import mujoco

from jaxenv.tasks.locomotion.motion.checks import Unfit, check_size
from jaxenv.tasks.locomotion.motion.clip import MotionClip
from jaxenv.tasks.locomotion.motion.csv_files import read_csv
from jaxenv.tasks.locomotion.motion.layouts import check_layout
from jaxenv.tasks.locomotion.motion.npz_files import read_npz


def read_clip(path: Path, fps: float | None, model: mujoco.MjModel) -> MotionClip:
    """A CSV or NPZ file's clip, for a model with one free joint and then only hinges."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no motion file {str(path)!r}.")
    try:
        check_size(path.stat().st_size)
        clip = (read_npz if path.suffix.lower() == ".npz" else read_csv)(path, fps, model)
        check_layout(clip.qpos, model)
    except Unfit as error:
        raise ValueError(f"Cannot use the motion {str(path)!r}: {error}") from None
    return clip
