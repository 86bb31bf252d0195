"""jaxenv with `autoreset`, returning observations, rewards and flags from one scan."""

import jax
import numpy as np
from worker import Job, Ready, bytes_per_env, scanned, serve, warmed_up

import jaxenv


def warm_start(
    job: Job, task: jaxenv.Task | None = None
) -> tuple[jaxenv.Env, jaxenv.State, np.ndarray]:
    """The env on `mujoco`, a state that is the same for every engine, and the actions."""
    env = jaxenv.autoreset(jaxenv.make(task or job.task, engine="mujoco"))
    state = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), job.envs))
    # Episodes of all ages, so that time-outs come at their long-run rate.
    ages = np.random.default_rng(0).integers(env.episode_length, size=job.envs, dtype=np.int32)
    state, actions = state.replace(episode_steps=ages), job.actions(env.action_size)
    run, _ = scanned(lambda *both: (jax.vmap(env.step)(*both), None), state, actions)
    return env, warmed_up(lambda state: run(state)[0], state, job.steps), actions


def prepare(job: Job, task: jaxenv.Task | None = None) -> Ready:
    """`task` stands in for the job's."""
    env, state, actions = warm_start(job, task)
    env = env.replace(engine=job.engine)
    jax.clear_caches()  # the warm-up's traces must not shorten the compile

    def step(state: jaxenv.State, action: jax.Array) -> tuple[jaxenv.State, object]:
        state = jax.vmap(env.step)(state, action)
        return state, (state.obs, state.reward, state.done)

    run, seconds = scanned(step, state, actions)
    facts = {"compile_seconds": seconds, "state_bytes": bytes_per_env(state, job.envs)}
    return Ready(lambda: run(state), facts | {"substeps": env.task.substeps})


if __name__ == "__main__":
    serve(prepare)
