"""The cost of recording and drawing, beside MuJoCo's own renderer on software OpenGL.

python benchmarks/rendering.py [recording] [video] [replay] [pixels] [meshes] [memory]

It needs EGL (Mesa's) or, with MUJOCO_GL=osmesa, OSMesa. "meshes" draws the floating robot in the
MJCF of --robot, by default the Barkour. "replay" needs the viewer extra.
"""

import os

os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LIBGL_ALWAYS_SOFTWARE", "1")

import argparse
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
from common import machine, peak_megabytes, time_in_turns

import jaxenv
from jaxenv.physics import build
from jaxenv.physics.poses import Placement, place
from jaxenv.render.picture import RenderOptions, picture
from jaxenv.render.video import encode

KEY = jax.random.key(0)
BARKOUR = Path(mujoco.__file__).parent / "mjx/test_data/barkour_v0/assets/barkour_v0_mjx.xml"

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


def lit_model(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """With a sun, without which MuJoCo would draw no shadows."""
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
    with (
        tempfile.TemporaryDirectory() as folder,
        mujoco.Renderer(lit_model(env.task.scene()), 240, 320) as gl,
    ):
        path = Path(folder, "video.mp4")
        jobs = {
            "ours": lambda: episode.save(path, **options),
            "mujoco": lambda: encode(mujoco_frames(gl, episode.qpos), path, fps=50),
        }
        ours, theirs = (len(episode.qpos) / x for x in time_in_turns(jobs, 3).values())
    return f"Go2 at 320x240, drawn and encoded: {_rates(ours, theirs)}"


def replay() -> str:
    run = jaxenv.load_pretrained("go2-joystick")
    episode = jaxenv.record(run.env.replace(playback=True), run.policy, KEY).episode()
    with tempfile.TemporaryDirectory() as folder:
        path, times = Path(folder, "replay.html"), []
        for _ in range(4):
            start = time.perf_counter()
            episode.save(path, overwrite=True)
            times.append(time.perf_counter() - start)
        size = f"{episode.length * run.env.dt:.0f} s of the Go2: {path.stat().st_size / 1e6:.1f} MB"
    return f"A replay of {size}, in {min(times):.1f} s; the first of a process in {times[0]:.1f} s"


def pixels() -> str:
    env = jaxenv.make("walker-walk")
    state = jax.vmap(env.reset)(jax.random.split(KEY, 256))
    model, qpos = lit_model(env.task.scene()), np.asarray(state.physics.qpos)
    model.vis.quality.offsamples = 0
    poses = [place(model, mujoco.MjData(model), Placement(x)) for x in qpos]
    poses = jax.tree.map(lambda *x: np.array(x), *poses)
    options = RenderOptions(width=64, height=64, antialias=False, details=False)  # as with_pixels
    draws = {
        by_tiles: jax.jit(jax.vmap(lambda x, y=by_tiles: picture(model, x, [], options, None, y)))
        for by_tiles in (True, False)
    }
    with mujoco.Renderer(model, 64, 64) as gl:
        jobs = {str(name): functools.partial(draw, poses) for name, draw in draws.items()}
        tiles, arrays, theirs = time_in_turns(
            jobs | {"mujoco": lambda: list(mujoco_frames(gl, qpos[:32]))}, 5
        ).values()
    return (
        f"Walker at 64x64, 256 at once: {_rates(256 / tiles, 32 / theirs)}; "
        f"{arrays / tiles:.1f} times as fast as without the kernel"
    )


def meshes(robot: Path) -> str:
    def drawing(spec: mujoco.MjSpec) -> tuple[mujoco.MjModel, Callable[[], jax.Array]]:
        for part in (*spec.cameras, *spec.lights, *spec.worldbody.geoms):
            spec.delete(part)
        build.add_floor(spec)
        stat = spec.compile().stat
        eye = stat.center + stat.extent * np.array([0.7, -1.1, 0.35])
        build.add_camera(spec.worldbody, "side", eye, stat.center)
        model = lit_model(spec)
        poses = place(model, mujoco.MjData(model), Placement(model.qpos0))
        draw = jax.jit(lambda poses: picture(model, poses, [], RenderOptions()))
        return model, lambda: draw(poses)

    def ring(resolution: int) -> mujoco.MjSpec:
        spec = mujoco.MjSpec()
        spec.add_mesh(name="ring").make_supertorus(resolution, 0.4, 1, 1)
        body = spec.worldbody.add_body(pos=(0, 0, 1.5), euler=(60, 0, 0))
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="ring", contype=0, conaffinity=0)
        return spec

    (model, ours), (few, coarse), (many, fine) = map(
        drawing, (mujoco.MjSpec.from_file(str(robot)), ring(128), ring(405))
    )
    with mujoco.Renderer(model, 360, 480) as gl:
        jobs = {"ours": ours, "mujoco": lambda: list(mujoco_frames(gl, model.qpos0[None]))}
        seconds = time_in_turns(jobs | {"coarse": coarse, "fine": fine}, 5)
    return (
        f"{robot.name} at 480x360, {model.nmeshface:,} triangles: "
        f"{_rates(1 / seconds['ours'], 1 / seconds['mujoco'])}; a ring of {many.nmeshface:,} takes "
        f"{seconds['fine'] / seconds['coarse']:.2f} times as long as one of {few.nmeshface:,}"
    )


def memory() -> str:
    short, long = (peak_megabytes(LONG_VIDEO, frames) for frames in (500, 5000))
    growth = long / short - 1
    return f"Peak memory: {short:.0f} MB for 500 frames, {long:.0f} MB for 5,000 ({growth:+.1%})"


def _rates(ours: float, theirs: float) -> str:
    return f"{ours:,.1f} frames/s, MuJoCo {theirs:,.1f} ({ours / theirs:.1f} times)"


if __name__ == "__main__":
    functions = memory, recording, video, replay, pixels, meshes
    measures: dict[str, Any] = {f.__name__: f for f in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(measures))
    parser.add_argument("--robot", type=Path, default=BARKOUR)
    options = parser.parse_args()
    names = options.names
    measures["meshes"] = functools.partial(meshes, options.robot)
    if unknown := set(names) - set(measures):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(machine())
    for name, measure in measures.items():
        if name in names or not names:
            print(measure(), flush=True)
