"""What a run was trained on: `trained_on.json`, and a copy of its motion clip."""

import functools
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.files import replace_text, write_file
from jaxenv.core.assembly import declared_weights
from jaxenv.core.env import Env, layers_of
from jaxenv.core.task import Task
from jaxenv.storage.archive import check_version
from jaxenv.storage.facts import in_words, model_differences, model_facts
from jaxenv.storage.wiring import Wiring, wiring_differences, wiring_of
from jaxenv.tasks.locomotion.track import Track
from jaxenv.training.env_config import plain, plain_options

FORMAT_VERSION = 1
FILE_NAME = "trained_on.json"

Origin = dict[str, Any]


def describe(env: Env) -> Origin:
    return {
        "format_version": FORMAT_VERSION,
        "model": model_facts(env),
        "wiring": _wiring_if_any(env),
        "task_fields": _fields(layers_of(env).given or env.task),
        "motion": str(motion) if (motion := _motion(env)) else None,
    }


def check_motion_unchanged(env: Env) -> None:
    """The run gets a copy of the file, which must still be the clip that the env holds."""
    motion = _motion(env)
    if motion and not motion.is_file():
        raise FileNotFoundError(f"A run keeps a copy of its motion, but {motion} is gone.")
    if motion and not np.array_equal(_clip(env), _clip(env.replace(motion=motion))):
        raise ValueError(f"{motion} has changed since the env was made. Make the env again.")


def write(folder: Path, origin: Origin) -> None:
    if origin["motion"] and (motion := Path(origin["motion"])).parent != folder.absolute():
        write_file(_copy_of(motion, folder), lambda x: shutil.copyfile(motion, x), "replace")
    replace_text(folder / FILE_NAME, json.dumps(origin) + "\n")


def copy(source: Path, folder: Path) -> None:
    for name in (FILE_NAME, "motion.npz", "motion.csv"):
        if (path := source / name).is_file():
            write_file(folder / name, functools.partial(shutil.copyfile, path), "replace")


def read(folder: Path) -> Origin | None:
    """None for a run that stores none."""
    if not (path := folder / FILE_NAME).exists():
        return None
    try:
        origin = json.loads(path.read_bytes())
        version, *_ = (origin[x] for x in ("format_version", "model", "wiring", "task_fields"))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(folder) from error
    check_version(path, version, FORMAT_VERSION)
    return origin


def with_own_motion(
    config: Mapping[str, Any], folder: Path, origin: Origin | None
) -> Mapping[str, Any]:
    """The config, with the run's copy in place of a clip that may have moved or changed."""
    motion = config["options"].get("motion")
    if not isinstance(motion, str) or not (copy := _copy_of(Path(motion), folder)).is_file():
        return config
    if Path(motion).name != copy.name and motion != (origin or {}).get("motion", motion):
        return config  # which has been edited to name another
    return {**config, "options": config["options"] | {"motion": str(copy.absolute())}}


def check_model(folder: Path, origin: Origin | None, env: Env, remedy: str) -> None:
    try:
        differences = _differences(origin, env) if origin else []
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder) from error
    if differences:
        raise ValueError(
            f"The run was trained on another model: {in_words(differences)}. "
            f"Restore it, or {remedy}."
        )


def check_no_edit_is_lost(origin: Origin, config: Mapping[str, Any], task: Task) -> None:
    """The run's options go on top of the task, and would hide a value that was edited in it."""
    before, trained = origin["task_fields"], _flat(config["options"])
    unweighted = {name: 1.0 for name in before if name.startswith("weight of ")}
    for name, value in (unweighted | _fields(task)).items():
        is_edited = value not in (before.get(name), trained.get(name, value))
        if is_edited and name not in ("warp_contacts", "motion"):
            raise ValueError(
                f"The task's {name} is now {shown(value)}, but the run's is "
                f"{shown(trained[name])}. Undo the edit, or make it in the run's config.json too."
            )


def note_task(folder: Path, task: Task) -> None:
    """The task as it is now, from which the next edit is told."""
    if (origin := read(folder)) and origin["task_fields"] != (fields := _fields(task)):
        replace_text(folder / FILE_NAME, json.dumps(origin | {"task_fields": fields}) + "\n")


def trained_wiring(folder: Path, env: Env) -> Wiring:
    """The run's own, and the env's for what the task had not described by then."""
    origin = read(folder)
    found, stored = wiring_of(env), (origin or {}).get("wiring") or {}
    constants = found["constants"] | stored.get("constants", {})
    wiring = found | {k: x for k, x in stored.items() if x is not None} | {"constants": constants}
    if wiring != stored:
        check_model(folder, origin, env, "train again")
    return wiring


def _differences(origin: Origin, env: Env) -> list[str]:
    differences = list(model_differences(origin["model"], model_facts(env)))
    if origin["wiring"] and (wiring := _wiring_if_any(env)):
        differences += wiring_differences(origin["wiring"], wiring)
    return differences


def _wiring_if_any(env: Env) -> Wiring | None:
    try:
        return wiring_of(env)
    except Exception:  # only an export needs the task's `interface`, and that reports the error
        return None


def _motion(env: Env) -> Path | None:
    return Path(env.task.motion) if isinstance(env.task, Track) and env.task.motion else None


def _clip(env: Env) -> np.ndarray:
    return env.task.model.numeric("clip").data


def _copy_of(motion: Path, folder: Path) -> Path:
    return folder / ("motion.npz" if motion.suffix.lower() == ".npz" else "motion.csv")


def _fields(task: Task) -> dict[str, Any]:
    return _flat(plain_options(task) | {"weights": plain(declared_weights(task))})


def _flat(options: Mapping[str, Any]) -> dict[str, Any]:
    """With an entry for each weight, since those merge."""
    weights = {f"weight of {name!r}": x for name, x in options.get("weights", {}).items()}
    return {name: x for name, x in options.items() if name != "weights"} | weights


def _damaged(folder: Path) -> ValueError:
    return ValueError(f"{folder / FILE_NAME} is damaged. Delete it to go on without its checks.")
