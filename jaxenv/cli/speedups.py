"""What simplifying a robot from a file would gain, as measured on this machine."""

import time
from collections.abc import Iterator
from typing import Any

import jax

from jaxenv._util.config import Config
from jaxenv.core.env import Env
from jaxenv.core.registry import make
from jaxenv.robots.description import Robot
from jaxenv.transforms.autoreset import autoreset

_ENVS, _STEPS = 128, 8
_WORTHWHILE = 1.3
_LEAST_ITERATIONS = 10


def simplifications(env: Env) -> Iterator[tuple[str, str]]:
    """A verdict and a sentence for each set that is faster than the ones before it."""
    robot: Any = getattr(env.task, "robot", None)
    if not (source := getattr(robot, "source", None)):
        return
    names = {*source.simplify, "primitives", "no_self_collisions"}
    if source.spec.option.iterations < _LEAST_ITERATIONS:
        names.add("converged_solver")
    fewest = "feet_only" if isinstance(robot, Robot) else "fingertips_only"
    best = first = None
    for more in (names, names - {"no_self_collisions"} | {fewest}):
        if more <= set(source.simplify) or (fewest in source.simplify and more is names):
            continue
        first = first or _speed(env.replace(engine="auto"))
        best = best or first
        # Past the task's own `replace`, which would fit its options to the robot anew.
        simpler = make(Config.replace(env.task, robot=source.remake(simplify=sorted(more))))
        if (speed := _speed(simpler)) > _WORTHWHILE * best:
            best = speed
            yield (
                "slow",
                f"With simplify={sorted(more)} it is {speed / first:.1f} times as fast: "
                f"{speed:,.0f} steps a second on {simpler.engine}.",
            )


def _speed(env: Env) -> float:
    """Control steps a second, under small random actions."""
    env, key = autoreset(env), jax.random.key(0)
    actions = 0.3 * jax.random.normal(key, (_STEPS, _ENVS, env.action_size))

    @jax.jit
    def run(state: Any) -> Any:
        return jax.lax.scan(lambda *x: (jax.vmap(env.step)(*x), None), state, actions)[0]

    state = jax.block_until_ready(run(jax.vmap(env.reset)(jax.random.split(key, _ENVS))))
    start = time.perf_counter()
    jax.block_until_ready(run(state))
    return _ENVS * _STEPS / (time.perf_counter() - start)
