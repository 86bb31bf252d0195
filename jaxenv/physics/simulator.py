"""C MuJoCo on NumPy arrays: many simulations at once, with no memory between calls."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Mapping

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from jaxenv.physics.state import INTEGRATED

# A Batch must not be shared between threads, and MuJoCo's log settings are process-wide.
# One lock for all costs nothing, since each call keeps every core busy.
_LOCK = threading.Lock()
_CHANGING = (*INTEGRATED, "ctrl", "time")  # all of a row that MuJoCo or a call ever writes
_POSITION_AND_VELOCITY = mujoco.mjtStage.mjSTAGE_VEL.value

Rows = Mapping[str, np.ndarray]


def simulate(
    model: mujoco.MjModel, steps: int, inputs: Rows, params: Rows, where: np.ndarray, outputs: Rows
) -> None:
    """Steps the chosen simulations, then computes their position and velocity sensors.

    Args:
        model: the nominal model.
        steps: how many physics steps to take; may be 0.
        inputs: (n, ...) state and control fields of `MjData`; the others take their defaults.
        params: (n, ...) fields that replace the model's.
        where: (n,) which simulations to run.
        outputs: (n, ...) arrays to fill, by `MjData` field: NaN where a simulation blew up, and
            zero where it was not run.
    """
    with _LOCK, _silent_log():
        # A Batch copies out every bound field at every call, so each set gets its own.
        derived = tuple(name for name in outputs if name not in INTEGRATED)
        simulator = _simulator(model, len(where), tuple(params), derived)
        simulator.run(steps, inputs, params, where, outputs)


def settle(model: mujoco.MjModel, qpos: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The qpos (n, nq) and qvel (n, nv) reached from rest at `qpos` with zero control."""
    count = len(qpos)
    settled = {"qpos": np.empty((count, model.nq)), "qvel": np.empty((count, model.nv))}
    simulate(model, steps, {"qpos": qpos}, {}, np.ones(count, bool), settled)
    return settled["qpos"], settled["qvel"]


class _Simulator:
    def __init__(
        self,
        model: mujoco.MjModel,
        size: int,
        param_fields: tuple[str, ...],
        derived: tuple[str, ...],
    ) -> None:
        self._batch = batch = Batch(model, size, nthread=min(size, _usable_cores()))
        self._defaults = {name: batch.bind(name)[0].copy() for name in _CHANGING}
        self._fields = {name: batch.bind(name) for name in (*_CHANGING, *derived)}
        self._params = {name: batch.expand(name) for name in param_fields}
        # The values that each row's constants were derived from, at the caller's precision.
        self._derived_from: dict[str, np.ndarray] = {}

    def run(self, steps: int, inputs: Rows, params: Rows, where: np.ndarray, outputs: Rows) -> None:
        batch, ids = self._batch, None if where.all() else np.flatnonzero(where)
        chosen = slice(None) if ids is None else ids
        # A Batch remembers whatever is not overwritten, and a pure function must not.
        for name, default in self._defaults.items():
            self._fields[name][chosen] = inputs[name][chosen] if name in inputs else default
        batch.warning[:] = 0
        if params:
            self._set_params(params, where)

        failed = []
        try:
            if steps:
                batch.step(ids, steps, stage=_POSITION_AND_VELOCITY)
            else:
                batch.forward(ids, stage=_POSITION_AND_VELOCITY)
        except SimulationError as error:
            failed += error.ids.tolist()
        # MuJoCo resets a simulation that blows up: only its warning counts tell.
        if batch.warning.any():
            failed += np.flatnonzero(batch.warning.any(axis=(1, 2))).tolist()

        with np.errstate(over="ignore", invalid="ignore"):
            for name, rows in outputs.items():
                if ids is not None:
                    rows.fill(0)
                rows[chosen] = self._fields[name][chosen]
                if failed:
                    rows[failed] = np.nan

    def _set_params(self, params: Rows, where: np.ndarray) -> None:
        """Recomputes the constants that derive from `params`, in the rows that changed."""
        is_stale = np.zeros_like(where)
        for name, rows in params.items():
            if name not in self._derived_from:
                self._derived_from[name] = np.full_like(rows, np.nan)
            differs = rows != self._derived_from[name]
            if differs.any():
                is_stale |= differs.reshape(len(where), -1).any(axis=1)
        if (stale := np.flatnonzero(is_stale & where)).size:
            for name, rows in params.items():
                self._params[name][stale] = rows[stale]
                self._derived_from[name][stale] = np.nan  # until set_const has succeeded
            self._batch.set_const(stale)
            for name, rows in params.items():
                self._derived_from[name][stale] = rows[stale]


_simulator = functools.lru_cache(maxsize=8)(_Simulator)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def _silent_log() -> Iterator[None]:
    """Keeps a blow-up off the console and out of MUJOCO_LOG.TXT."""
    original, silent = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    silent.logto_console = silent.logto_file = False
    silent.set()
    try:
        yield
    finally:
        original.set()
