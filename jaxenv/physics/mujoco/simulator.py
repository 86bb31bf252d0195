"""C MuJoCo on NumPy arrays: many simulations at once, with no memory between calls.

Fields travel side by side in a few wide arrays, since each array costs time at every step.
"""

import dataclasses
import functools
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

# A Batch must not be shared between threads, and MuJoCo's log settings are process-wide.
# One lock for all costs nothing, since each call keeps every core busy.
_LOCK = threading.Lock()
_POSITION_AND_VELOCITY = mujoco.mjtStage.mjSTAGE_VEL.value
_FULL = [mujoco.mjtWarning.mjWARN_CONTACTFULL.value, mujoco.mjtWarning.mjWARN_CNSTRFULL.value]

Params = tuple[tuple[str, tuple[int, ...]], ...]


@dataclasses.dataclass(frozen=True)
class Simulation:
    """What to compute: `steps` physics steps, then the position and velocity stages.

    Attributes:
        model: the nominal model.
        steps: may be 0.
        params: the `MjModel` fields that differ between simulations, with the shape of the
            leading part of each that does.
        derived: the `MjData` fields to return beside the state.
        given: the `MjData` fields that are set beside the state and `ctrl`.
    """

    model: mujoco.MjModel
    steps: int
    params: Params = ()
    derived: tuple[str, ...] = ()
    given: tuple[str, ...] = ()

    def run(
        self, out: np.ndarray, inputs: np.ndarray, params: np.ndarray, where: np.ndarray
    ) -> None:
        """Fills `out`: with NaN where a simulation blew up, and with zero outside `where` (n,).

        A row of `inputs` holds qpos, qvel, act, qacc_warmstart, ctrl and the given fields. One of
        `out` holds the first four, then the derived fields.
        """
        with _LOCK:
            simulator = _simulator(self.model, len(where), self.params, self.derived, self.given)
            # A blow-up must reach neither the console nor MUJOCO_LOG.TXT.
            original, silent = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
            silent.logto_console = silent.logto_file = False
            silent.set()
            try:
                is_full = simulator.run(self.steps, out, inputs, params, where)
            finally:
                original.set()
        if is_full:
            size = self.model.narena
            warnings.warn(
                f"MuJoCo's {size:,} bytes for contacts and constraints ran out, so those episodes "
                f'end as diverged. Give the scene more, as in <size memory="{size // 256 + 1}K"/>.',
                RuntimeWarning,
                stacklevel=1,
            )


def settle(model: mujoco.MjModel, qpos: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The qpos (n, nq) and qvel (n, nv) reached from rest at `qpos` with zero control."""
    count, nq = qpos.shape
    out = np.empty((count, _integrated_size(model)))
    inputs = np.pad(qpos, ((0, 0), (0, out.shape[1] + model.nu - nq)))
    Simulation(model, steps).run(out, inputs, np.empty((count, 0)), np.ones(count, bool))
    return out[:, :nq], out[:, nq : nq + model.nv]


class _Simulator:
    def __init__(
        self,
        model: mujoco.MjModel,
        size: int,
        params: Params,
        derived: tuple[str, ...],
        given: tuple[str, ...],
    ) -> None:
        self._batch = batch = Batch(model, size, nthread=min(size, _usable_cores()))
        integrated = _integrated_size(model)
        # A state row begins with the time and the usual inputs.
        self._time, usual = batch.state[:, 0], batch.state[:, 1 : 1 + integrated + model.nu]
        self._inputs = _columns([usual, *map(batch.bind, given)])
        outputs = usual[:, :integrated], *map(batch.bind, derived)
        self._outputs = _columns([x.reshape(size, x[0].size) for x in outputs])
        self._params = _columns([batch.expand(x)[:, *map(slice, shape)] for x, shape in params])
        self._constants_from: np.ndarray | None = None  # the params that set_const last saw

    def run(
        self, steps: int, out: np.ndarray, inputs: np.ndarray, params: np.ndarray, where: np.ndarray
    ) -> bool:
        """Returns whether MuJoCo's memory ran out."""
        batch, ids = self._batch, None if where.all() else np.flatnonzero(where)
        chosen = slice(None) if ids is None else ids
        # A Batch remembers whatever is not overwritten, and a pure function must not.
        self._time[:], batch.warning[:] = 0, 0
        for columns, values in self._inputs:
            values[chosen] = inputs[chosen, columns].reshape(values[chosen].shape)
        failed = self._set_params(params, chosen) if self._params else []
        advance = functools.partial(batch.step, nstep=steps) if steps else batch.forward
        errors = _failures(advance, ids, stage=_POSITION_AND_VELOCITY)
        failed, is_full = failed + errors, any("memory" in batch.error(i) for i in errors)
        # MuJoCo resets a simulation that blows up: only its warning counts tell.
        if batch.warning.any():
            failed += np.flatnonzero(batch.warning.any(axis=(1, 2))).tolist()
            is_full |= batch.warning[:, _FULL].any()

        if ids is not None:
            out.fill(0)
        with np.errstate(over="ignore", invalid="ignore"):
            for columns, values in self._outputs:
                out[chosen, columns] = values[chosen]
        if failed:
            out[failed] = np.nan
        return is_full

    def _set_params(self, params: np.ndarray, chosen: slice | np.ndarray) -> list[int]:
        """Derives constants again in the rows that changed. Returns those in which that fails."""
        if self._constants_from is None:
            self._constants_from = np.full_like(params, np.nan)
        differs = (params[chosen] != self._constants_from[chosen]).any(axis=1)
        if not differs.any():
            return []
        stale = np.arange(len(params))[chosen][differs]
        is_finite = np.isfinite(params[stale]).all(axis=1)
        ids = stale[is_finite]
        for columns, values in self._params:
            values[ids] = params[ids, columns].reshape(len(ids), *values.shape[1:])
        failed = stale[~is_finite].tolist() + _failures(self._batch.set_const, ids)
        self._constants_from[ids] = params[ids]
        self._constants_from[failed] = np.nan
        return failed


def _failures(call: Callable[..., None], *arguments: Any, **options: Any) -> list[int]:
    """The simulations in which MuJoCo raises an error; the others run to their end."""
    try:
        call(*arguments, **options)
    except SimulationError as error:
        return error.ids.tolist()
    return []


_simulator = functools.lru_cache(maxsize=8)(_Simulator)


def _columns(fields: list[np.ndarray]) -> list[tuple[slice, np.ndarray]]:
    """Each field, after its place in a row in which the fields lie flat and side by side."""
    ends = np.cumsum([field[0].size for field in fields]).tolist()
    return [(slice(end - x[0].size, end), x) for end, x in zip(ends, fields, strict=True)]


def _integrated_size(model: mujoco.MjModel) -> int:
    return model.nq + model.nv + model.na + model.nv


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
