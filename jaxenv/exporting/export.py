"""A policy as ONNX, with a manifest."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxenv._util.checks import shown
from jaxenv._util.files import PathLike, writable_folder, write_file
from jaxenv._util.tree import strongly_typed
from jaxenv.core.env import Env
from jaxenv.exporting import manifest
from jaxenv.physics.engine import on_host
from jaxenv.rollouts.policy import Policy, initial_memory, sees_state, with_noise_on
from jaxenv.rollouts.rollout import rollout
from jaxenv.training.run import Run
from jaxenv.transforms.autoreset import autoreset

TOLERANCE = 1e-5
POLICY_FILE, MANIFEST_FILE = "policy.onnx", "manifest.json"

_ENVS, _STEPS = 8, 64


def export(run: Run | Policy, out: PathLike, *, env: Env | None = None, memory: Any = None) -> Path:
    """Writes a policy as `policy.onnx` and `manifest.json`, and returns their folder.

    The model takes raw observations, and gives the policy's mean action, clipped to [-1, 1]. Any
    memory is among its inputs and outputs. Nothing is written unless onnxruntime matches JAX to
    1e-5 on 512 of the policy's own steps. A run's manifest tells of the model that it was trained
    on, whatever its env now has.

    Args:
        run: a `Run`, or any policy that draws no random numbers.
        out: a folder that holds no export, or half of this very one.
        env: for a policy, the env that it acts in.
        memory: for a policy, as for `rollout`.
    """
    stored = run if isinstance(run, Run) else None
    if stored and (env is not None or memory is not None):
        raise ValueError("A Run has its own env and memory. To choose them, export run.policy.")
    policy: Any = stored.policy if stored else run
    env = stored.env if stored else env
    if not (stored or callable(run)) or env is None:
        raise TypeError(f"export takes a Run, or a policy and its env=, not {shown(run)} alone.")
    if sees_state(policy):
        raise ValueError("A robot has no State to give a policy: export one that reads obs.")
    try:
        import onnxruntime

        from jaxenv.exporting import policy_model
    except ImportError as missing:
        raise RuntimeError(
            "Exporting needs two packages: pip install onnx onnxruntime"
        ) from missing
    folder = Path(out).expanduser()
    if all((folder / name).exists() for name in (POLICY_FILE, MANIFEST_FILE)):
        raise _taken(folder / POLICY_FILE)
    if folder.exists():  # before the slow part; a new folder is made only for a good export
        writable_folder(folder)

    policy = with_noise_on(policy, False)
    key, memory = jax.random.key(0), strongly_typed(initial_memory(policy, memory))
    _, steps = rollout(autoreset(env), policy, key, num_envs=_ENVS, num_steps=_STEPS, memory=memory)
    # Each observation meets the memory of the step before it, or of the last step.
    memories = jax.tree.map(lambda x: np.roll(x, 1, axis=0), jax.device_get(steps.memory))
    obs, memories = jax.tree.map(np.concatenate, (jax.device_get(steps.obs), memories))
    with on_host():  # a TPU's functions are too rough to judge by
        policy = jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, policy)
        converted = policy_model.policy_model(policy, env, memory)
        act = functools.partial(policy_model.act, policy)
        expected = jax.jit(jax.vmap(act, (0, None, 0)))(obs, jax.random.key(0), memories)

    model = converted.proto.SerializeToString()
    inputs = {tensor: obs[name] for name, tensor in converted.entries.items()}
    inputs |= policy_model.memory_inputs(memories)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    found = session.run(list(expected), jax.tree.map(np.float32, inputs))
    error = float(np.max([_error(*pair) for pair in zip(found, expected.values(), strict=True)]))
    if not error <= TOLERANCE:
        remedy = ", or try the run's other checkpoint" if stored else ""
        raise ArithmeticError(
            f"onnxruntime's results differ from JAX's by {error:.2g}, over {TOLERANCE:g}, so "
            f"nothing was written. Compute in float32 throughout{remedy}."
        )

    table = manifest.describe(env, stored, converted.entries, policy_model.memory_inputs(memory))
    table["policy"] = {"sha256": hashlib.sha256(model).hexdigest(), "largest_error": error}
    _write(folder, model, table)
    return folder


def _error(found: np.ndarray, expected: Any) -> float:
    """Relative to values beyond 1, which only a memory has."""
    expected = np.asarray(expected, float)
    return np.max(np.abs(found - expected) / np.maximum(1, np.abs(expected)), initial=0)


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
