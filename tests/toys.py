"""Small tasks with known answers, and helpers that the tests share."""

import re
import runpy
import subprocess
from pathlib import Path

import chex
import imageio_ffmpeg
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxenv
from jaxenv.tasks import Stewart
from jaxenv.tasks.manipulation.arm_task import ArmTask
from jaxenv.tasks.manipulation.scripted import scripted_policy
from jaxenv.testing.bench import arrays
from jaxenv.training.algorithm_config import BUILT_IN

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
A2C = runpy.run_path(str(EXAMPLES / "a2c.py"))["A2C"]
KEY = jax.random.key(0)
TINY = {"width": 96, "height": 48, "antialias": False, "shadows": False}


class Puck(jaxenv.Task):
    """A red ball on a rail. It pays 1 a step and terminates after `buffers.lifetime` steps."""

    episode_length: int = 8
    substeps: int = 2
    mass: float = 1.0
    spread: float = 0.01
    speed: float = 0.0
    lifetimes: tuple[int, int] = (100, 100)

    class Buffers(jaxenv.Struct):
        lifetime: jax.Array
        count: jax.Array

    def scene(self):
        return mujoco.MjSpec.from_string(f"""
            <mujoco>
              <option timestep="0.05"/>
              <worldbody>
                <camera name="front" pos="0 -3 0" xyaxes="1 0 0 0 0 1"/>
                <camera name="top" pos="0 0 6"/>
                <body name="puck">
                  <joint name="x" type="slide" axis="1 0 0"/>
                  <geom name="puck" size="0.25" mass="{self.mass}" rgba="1 0 0 1"/>
                </body>
              </worldbody>
              <actuator><motor joint="x" ctrlrange="-2 2"/></actuator>
            </mujoco>""")

    def first_persistent(self, key):
        return {"episodes": 0}

    def next_persistent(self, now):
        return {"episodes": now.persistent["episodes"] + 1}

    def begin(self, key, persistent):
        place, chance = jax.random.uniform(key, (2,))
        low, high = self.lifetimes
        lifetime = jnp.int32(low + chance * (high - low + 1))
        return jaxenv.Start(
            qpos={"x": self.spread * (2 * place - 1)},
            qvel={"x": self.speed},
            buffers=self.Buffers(lifetime=lifetime, count=0),
        )

    def advance(self, before, now, key):
        return now.buffers.replace(count=now.buffers.count + 1)

    def terminated(self, now):
        return now.buffers.count >= now.buffers.lifetime

    def reward_terms(self, before, now):
        return {"alive": 1.0}

    def metrics(self, before, now):
        # Holds at one step only, and only in episodes that last that long.
        return {"success": now.steps == 4, "x": now.joint_pos("x")}

    def observe(self, now, key):
        return jnp.array([now.joint_pos("x"), now.joint_vel("x"), now.buffers.count])


class Cue(Puck):
    """Shows a number at an episode's start, and pays for repeating it at each later step."""

    lifetimes: tuple[int, int] = (3, 6)
    spread: float = 0.8
    mass: float = 1e12  # so that the number, which is x, stays

    def observe(self, now, key):
        cue = now.joint_pos("x")
        return {"policy": jnp.array([cue * (now.steps == 0)]), "hint": cue[None]}

    def reward_terms(self, before, now):
        return {"recall": -((now.action[0] - before.joint_pos("x")) ** 2)}


def idle(obs, key):
    return jnp.zeros(1)


def batch_reset(env, count, key=KEY):
    return jax.vmap(env.reset)(jax.random.split(key, count))


def slow(*values):
    """Parameters that only the slow tests take."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def assert_same(found, expected, atol=0.0):
    chex.assert_trees_all_close(arrays(found), arrays(expected), rtol=0, atol=atol)


def decode(path):
    """A video's frames and its frame rate, read without jaxenv's code or mediapy."""
    output = ["-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", Path(path).absolute(), *output]
    result = subprocess.run(command, capture_output=True, check=True)
    stream = re.search(rb"Video: .*, (\d+)x(\d+).*? ([\d.]+) fps", result.stderr)
    width, height, fps = stream.groups()
    return np.frombuffer(result.stdout, np.uint8).reshape(-1, int(height), int(width), 3), float(
        fps
    )


def puck_x(frames):
    """Where the front camera's frames (n, height, width, 3) show the puck, in metres."""
    frames = frames.astype(float)
    is_red = frames[..., 0] > 1.8 * frames[..., 1:].max(axis=-1) + 20
    height, width = is_red.shape[1:]
    column = (is_red * (np.arange(width) + 0.5)).sum(axis=(1, 2)) / is_red.sum(axis=(1, 2))
    return (column - width / 2) / (height / 2) * 3 * np.tan(np.radians(22.5))


QUIET = {"eval_episodes": 0, "checkpoint_every_steps": 10**9, "progress": False}


def small(name, **changes):
    """Settings with 512 steps an update. Tests share them, and so their compiled programs."""
    shared = {"num_envs": 32, "hidden": (32,), "learning_rate": 1e-2, "decay_steps": 60_000}
    shared["soap"] = False  # which takes longer to compile
    own = {
        "ppo": {"unroll": 16, "minibatches": 2},
        "grpo": {"num_envs": 64, "unroll": 8, "gradient_steps": 4, "batch_size": 128},
        "sac": {"unroll": 16, "gradient_steps": 16, "batch_size": 64, "buffer_size": 2048},
    }
    own["sac"]["warmup_steps"] = 0
    own |= {"distill": own["ppo"], "a2c": {"unroll": 16}}
    kind = A2C if name == "a2c" else BUILT_IN[name]
    if "optimizer" in changes:
        del shared["learning_rate"], shared["decay_steps"]
    return kind(**shared | own[name] | changes)


def stored_learner(folder):
    (path,) = Path(folder).glob("checkpoints/resume_*/arrays.npz")
    return dict(np.load(path))


def assert_resumes_exactly(env, algorithm, /, **given):
    """Four updates against two and two more, in a folder that has moved."""
    whole = jaxenv.train(env, algorithm, total_steps=2048, out="whole", **QUIET)
    jaxenv.train(env, algorithm, total_steps=1024, out="half", **QUIET).folder.rename("moved")
    run = jaxenv.resume("moved", total_steps=2048, progress=False, **given)
    assert_same(stored_learner("moved"), stored_learner(whole.folder))
    return run


def scripted(env):
    """A batch's hand-written policy, where there is one, so that grasps and bounces are met."""
    if isinstance(env.task, jaxenv.tasks.Push):  # which has none
        with jax.enable_x64(False):
            policy = jaxenv.load_pretrained("panda-push").policy
        return jax.jit(jax.vmap(lambda obs, key: policy(obs, key)))
    is_scripted = isinstance(env.task, ArmTask | Stewart)
    return jax.jit(jax.vmap(scripted_policy(env))) if is_scripted else None
