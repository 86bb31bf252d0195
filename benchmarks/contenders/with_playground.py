"""MuJoCo Playground as its trainers wrap it, with its default resets to a cached first state."""

from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import jax
from mujoco_playground import registry, wrapper
from mujoco_playground._src import mjx_env
from worker import Job, Ready, bytes_per_env, scanned, serve, warmed_up


def _without_meshes(update_assets: Callable[..., None]) -> Callable[..., None]:
    """The robots' meshes are only drawn, and would have to be downloaded."""

    def update(assets: dict[str, bytes], *arguments: Any, **options: Any) -> None:
        update_assets(assets, *arguments, **options)
        for name in (name for name in assets if name.endswith(".xml")):
            root = ElementTree.fromstring(assets[name])
            for parent in root.iter():
                parent[:] = [x for x in parent if x.tag != "mesh" and "mesh" not in x.attrib]
            assets[name] = ElementTree.tostring(root)

    return update


def prepare(job: Job) -> Ready:
    mjx_env.ensure_menagerie_exists = lambda: None
    mjx_env.update_assets = _without_meshes(mjx_env.update_assets)
    config = registry.get_default_config(job.task)
    config.impl = "jax" if job.engine == "mjx" else "warp"
    env = wrapper.wrap_for_brax_training(registry.load(job.task, config), config.episode_length)
    state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), job.envs))
    state = jax.tree.map(lambda x: x.astype(x.dtype), state)  # a scan returns no weak types

    def step(state: Any, action: jax.Array) -> tuple[Any, object]:
        state = env.step(state, action)
        return state, (state.obs, state.reward, state.done)

    run, seconds = scanned(step, state, job.actions(env.action_size))
    state = warmed_up(lambda state: run(state)[0], state, job.steps)
    facts = {"compile_seconds": seconds, "state_bytes": bytes_per_env(state, job.envs)}
    return Ready(lambda: run(state), facts | {"substeps": env.n_substeps})


if __name__ == "__main__":
    serve(prepare)
