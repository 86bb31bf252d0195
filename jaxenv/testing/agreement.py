"""The check that two engines simulate the same, which names where they part."""

import copy
import operator
from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np

from jaxenv._util.checks import listed
from jaxenv.core.state import State
from jaxenv.physics.names import names_in_order, numeric
from jaxenv.testing.bench import Bench, distances, require

AGREEING_SHARE = 0.9
_FREE_STEPS = 5
_HARD_STEPS = (4, 16, 64)  # after which states are taken, with the actions held at their ends
_PICTURES = ("pixels", "depth", "segmentation")  # in which an edge may move by a pixel


def agrees_with(bench: Bench, other: Bench, tolerance: float) -> None:
    engine, model = other.env.engine, other.env.mj_model
    limit = f"from {engine}'s; the tolerance is {tolerance}"
    for state, action in _trials(other):
        is_live = ~np.asarray(state.is_over)
        ends = (jax.device_get(x.step(state, action)) for x in (bench, other))
        for (name, found), (_, expected) in zip(*(_values(model, x) for x in ends), strict=True):
            found, expected = (x.reshape(len(is_live), -1).astype(float) for x in (found, expected))
            scale = np.maximum(1, np.maximum(np.abs(expected), np.abs(expected).mean(axis=0)))
            errors = np.where(is_live, (np.abs(found - expected) / scale).max(axis=1, initial=0), 0)
            if (gap := np.quantile(errors, AGREEING_SHARE)) > tolerance:
                one = jax.tree.map(operator.itemgetter(errors.argmax()), state.physics)
                cause = _likely_cause(model, one, name)
                raise AssertionError(f"After one step {name} is {gap:.2g} {limit}{cause}")

    ends = (b.states[_FREE_STEPS] for b in (bench, other))
    gaps = distances(*({"qpos": s.physics.qpos, "return": s.episode_return} for s in ends))
    for name, error in gaps.items():
        gap = np.quantile(error, AGREEING_SHARE)
        require(gap <= tolerance, f"After {_FREE_STEPS} steps its {name} is {gap:.2g} {limit}")


def _trials(bench: Bench) -> Iterator[tuple[State, jax.Array]]:
    """The start, and states in which robots have fallen and press on their limits."""
    state, action = bench.states[0], jax.numpy.sign(bench.actions[0])
    yield state, bench.actions[0]
    for step in range(1, _HARD_STEPS[-1] + 1):
        state = bench.auto_step(state, action)
        if step in _HARD_STEPS:
            action = -action
            yield state, action


def _values(model: mujoco.MjModel, state: State) -> Iterator[tuple[str, Any]]:
    """Causes come before their effects."""
    physics, joints = state.physics, names_in_order(model, "joint")
    for what, array, starts in (
        ("velocity", physics.qvel, model.jnt_dofadr),
        ("position", physics.qpos, model.jnt_qposadr),
    ):
        for i, values in enumerate(np.split(array, starts, axis=1)[1:]):
            yield f"the {what} of the joint {joints[i] or i!r}", values
    yield "the activations", physics.act
    yield from ((f"the reading {name!r}", x) for name, x in physics.readings.items())
    yield from (
        (f"the observation {name!r}", x) for name, x in state.obs.items() if name not in _PICTURES
    )


def _likely_cause(model: mujoco.MjModel, physics: Any, name: str) -> str:
    """By what is at work in the state in which they differ most."""
    if name.startswith("the reading"):
        start = physics._layout[next(x for x in physics._layout if name.endswith(repr(x)))][0]
        kind = mujoco.mjtSensor(model.sensor_type[model.sensor_adr == start][0])
        return f". Look at its {kind.name.split('_')[1].lower()} sensor"
    if name.startswith("the observation"):
        return ". The physics agrees, so look for a step or a large gain in observe"
    data = mujoco.MjData(model := copy.copy(model))
    data.qpos, data.qvel, data.act = physics.qpos, physics.qvel, physics.act
    mujoco.mj_forward(model, data)
    geoms = [x or str(i) for i, x in enumerate(names_in_order(model, "geom"))]
    touching = dict.fromkeys(f"{geoms[i]} with {geoms[j]}" for i, j in data.contact.geom)
    custom = [x for x in ("mjx_iterations", "mjx_ls_iterations") if numeric(model, x) is not None]
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, "mjx_planes_only") >= 0:
        custom.append("mjx_planes_only")
    suspects = {
        f"the scene's {' and '.join(custom)}": custom,
        f"the solver's {model.opt.iterations} iterations": data.solver_niter.max()
        >= model.opt.iterations,
        f"the contacts of {listed(touching, 3)}": touching,
        "the equalities": data.ne,
        "the limits of joints or tendons": data.nl,
    }
    found = [words for words, applies in suspects.items() if applies]
    return f". Look at {', then '.join(found) or 'stiff springs or gains, which magnify rounding'}"
