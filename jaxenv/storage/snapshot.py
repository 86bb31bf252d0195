"""A state in a file."""

import io
import json
import math
import os
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.files import PathLike, writable_folder, write_file
from jaxenv.core.env import Env, check_env, layers_of, task_name
from jaxenv.core.state import State
from jaxenv.physics.scene import MODEL_PARAMS
from jaxenv.storage import archive
from jaxenv.storage.definitions import earlier_options
from jaxenv.storage.facts import in_words, model_differences, model_facts
from jaxenv.storage.offload import Offloaded

FORMAT_VERSION = 2

_HEADER = ("task", "dt", "key_impl")


def save_state(
    file: PathLike | IO[bytes], env: Env, state: State, *, overwrite: bool = False
) -> None:
    """Writes one env's state, or a batch of any shape, as a NumPy archive.

    Args:
        file: a path, which is used as it is, or a file open for binary writing.
        env: the env that `state` belongs to.
        state: the state to save.
        overwrite: replace a file at that path. Otherwise one that exists is an error.
    """
    check_env(env)
    if not isinstance(state, State):
        hint = " Call onload first." if isinstance(state, Offloaded) else ""
        raise TypeError(f"save_state takes a State, not {type(state).__name__}.{hint}")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(state)):
        raise TypeError("save_state writes a file, so call it outside jit, scan and vmap.")
    header = task_name(env), env.dt, str(jax.random.key_impl(state.key))
    arrays = jax.device_get(archive.storable(state)) | dict(zip(_HEADER, header, strict=True))
    _state_from(arrays, env, "This state does not fit the env")  # or the file would never load
    content = io.BytesIO()
    facts = np.frombuffer(json.dumps(model_facts(env)).encode(), np.uint8)
    archive.write(content, FORMAT_VERSION, arrays | {"model": facts})
    if not isinstance(file, str | os.PathLike):
        _binary(file, "write").write(content.getvalue())
        return
    path = Path(file).expanduser()
    writable_folder(path.parent)
    if_exists: Any = "replace" if overwrite else "refuse"
    write_file(path, lambda scratch: scratch.write_bytes(content.getvalue()), if_exists)


def load_state(file: PathLike | IO[bytes], env: Env, *, other_model: bool = False) -> State:
    """Reads what `save_state` wrote. Loading runs no code.

    Args:
        file: a path, or a file open for binary reading.
        env: an env of the same task and transforms, on any engine.
        other_model: accept a model other than the one that it was saved with.
    """
    check_env(env)
    if isinstance(file, str | os.PathLike):
        label, content = f"The snapshot {os.fspath(file)!r}", Path(file).expanduser().read_bytes()
    else:
        label, content = "The snapshot", _binary(file, "read").read()
    arrays = archive.read(io.BytesIO(content), FORMAT_VERSION, label, "Use another copy.")
    for name in (*_HEADER, "reward"):
        if name not in arrays:
            raise ValueError(f"{label} is not from save_state: the field {name} is missing.")
    if str(arrays["task"]) != task_name(env):
        raise ValueError(
            f"{label} is of the task {str(arrays['task'])!r}, not {task_name(env)!r}. "
            "Load it with an env of its own task."
        )
    if not math.isclose(arrays["dt"], env.dt):
        raise ValueError(
            f"{label} has a control period of {arrays['dt']:g} s, not {env.dt:g}. "
            "Load it with the substeps and repeat_action that it was saved with."
        )
    if "model" in arrays and not other_model:  # which version 1 lacks
        _check_model(arrays["model"], env, label)
    if arrays["reward"].dtype == np.float64 and not jax.enable_x64.value:
        raise ValueError(f"{label} is in 64-bit, and would lose digits: turn on jax_enable_x64.")
    label = f"{label} does not fit this env"
    fields = vars(env.task)
    if earlier := {k: x for k, x in earlier_options(fields).items() if fields.get(k, x) != x}:
        label += f" (if an earlier jaxenv saved it, make the env with {earlier})"
    return _state_from(arrays, env, label)


def _check_model(stored: np.ndarray, env: Env, label: str) -> None:
    try:
        differences = list(model_differences(json.loads(stored.tobytes()), model_facts(env)))
    except (*archive.DAMAGE, AttributeError) as error:
        raise ValueError(f"{label} has a damaged field, model. Use another copy.") from error
    if differences:
        raise ValueError(
            f"{label} is of another model: {in_words(differences)}. Restore it, or pass "
            "other_model=True."
        )


def _state_from(arrays: archive.Named, env: Env, label: str) -> State:
    single = jax.eval_shape(env.reset, jax.random.key(0, impl=str(arrays["key_impl"])))
    # `set_state` may have added model values to those that the task draws.
    batch, scene = arrays["reward"].shape, layers_of(env).engine.scene
    shapes = {
        name: scene.param_shape(name, arrays[f"model_params/{name}"].shape[len(batch) :])
        for name in MODEL_PARAMS
        if f"model_params/{name}" in arrays
    }
    for name, drawn in single.model_params.items():
        shapes[name] = max(shapes.get(name, ()), drawn.shape)
    params = single.model_params.copy(
        {name: jax.ShapeDtypeStruct(shape, single.reward.dtype) for name, shape in shapes.items()}
    )
    single = single.replace(model_params=params, final=single.final.replace(model_params=params))
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(batch + x.shape, x.dtype), single)
    return archive.rebuild(like, archive.with_all_gains(arrays, like, scene.model), label)


def _binary(file: Any, method: str) -> Any:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"Expected a path or a file opened in binary mode, not {shown(file)}.")
    return file
