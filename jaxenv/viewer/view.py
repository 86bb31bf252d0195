"""Serving the viewer until Ctrl-C."""

import contextlib
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxenv._util.config import check_count
from jaxenv._util.extras import needing
from jaxenv._util.files import PathLike
from jaxenv.core.env import Env, as_key, check_env
from jaxenv.rollouts.policy import Policy
from jaxenv.viewer.session import Held, Session

if TYPE_CHECKING:
    from jaxenv.viewer.checkpoints import Checkpoints

MOST_ENVS = 64


def view(
    env: Env,
    policy: Policy | None = None,
    key: jax.Array | None = None,
    *,
    num_envs: int = 1,
    host: str = "127.0.0.1",
    port: int = 8080,
    meshes: PathLike | None = None,
) -> None:
    """Runs envs in real time on a page for a browser, whose address it prints, until Ctrl-C.

    It needs the `viewer` extra.

    Args:
        env: the env to run.
        policy: as for `rollout`; one with a memory needs `initial_memory`. Without a policy, the
            page has a slider for each action.
        key: decides the episodes; by default that of seed 0.
        num_envs: how many envs run side by side; at most 64.
        host: the address to listen on. Whoever reaches it can steer the envs.
        port: the port, if it is free; else the system chooses one.
        meshes: another file of the same robot, whose looks are drawn.
    """
    check_env(env)
    check_serving(num_envs, host, port)
    serve(env, policy, jax.random.key(0) if key is None else key, num_envs, host, port, meshes)


def check_serving(num_envs: int, host: str, port: int) -> None:
    if check_count("num_envs", num_envs) > MOST_ENVS:
        raise ValueError(f"The viewer shows at most {MOST_ENVS} envs, not {num_envs}.")
    with needing("viewer", "The viewer"):
        from jaxenv.render.browser.server import check_address
    check_address(host, port)


def serve(
    env: Env,
    policy: Policy | None,
    key: jax.Array,
    num_envs: int,
    host: str,
    port: int,
    meshes: PathLike | None,
    checkpoints: "Checkpoints | None" = None,
) -> None:
    from jaxenv.render.browser.frames import drawn_model
    from jaxenv.render.browser.server import serving
    from jaxenv.viewer.page import Page

    model, idle = drawn_model(env.task, meshes), Held(np.zeros(env.action_size, np.float32))
    session = Session(env, idle if policy is None else policy, as_key(key), num_envs)
    with contextlib.suppress(KeyboardInterrupt), serving(host, port) as server:
        page = Page(server, session, model, policy is None, checkpoints)
        address = f"[{host}]" if ":" in host else host
        taken = f" (port {port} is not free)" if port not in (0, server.get_port()) else ""
        print(f"Open http://{address}:{server.get_port()}{taken}. Ctrl-C ends it.", flush=True)
        while True:
            page.tick()
