"""Scores trained legged policies on episodes that training has not met.

python benchmarks/legged.py [RUN_OR_TASK ...] [--episodes 200] [--engine mjx]

By default it scores every policy that ships. The first figures of a row are with noise, pushes and
randomisation on, on terrain with every level as often as the others, and with at most one command
in ten at zero and the usual pushes for its build, however often the task has it stand or be pushed.
"""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import effort, machine

import jaxenv
from jaxenv._util.quaternions import yaw_of
from jaxenv.rollouts.policy import call, initial_memory
from jaxenv.tasks import Joystick, Track
from jaxenv.tasks.locomotion.catalogue import LEGGED
from jaxenv.tasks.locomotion.gaits import BIPED, is_biped
from jaxenv.tasks.locomotion.terrain import Stairs

KEY = jax.random.key(10**6)


def base_path(env: jaxenv.Env, policy: Any, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The base's poses (steps, episodes, 7), and whether each episode terminated."""

    def step(carry: Any, _: None) -> tuple[Any, jax.Array]:
        state, memory = carry
        action, memory, _ = call(policy, state.obs, KEY, memory)
        return (env.step(state, action), memory), state.physics.qpos[:7]

    def run(key: jax.Array) -> Any:
        first = env.reset(key), initial_memory(policy)
        (last, _), path = jax.lax.scan(step, first, length=env.episode_length)
        return path, last.terminated

    path, has_ended = jax.jit(jax.vmap(run, out_axes=(1, 0)))(jax.random.split(KEY, episodes))
    return np.asarray(path), np.asarray(has_ended)


def in_playback(run: jaxenv.Run, episodes: int) -> str:
    """The worst of all episodes: the drift at zero command, and the turn at 1 m/s ahead."""
    level = {"terrain_level": 0} if run.env.task.terrain_heights else {}
    envs = (run.env.replace(command=(speed, 0, 0), playback=True, **level) for speed in (0, 1))
    (still, fell), (ahead, tripped) = (base_path(env, run.policy, episodes) for env in envs)
    drift = np.linalg.norm(still[..., :2] - still[0, :, :2], axis=-1).max()
    yaw = np.unwrap(jax.vmap(jax.vmap(yaw_of))(ahead[..., 3:]), axis=0)
    return (
        f"in playback, {fell.sum()} fall when standing and {tripped.sum()} when walking, it "
        f"drifts up to {drift:.2f} m and turns up to {np.degrees(np.abs(yaw - yaw[0]).max()):.0f}°"
    )


def to_score(env: jaxenv.Env) -> jaxenv.Env:
    """With today's limits and shares, whatever the run was trained on."""
    if isinstance(task := env.task, Joystick):
        share = min(task.stand_probability, Joystick.stand_probability)
        pushes = BIPED["push_speed"] if is_biped(task.robot) else Joystick.push_speed
        return env.replace(
            stand_probability=share, push_interval=Joystick.push_interval, push_speed=pushes
        )
    if isinstance(task, Track):
        limits = {name: x for name, x in vars(Track).items() if name.startswith("lost_")}
        return env.replace(episode_length=max(task.episode_length, len(task.clip.qpos)), **limits)
    return env


def joystick(run: jaxenv.Run, scores: jaxenv.Scores, episodes: int) -> str:
    env, errors = run.env, scores.metrics
    result = (
        f"no fall in {1 - scores.termination_rate:.1%}; velocity error "
        f"{errors['velocity_error']:.2f} m/s, {errors['yaw_rate_error']:.2f} rad/s"
    )
    if env.task.terrain in ("flat", "rough"):
        result += f"; {in_playback(run, episodes)}"
    if env.task.terrain in ("stairs", "mixed"):
        result += "".join(f"; {on_stairs(run, rise, episodes)}" for rise in (0.08, 0.1))
    return result


def on_stairs(run: jaxenv.Run, rise: float, episodes: int) -> str:
    """Straight up a flight and down its far side, which random commands seldom ask for."""
    level = run.env.task.terrain_heights.index(rise)
    across: Any = {"command": (0.6, 0, 0), "heading": 0.0, "episode_length": 750}
    env = run.env.replace(terrain="stairs", terrain_level=level, **across)
    path, has_fallen = base_path(env, run.policy, episodes)
    ground = np.asarray(env.task.ground.height(jnp.asarray(path[..., :2])))
    has_climbed = (ground > Stairs.STEPS * rise - 1e-3).any(axis=0)
    return (
        f"on {100 * rise:.0f} cm steps, {has_climbed.mean():.1%} reach the top and "
        f"{has_fallen.mean():.1%} fall"
    )


def succeed(run: jaxenv.Run, scores: jaxenv.Scores, episodes: int) -> str:
    return f"success {scores.success_rate:.1%}; no fall in {1 - scores.termination_rate:.1%}"


def track(run: jaxenv.Run, scores: jaxenv.Scores, episodes: int) -> str:
    env = to_score(run.env).replace(start_time=0.0)
    whole = jaxenv.evaluate(env, run.policy, KEY, episodes=episodes)
    return (
        f"to the clip's end in {scores.success_rate:.1%}, and from its start in "
        f"{whole.success_rate:.1%}, with links {100 * whole.metrics['link_error']:.1f} cm, joints "
        f"{whole.metrics['joint_error']:.2f} rad and the base "
        f"{whole.metrics['base_error']:.2f} m off"
    )


REPORTS: dict[type, Callable[..., str]] = {Joystick: joystick, Track: track}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=sorted({*jaxenv.list_pretrained()} & {*LEGGED}))
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--engine", default="auto")
    options = parser.parse_args()
    print(f"{machine()}\n\n| Task | Steps | Minutes | Return | Result |\n|" + " --- |" * 5)
    for source in options.runs:
        load = jaxenv.load_pretrained if source in jaxenv.list_tasks() else jaxenv.load_run
        run = load(source, engine=options.engine)
        scores = jaxenv.evaluate(to_score(run.env), run.policy, KEY, episodes=options.episodes)
        result = REPORTS.get(type(run.env.task), succeed)(run, scores, options.episodes)
        cells = f"`{run.config['task']}` | {effort(run)} | {scores.mean_return:,.0f} | {result}"
        print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
