"""The engine alone, on jaxenv's model and controls: no observations, rewards or resets."""

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch
from with_jaxenv import warm_start
from worker import Job, Ready, scanned, serve

import jaxenv
from jaxenv.core import lifecycle
from jaxenv.core.env import layers_of
from jaxenv.physics import Physics
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.model import solver_model
from jaxenv.physics.state import INTEGRATED


def prepare(job: Job) -> Ready:
    env, state, actions = warm_start(job)

    def step(state: jaxenv.State, action: jax.Array) -> tuple[jaxenv.State, object]:
        control = env.task.control(lifecycle.view(layers_of(env).engine, state), action)
        return env.step(state, action), (state.physics, control)

    visited, controls = jax.device_get(jax.lax.scan(jax.vmap(step), state, actions)[1])
    return (_batch_loop if job.engine == "mujoco" else _mjx_loop)(env, visited, controls)


def _batch_loop(env: jaxenv.Env, visited: Physics, controls: np.ndarray) -> Ready:
    """Each step starts where jaxenv's did. Without resets, fallen robots would slow the loop."""
    batch = Batch(env.mj_model, controls.shape[1])
    batch.bind("sensordata")
    rows = np.concatenate([*(getattr(visited, x) for x in INTEGRATED), controls], -1, dtype=float)
    inputs, substeps = batch.state[:, 1 : 1 + rows.shape[-1]], env.task.substeps

    def loop() -> None:
        for row in rows:
            inputs[:] = row
            batch.step(nstep=substeps, stage=mujoco.mjtStage.mjSTAGE_VEL)

    return Ready(loop, {})


def _mjx_loop(env: jaxenv.Env, visited: Physics, controls: np.ndarray) -> Ready:
    model = solver_model(env.mj_model)
    blank, model = mjx.make_data(model, impl="jax"), mjx.put_model(model, impl="jax")
    start = {name: getattr(visited, name)[0] for name in INTEGRATED}
    data = jax.vmap(lambda fields: blank.replace(**fields))(start)

    def step(data: mjx.Data, control: jax.Array) -> tuple[mjx.Data, None]:
        data = data.replace(ctrl=control)
        return jax.lax.fori_loop(0, env.task.substeps, lambda _, d: mjx.step(model, d), data), None

    with jax.default_matmul_precision("highest"):
        run, seconds = scanned(jax.vmap(step), data, controls)
    return Ready(lambda: run(data), {"compile_seconds": seconds})


if __name__ == "__main__":
    serve(prepare)
