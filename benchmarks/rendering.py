"""The cost of recording and drawing, beside MuJoCo's own renderer on software OpenGL.

python benchmarks/rendering.py [recording] [video] [pixels] [memory]

It needs EGL (Mesa's) or, with MUJOCO_GL=osmesa, OSMesa.
"""

import os

os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LIBGL_ALWAYS_SOFTWARE", "1")

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import mujoco
import numpy as np
from common import machine, peak_megabytes, time_in_turns

import jaxenv
from jaxenv.render.video import encode

KEY = jax.random.key(0)

LONG_VIDEO = """
import sys, tempfile, jax, jaxenv
env = jaxenv.make("walker-walk", episode_length=int(sys.argv[1]) - 1)
with tempfile.TemporaryDirectory() as folder:
    recording = jaxenv.record(env, jaxenv.random_policy(env), jax.random.key(0))
    recording.save(folder, width=320, height=240, frame_stride=1)
"""


def mujoco_frames(renderer: mujoco.Renderer, poses: np.ndarray) -> Iterator[np.ndarray]:
    data = mujoco.MjData(renderer.model)
    for data.qpos in poses:
        mujoco.mj_fwdKinematics(renderer.model, data)
        renderer.update_scene(data, camera=0)
        yield renderer.render()


def lit_model(env: jaxenv.Env) -> mujoco.MjModel:
    """The env's model with a sun, without which MuJoCo would draw no shadows."""
    spec = env.task.scene()
    light = spec.bodies[1].add_light(pos=(1, -1, 2), dir=(-1, 1, -2), castshadow=True)
    light.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    return spec.compile()


def recording() -> str:
    env = jaxenv.autoreset(jaxenv.make("go2-joystick"))
    state = jax.vmap(env.reset)(jax.random.split(KEY, 256))
    actions = jax.random.uniform(KEY, (10, 256, env.action_size), minval=-1, maxval=1)

    def plain(state: jaxenv.State, action: jax.Array) -> tuple[jaxenv.State, jax.Array]:
        state = jax.vmap(env.step)(state, action)
        return state, state.reward

    bodies = {"plain": plain, "recorded": jaxenv.with_recording(plain, max_envs=16)}
    scans = {name: jax.jit(lambda *x, f=f: jax.lax.scan(f, *x)) for name, f in bodies.items()}
    seconds = time_in_turns({k: lambda f=f: f(state, actions) for k, f in scans.items()}, 300)
    extra = seconds["recorded"] / seconds["plain"] - 1
    return f"Recording 16 of 256 Go2 envs: {extra:+.1%} of the rollout's time"


def video() -> str:
    env = jaxenv.make("go2-joystick", episode_length=199)
    episode = jaxenv.record(
        env, lambda obs, key: 0.3 * jax.random.normal(key, (12,)), KEY
    ).episode()
    options = {"width": 320, "height": 240, "frame_stride": 1, "overwrite": True}
    with tempfile.TemporaryDirectory() as folder, mujoco.Renderer(lit_model(env), 240, 320) as gl:
        path = Path(folder, "video.mp4")
        jobs = {
            "ours": lambda: episode.save(path, **options),
            "mujoco": lambda: encode(mujoco_frames(gl, episode.qpos), path, fps=50),
        }
        ours, theirs = (len(episode.qpos) / x for x in time_in_turns(jobs, 3).values())
    return f"Go2 at 320x240, drawn and encoded: {_rates(ours, theirs)}"


def pixels() -> str:
    env = jaxenv.make("walker-walk")
    state = jax.vmap(env.reset)(jax.random.split(KEY, 256))
    look = {"width": 64, "height": 64, "antialias": False}  # as with_pixels draws
    draw = jax.jit(jax.vmap(lambda state: jaxenv.draw(env, state, **look)))
    model, poses = lit_model(env), np.asarray(state.physics.qpos[:32])
    model.vis.quality.offsamples = 0
    with mujoco.Renderer(model, 64, 64) as gl:
        jobs = {"ours": lambda: draw(state), "mujoco": lambda: list(mujoco_frames(gl, poses))}
        seconds = time_in_turns(jobs, 5)
    return f"Walker at 64x64, 256 at once: {_rates(256 / seconds['ours'], 32 / seconds['mujoco'])}"


def memory() -> str:
    short, long = (peak_megabytes(LONG_VIDEO, frames) for frames in (500, 5000))
    growth = long / short - 1
    return f"Peak memory: {short:.0f} MB for 500 frames, {long:.0f} MB for 5,000 ({growth:+.1%})"


def _rates(ours: float, theirs: float) -> str:
    return f"{ours:,.0f} frames/s, MuJoCo {theirs:,.0f} ({ours / theirs:.1f} times)"


if __name__ == "__main__":
    measures = {f.__name__: f for f in (memory, recording, video, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(measures))
    names = parser.parse_args().names
    if unknown := set(names) - set(measures):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(machine())
    for name, measure in measures.items():
        if name in names or not names:
            print(measure(), flush=True)
