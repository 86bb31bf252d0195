"""A run's policy as ONNX, with a manifest."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.files import PathLike, writable_folder, write_file
from jaxenv.exporting import manifest
from jaxenv.physics.engine import on_host
from jaxenv.rollouts.rollout import rollout
from jaxenv.training.run import Run
from jaxenv.transforms.autoreset import autoreset

TOLERANCE = 1e-5
POLICY_FILE, MANIFEST_FILE = "policy.onnx", "manifest.json"

_ENVS, _STEPS = 8, 64


def export(run: Run, out: PathLike) -> Path:
    """Writes `policy.onnx` and `manifest.json`, and returns their folder.

    The model takes raw observations, and gives the policy's mean action, clipped to [-1, 1].
    Nothing is written unless onnxruntime matches JAX to 1e-5 on 512 of the policy's own steps.
    The manifest tells of the model that the run was trained on, whatever its env now has.

    Args:
        run: from `train`, `load_run` or `load_pretrained`.
        out: a folder that holds no export, or half of this very one.
    """
    if not isinstance(run, Run):
        raise TypeError(f"export takes a Run, such as jaxenv.load_run gives, not {shown(run)}.")
    try:
        import onnxruntime

        from jaxenv.exporting.onnx_graph import head_of, onnx_model
    except ImportError as missing:
        raise RuntimeError(
            "Exporting needs two packages: pip install onnx onnxruntime"
        ) from missing
    folder = Path(out).expanduser()
    if all((folder / name).exists() for name in (POLICY_FILE, MANIFEST_FILE)):
        raise _taken(folder / POLICY_FILE)

    policy = run.policy.replace(deterministic=True)
    obs_key = head_of(policy).obs_key
    model = onnx_model(policy, run.env.action_size).SerializeToString()
    key, env = jax.random.key(0), autoreset(run.env)
    _, steps = rollout(env, policy, key, num_envs=_ENVS, num_steps=_STEPS)
    obs = np.concatenate(steps.obs[obs_key]).astype(np.float32)
    with on_host():  # a TPU's functions are too rough to judge by
        expected = np.clip(jax.jit(jax.device_get(policy).__call__)({obs_key: obs}), -1, 1)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    error = float(np.abs(session.run(None, {"obs": obs})[0] - expected).max())
    if not error <= TOLERANCE:
        raise ArithmeticError(
            f"onnxruntime's actions differ from JAX's by {error:.2g}, over {TOLERANCE:g}, so "
            "nothing was written. Try the run's other checkpoint."
        )

    table = manifest.describe(run, obs_key)
    table["policy"] = {"sha256": hashlib.sha256(model).hexdigest(), "largest_error": error}
    _write(folder, model, table)
    return folder


def _taken(path: Path) -> FileExistsError:
    return FileExistsError(f"{str(path)!r} exists. Choose another folder.")


def _write(folder: Path, model: bytes, table: dict[str, Any]) -> None:
    """The manifest comes last, so a folder that has one is whole."""
    text = json.dumps(table, indent=2) + "\n"
    contents = {folder / POLICY_FILE: model, folder / MANIFEST_FILE: text.encode()}
    writable_folder(folder)
    for path in filter(Path.exists, list(contents)):
        if path.read_bytes() != contents.pop(path):
            raise _taken(path)
    for path, content in contents.items():
        write_file(path, functools.partial(Path.write_bytes, data=content), "refuse")
