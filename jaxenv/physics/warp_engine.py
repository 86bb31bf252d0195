"""The `warp` engine: MJX-Warp takes the steps, and MJX reads positions and velocities."""

import copy
import enum
import functools
import warnings
from importlib import util
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.batching import called_once
from jaxenv.physics.engine import Inputs, ModelParams, full_precision
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.reader import MjxReader, integrated, placed
from jaxenv.physics.mjx.support import against_readings
from jaxenv.physics.names import numeric
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics

_DEFAULT_CONTACTS = 64
_SENSORS = mujoco.mjtSensor
_ACCELERATIONS = (_SENSORS.mjSENS_FRAMELINACC, _SENSORS.mjSENS_FRAMEANGACC)


class _Overflow(enum.IntFlag):
    """The flags of MuJoCo Warp that say that contacts or constraints were dropped."""

    CONSTRAINTS = 0b11
    CONTACTS = 0b11100


class WarpEngine(MjxReader):
    name = "warp"

    def __init__(self, scene: Scene, substeps: int) -> None:
        model = scene.model
        if obstacles := self.obstacles(model):
            raise ValueError(" ".join(f"{cause}. {remedy}." for cause, remedy in obstacles))
        super().__init__(scene, substeps)
        self._contacts = numeric(model, "warp_contacts") or _DEFAULT_CONTACTS
        step = jax.custom_jvp(self._trace_step)
        step.defjvp(_refuse_gradient)
        self._step = jax.jit(step)

    @classmethod
    def obstacles(cls, model: mujoco.MjModel) -> list[tuple[str, str]]:
        """What keeps this engine from running `model`, and the remedy."""
        if util.find_spec("warp") is None:
            return [("The engine 'warp' needs Warp", "Run: pip install 'mujoco-mjx[warp]'")]
        loaders = {
            "Warp cannot run this scene": _warp_model,
            "MJX, which gives Warp's readings, cannot load this scene": cls._nominal_of,
        }
        for cause, load in loaders.items():
            try:
                load(model)
            except NotImplementedError as error:
                return [(f"{cause}: {str(error).rstrip('.')}", "Use engine='mujoco'")]
        return list(against_readings(model))

    def step(
        self, physics: Physics, inputs: Inputs, params: ModelParams, where: jax.Array
    ) -> Physics:
        if jax.enable_x64.value:
            raise ValueError("The engine 'warp' is 32-bit only. Turn x64 off, or use 'mjx'.")
        return self._step(physics, inputs._replace(time=None), params, where)

    @property
    def working_bytes(self) -> tuple[int, int]:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._blank(1))), 0

    def _trace_step(
        self, physics: Physics, inputs: Inputs, params: ModelParams, where: jax.Array
    ) -> Physics:
        with full_precision():
            fields = self._model_fields(params)
            physics = called_once(self._step_all)(physics, inputs, fields, where)
            return self._with_readings(physics, params)

    def _step_all(
        self, physics: Physics, inputs: Inputs, fields: ModelParams, where: jax.Array
    ) -> Physics:
        """A whole batch, since its envs share one buffer of contacts."""
        nominal, blank = _warp_model(self.scene.model), self._blank(len(where))

        def step_one(physics: Physics, inputs: Inputs, fields: ModelParams) -> Any:
            given = {name: x for name, x in inputs._asdict().items() if x is not None}
            model, start = (
                nominal.replace(**fields),
                placed(blank, physics.placement).replace(**given),
            )

            def substep(physics: Physics, _: None) -> tuple[Physics, jax.Array]:
                data = mjx.step(model, start.replace(**integrated(physics)))
                physics = physics.replace(sensordata=data.sensordata, **integrated(data))
                return physics, data._impl.overflow & (_Overflow.CONSTRAINTS | _Overflow.CONTACTS)

            physics, overflows = jax.lax.scan(substep, physics, length=self.substeps)
            return physics, overflows.any()

        physics, is_cut = jax.vmap(step_one)(physics, inputs, fields)
        warn = functools.partial(jax.debug.callback, functools.partial(_warn, self._contacts))
        jax.lax.cond((is_cut & where).any(), warn, lambda: None)
        return physics.replace(qpos=jnp.where(is_cut[:, None], jnp.nan, physics.qpos))

    def _blank(self, envs: int) -> mjx.Data:
        model = self.scene.model
        most_condim = max(1, *model.geom_condim, *model.pair_dim)
        limits = 2 * (model.nv + model.ntendon)  # and dry friction
        rows = self._contacts * max(1, 2 * (most_condim - 1)) + limits + 6 * model.neq
        with jax.ensure_compile_time_eval():
            return mjx.make_data(model, impl="warp", naconmax=envs * self._contacts, njmax=rows)


@functools.lru_cache(maxsize=16)
def _warp_model(model: mujoco.MjModel) -> mjx.Model:
    import warp

    warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
    bare = copy.copy(model)
    bare.opt.ccd_tolerance = max(model.opt.ccd_tolerance, 1e-6)  # what 32 bits can reach
    with jax.ensure_compile_time_eval():
        put = mjx.put_model(bare, impl="warp")
    changes = {"opt._impl.warn_overflow": 0}
    # mujoco-mjx 4.2.0 passes these sets of sensor types as int32, which the later types overflow.
    # They only say what to prepare for, and an accelerometer needs what those that matter do.
    for name in ("sensor_plain_types", "sensor_maybe_plain_types"):
        if types := getattr(put._impl, name, 0):
            if np.isin(model.sensor_type, _ACCELERATIONS).any():
                types |= 1 << _SENSORS.mjSENS_ACCELEROMETER.value
            changes[f"_impl.{name}"] = types % 2**31
    return jax.tree.map(np.asarray, put.tree_replace(changes))


def _warn(contacts: int) -> None:
    warnings.warn(
        f"Warp's buffers for {contacts} contacts per env overflowed, so those episodes end as "
        f"diverged. Raise the option warp_contacts, as in make(..., warp_contacts={2 * contacts}).",
        RuntimeWarning,
        stacklevel=1,
    )


def _refuse_gradient(*_: object) -> NoReturn:
    raise TypeError("The 'warp' engine has no gradients: make the env with engine='mjx'.")
