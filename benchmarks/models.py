"""Other projects' models on each engine, against plain `mj_step` in 64-bit.

python benchmarks/models.py [PATTERN] [--engine simd]

They are those that ship in mujoco-mjx's test data, dm_control's suite and Gymnasium's assets. It
exits with an error if an engine accepts one and simulates something else.
"""

import argparse
import collections
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import mujoco
import numpy as np

from jaxenv.physics import Scene, make_engine
from jaxenv.physics.diagnosis import diagnose
from jaxenv.physics.engine import ENGINES, Inputs
from jaxenv.physics.state import INTEGRATED

FOLDERS = {"mujoco": "mjx/test_data", "dm_control": "suite", "gymnasium": "envs/mujoco/assets"}
STATES, MOST_SECONDS, TOLERANCE, ROOM = 32, 1.5, 1e-6, 160


def files() -> Iterator[tuple[str, Path]]:
    for package, folder in FOLDERS.items():
        root = Path(importlib.util.find_spec(package).origin).parent / folder
        for file in sorted(root.rglob("*.xml")):
            yield f"{package}/{file.relative_to(root).with_suffix('').as_posix()}", file


def visits(model: mujoco.MjModel) -> Iterator[mujoco.MjData]:
    """States that a push and controls held at random values lead to, some beyond their range."""
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    for seconds in np.linspace(0, MOST_SECONDS, STATES):
        mujoco.mj_resetData(model, data)
        data.qvel = rng.normal(0, 0.5, model.nv)
        data.ctrl = low + (high - low) * rng.uniform(-0.1, 1.1, model.nu)
        mujoco.mj_step(model, data, 1 + int(seconds / model.opt.timestep))
        if not data.warning.number.any():
            yield data


def largest_error(spec: mujoco.MjSpec, engine: str) -> float:
    """Of the state and the sensors after one step, relative to values beyond 1."""
    option = spec.option  # every search runs to its end, so that the answer is the model's
    option.solver, option.iterations, option.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 100, 50
    option.tolerance, option.ccd_tolerance, option.ccd_iterations = 0, 1e-14, 500
    for geom in spec.geoms:  # else rounding decides whether what lies exactly on a floor touches
        geom.pos[2] -= 1e-5 * (geom.type == mujoco.mjtGeom.mjGEOM_PLANE)
    if room := spec.numeric("max_contact_points"):  # beyond which mjx ends the episode
        room.data = [ROOM]
    scene, starts, ends = Scene(spec, {}), [], []
    for data in visits(model := scene.model):
        state = {name: getattr(data, name).copy() for name in INTEGRATED}
        starts.append((scene.at_rest().replace(**state), Inputs(data.ctrl.copy())))
        mujoco.mj_step(model, data)
        forces = data.sensordata.copy()
        mujoco.mj_forward(model, data)
        readings = np.where(scene.is_force, forces, data.sensordata)
        ends.append(np.hstack([data.qpos, data.qvel, data.act, readings]))
    step = jax.jit(jax.vmap(make_engine(engine, scene, 1).step, (0, 0, None, None)))
    end = step(*jax.tree.map(lambda *x: np.stack(x), *starts), {}, np.True_)
    found = np.hstack([end.qpos, end.qvel, end.act, end.sensordata])
    return (np.abs(found - ends) / np.maximum(1, np.abs(ends))).max(initial=0)


def verdict(file: Path, engine: str) -> tuple[str, str]:
    spec = mujoco.MjSpec.from_file(str(file))
    try:
        findings = diagnose(spec, [engine])
    except ValueError as error:
        return "is no model", str(error).splitlines()[0]
    if causes := [finding.cause for finding in findings if finding.is_fatal]:
        return "is refused", "; ".join(causes)
    if next(visits(spec.compile()), None) is None:
        return "is no model", "MuJoCo warns at every step"
    error = largest_error(spec, engine)
    return "agrees" if error <= TOLERANCE else "differs", f"{error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--engine", choices=ENGINES)
    options, counts = parser.parse_args(), collections.Counter()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    mujoco.set_mju_user_warning(lambda _: None)  # it would write a log file
    for engine in [options.engine] if options.engine else ENGINES:
        for name, file in files():
            if options.pattern in name:
                outcome, detail = verdict(file, engine)
                counts[engine, outcome] += 1
                print(f"{engine:<7}{name} {outcome}: {detail}", flush=True)
                jax.clear_caches()
    print(*(f"{engine:<7}{outcome}: {n}" for (engine, outcome), n in counts.items()), sep="\n")
    sys.exit(any(outcome == "differs" for _, outcome in counts))


if __name__ == "__main__":
    main()
