"""The checks behind `check_task`. Each raises an AssertionError that says what is wrong."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxenv._util.checks import check_names
from jaxenv._util.tree import is_key, structure
from jaxenv.core import hooks, lifecycle
from jaxenv.core.env import Env, with_layers
from jaxenv.core.marker import Marker
from jaxenv.core.registry import make
from jaxenv.core.state import State
from jaxenv.core.task import Task
from jaxenv.physics.choice import usual_engines
from jaxenv.physics.engine import ALL_ENGINES, ENGINES
from jaxenv.testing.agreement import agrees_with
from jaxenv.testing.bench import (
    NUM_ENVS,
    Bench,
    arrays,
    distances,
    require,
    require_identical,
    rows,
)

_ROUNDING = 1e-3
_TOLERANCE = 1e-2
_SOME = np.arange(NUM_ENVS) % 3 == 0


def check_task(
    task: str | Task | Env,
    *,
    engines: Sequence[str] | None = None,
    tolerance: float = _TOLERANCE,
    seed: int = 0,
) -> None:
    """Asserts that a task keeps the contract of reset and step, in a batch of 64 envs.

    Args:
        task: a registered name, a `Task`, or an env.
        engines: the engines to check; by default "mujoco", "mjx", and on a CPU "simd" if it can run
            the model. "mjx" adds a minute or so of compiling.
        tolerance: how far the engines may differ, relative to values beyond 1: in positions,
            velocities, readings and observations after one step from the same states, and in
            positions and return after 5. Nine envs in ten must keep it, since a contact that one
            engine just makes and the other just misses parts them.
        seed: decides the starts and the actions.
    """
    if engines is None:
        task = task if isinstance(task, Env) else make(task, engine="mujoco")
        engines = usual_engines(task._layers.engine.scene)
    if isinstance(engines, str) or not engines:
        raise ValueError(f"engines must be a sequence of names such as {ENGINES}.")
    check_names("engine", engines, ALL_ENGINES)
    env = task if isinstance(task, Env) else make(task, engine=engines[0])
    for engine, _, fault in outcomes(env, engines, tolerance, seed):
        if fault is not None:
            raise AssertionError(f"{env.replace(engine=engine)!r} breaks the contract. {fault}.")


def outcomes(
    env: Env, engines: Sequence[str], tolerance: float = _TOLERANCE, seed: int = 0
) -> Iterator[tuple[str, str, str | None]]:
    """For each check in turn: its engine, what it claims, and the fault that it found, if any."""
    benches = [Bench(env.replace(engine=engine), seed) for engine in engines]
    for bench in benches:
        checks = dict(_CHECKS)
        if bench.env.engine == "mjx":
            checks["The step lowers for GPUs and TPUs"] = _lowers_for_accelerators
        if bench is not benches[0]:
            agrees = functools.partial(agrees_with, other=benches[0], tolerance=tolerance)
            checks[f"It agrees with {engines[0]}"] = agrees
        for claim, check in checks.items():
            try:
                check(bench)
            except AssertionError as error:
                yield bench.env.engine, claim, str(error)
                if check is _random_actions_are_safe:  # the others would only echo this
                    return
            else:
                yield bench.env.engine, claim, None


def _types_are_stable(bench: Bench) -> None:
    start, *_, last = bench.states
    for state in (last, bench.auto_step(start, bench.actions[0]), bench.restart(last, _SOME)):
        require(structure(state) == structure(start), "The state's structure changes")
        for (path, first), later in zip(
            jax.tree.leaves_with_path(start), jax.tree.leaves(state), strict=True
        ):
            kinds = jax.typeof(first), jax.typeof(later)  # shape, dtype and weak type
            label = f"state{jax.tree_util.keystr(path)}"
            require(kinds[0] == kinds[1], f"{label} is {kinds[0]} after reset, later {kinds[1]}")
    require(bench.traces == 1, f"step was traced {bench.traces} times, not once")


def _random_actions_are_safe(bench: Bench) -> None:
    for step, state in enumerate(bench.states):
        broken = [path for path, x in arrays(state).items() if not np.isfinite(x).all()]
        require(not broken, f"After {step} steps these are not finite: {', '.join(broken)}")
        if state.diverged.any():
            faults = jax.jit(jax.vmap(functools.partial(bench.env._layers.faults, bench.env.task)))
            flags = faults(bench.states[step - 1], bench.actions[step - 1])
            names = [name for name, flag in flags.items() if flag.any()]
            raise AssertionError(f"Step {step} diverged: look at {', '.join(names)}")


def _step_is_pure(bench: Bench) -> None:
    state, action = bench.states[1], bench.actions[1]
    saved = arrays(state)
    bench.step(bench.reset(bench.keys[::-1]), -action)
    require_identical(
        bench.step(state, action), bench.states[2], "Stepping one state twice gave different"
    )
    require_identical(state, saved, "step changed its input's")
    # Python-side state is read while tracing, so a second trace is what reveals it.
    inputs = jax.tree.map(lambda x: x[0], (state, action))
    first, second = (_traced_afresh(bench.env, *inputs) for _ in range(2))
    require(
        first == second,
        "The hooks compute something else when traced again: they use state outside the State",
    )


def _traced_afresh(env: Env, state: State, action: jax.Array) -> tuple[str, list[bytes]]:
    def run_hooks(state: State, action: jax.Array) -> Any:
        task, now = env.task, lifecycle.view(env._layers.engine, state)
        scene = env._layers.engine.scene
        start = hooks.begin(task, scene, state.key, state.key, state.persistent)
        stepping = hooks.inputs(task, scene, now, action), hooks.advance(task, now, now, state.key)
        scoring = hooks.terminated(task, now), hooks.raw_terms(task, now, now)
        pushed = hooks.disturbed(task, scene, now, action)
        return start, stepping, pushed, scoring, hooks.observe(task, now, state.key)

    program = jax.make_jaxpr(run_hooks)(state, action)
    return str(program), [
        x.tobytes() for x in arrays([jnp.asarray(c) for c in program.consts]).values()
    ]


def _batched_equals_single(bench: Bench) -> None:
    env, last = bench.env, NUM_ENVS - 1
    start = jax.tree.map(lambda x: x[last], bench.states[0])
    singles = env.reset(bench.keys[last]), env.step(start, bench.actions[0, last])
    for single, batch in zip(singles, bench.states, strict=False):
        errors = distances(rows(single, None), rows(batch, slice(last, None)))
        # The solver's guess is an acceleration, in which rounding is magnified by 1/dt twice.
        differing = [p for p, e in errors.items() if e > _ROUNDING and "warmstart" not in p]
        require(
            not differing, f"One env alone differs from itself in a batch: {', '.join(differing)}"
        )


def _terms_make_the_reward(bench: Bench) -> None:
    for state in bench.states[1:]:
        terms = np.array(list(state.reward_terms.values())).reshape(-1, NUM_ENVS)
        error = np.abs(terms.sum(axis=0) - state.reward)
        require(
            error <= 1e-5 * (1 + np.abs(terms).sum(axis=0)), "The terms do not sum to the reward"
        )
    state = bench.states[0]
    stale = state.replace(
        **_garbage(
            {"reward": state.reward, "reward_terms": state.reward_terms, "metrics": state.metrics}
        )
    )
    require_identical(
        bench.step(stale, bench.actions[0]), bench.states[1], "A step kept the last step's"
    )


def _episodes_start_afresh(bench: Bench) -> None:
    everywhere = np.ones(NUM_ENVS, bool)
    first = bench.states[0]
    second = bench.restart(first, everywhere)
    third = bench.restart(second, everywhere)
    starts = [
        (s.physics.qpos, s.physics.qvel, s.buffers, s.model_params) for s in (first, second, third)
    ]
    for earlier, later in itertools.pairwise(starts):
        is_new = np.any([error > 0 for error in distances(earlier, later).values()], axis=0)
        # Not all: a start that is drawn from a pool repeats now and then.
        require(is_new.mean() >= 0.9, "Episodes repeat their start: draw it from begin's key")


def _resets_leave_nothing_behind(bench: Bench) -> None:
    state = bench.states[-1]
    fields = (
        "buffers",
        "physics",
        "model_params",
        "obs",
        "action",
        "episode_return",
        "episode_terms",
    )
    soiled = state.replace(**_garbage({name: getattr(state, name) for name in fields}))
    restarted, clean = bench.restart(soiled, _SOME), bench.restart(state, _SOME)
    require_identical(
        rows(restarted, _SOME), rows(clean, _SOME), "The last episode leaks into the new one's"
    )
    require_identical(
        rows(restarted, ~_SOME), rows(soiled, ~_SOME), "Restarting some envs changed the others'"
    )
    require_identical(restarted.persistent, state.persistent, "restart changed the persistent")

    fresh = bench.reset(state.key)
    restarted = bench.restart(soiled.replace(persistent=fresh.persistent), _SOME)
    errors = distances(rows(restarted, _SOME), rows(fresh, _SOME))
    differing = [path for path, error in errors.items() if error.max() > _ROUNDING]
    require(not differing, f"A restart differs from a reset in {', '.join(differing)}")


def _autoreset_keeps_the_boundary(bench: Bench) -> None:
    state, action = bench.states[0], bench.actions[0]
    last_step = jnp.where(_SOME, bench.env.episode_length - 1, state.episode_steps)
    ending = state.replace(episode_steps=last_step.astype(state.episode_steps.dtype))
    calm, ended = bench.auto_step(state, action), bench.auto_step(ending, action)
    require(ended.truncated[_SOME], "The time limit did not truncate")
    require(ended.episode_steps[_SOME] == 0, "An ended episode was not reset")
    require_identical(
        rows(ended, ~_SOME), rows(calm, ~_SOME), "Ending some envs changed the others'"
    )

    over = bench.states[1].replace(terminated=jnp.ones(NUM_ENVS, bool))
    results = (
        bench.auto_step(s, action) for s in (over.replace(buffers=_garbage(over.buffers)), over)
    )
    soiled, clean = (state.replace(final=None) for state in results)
    require_identical(soiled, clean, "With autoreset the last episode leaks into the new one's")


def _finished_envs_stay_so(bench: Bench) -> None:
    state = bench.states[1]
    finished = state.replace(truncated=jnp.ones_like(state.truncated))
    unpaid = jax.tree.map(
        jnp.zeros_like, {"reward": state.reward, "reward_terms": state.reward_terms}
    )
    require_identical(
        bench.step(finished, bench.actions[1]),
        finished.replace(**unpaid),
        "A step changed a finished env's",
    )


def _divergence_is_contained(bench: Bench) -> None:
    (state, healthy, *_), action = bench.states, bench.actions[0]
    victim = np.arange(NUM_ENVS) == 5

    def spoil(array: jax.Array, value: float) -> jax.Array:
        return jnp.where(victim[:, None], value, array)

    def with_physics(field: str, value: float) -> State:
        spoiled = spoil(getattr(state.physics, field), value)
        return state.replace(physics=state.physics.replace(**{field: spoiled}))

    cases = {
        "A NaN action": (state, spoil(action, np.nan)),
        "An infinite action": (state, spoil(action, np.inf)),
        "A NaN position": (with_physics("qpos", np.nan), action),
        "An infinite velocity": (with_physics("qvel", np.inf), action),
        "A velocity of 1e11": (with_physics("qvel", 1e11), action),
    }
    if not action.size:
        cases = {name: x for name, x in cases.items() if "action" not in name}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for case, inputs in cases.items():
            after = bench.step(*inputs)
            require(after.diverged == victim, f"{case} did not flag its own env alone")
            require(
                after.terminated[victim] & (after.reward[victim] == 0),
                f"{case} did not end its env unpaid",
            )
            require(
                [np.isfinite(x).all() for x in after.obs.values()],
                f"{case} reached the observations",
            )
            require_identical(
                rows(after, ~victim), rows(healthy, ~victim), f"{case} changed other envs'"
            )
        # Within bounds, so this one blows up inside the engine, if the model can blow up at all.
        after = bench.step(with_physics("qvel", 9e9), action)
        require_identical(
            rows(after, ~victim), rows(healthy, ~victim), "A blow-up changed other envs'"
        )
        require(not any(Path(folder).iterdir()), "Diverging left a log file in the working folder")


def _markers_are_drawable(bench: Bench) -> None:
    def look(state: State) -> None:
        found = bench.env.task.markers(state.buffers)
        is_right = isinstance(found, Sequence) and all(isinstance(x, Marker) for x in found)
        require(is_right, "The hook markers must return a list of Markers")

    jax.eval_shape(jax.vmap(look), bench.states[0])


def _lowers_for_accelerators(bench: Bench) -> None:
    step = jax.jit(jax.vmap(with_layers(bench.env, autoreset=True).step))
    traced = step.trace(bench.states[0], bench.actions[0])
    require("callback" not in str(traced.jaxpr), "The step calls back to the host")
    for platform in ("cuda", "tpu"):
        try:
            traced.lower(lowering_platforms=(platform,))
        except (NotImplementedError, ValueError) as error:
            raise AssertionError(f"The step does not lower for {platform}: {error}") from error


def _garbage(tree: Any) -> Any:
    def fill(leaf: jax.Array) -> jax.Array:
        if is_key(leaf):
            return leaf[::-1]
        return ~leaf if leaf.dtype == bool else jnp.full_like(leaf, 77)

    return jax.tree.map(fill, tree)


_CHECKS: dict[str, Callable[[Bench], None]] = {
    "Random actions are safe": _random_actions_are_safe,
    "The state keeps its shapes and types": _types_are_stable,
    "A step depends on its state and action alone": _step_is_pure,
    "An env does the same in a batch as alone": _batched_equals_single,
    "The terms sum to the reward": _terms_make_the_reward,
    "Each episode draws a new start": _episodes_start_afresh,
    "Nothing leaks into the next episode": _resets_leave_nothing_behind,
    "Automatic resets touch only the envs that ended": _autoreset_keeps_the_boundary,
    "A finished env stays so": _finished_envs_stay_so,
    "A NaN ends its own env alone": _divergence_is_contained,
    "Its markers can be drawn": _markers_are_drawable,
}
