"""Writes the README's moving picture from the shipped policies: python docs/make_banner.py"""

from pathlib import Path

import jax
import numpy as np
import PIL.Image

import jaxenv

SECONDS, FPS = 4, 25
SHOWN = {
    "go2-joystick": {"command": (1.0, 0.0, 0.3)},
    "g1-joystick": {"command": (0.8, 0.0, 0.0)},
    "panda-lift": {},
    "go2-handstand": {},
}


def frames(name: str) -> np.ndarray:
    run = jaxenv.load_pretrained(name)
    env = run.env.replace(playback=True, episode_length=round(SECONDS / run.env.dt), **SHOWN[name])
    episode = jaxenv.record(env, run.policy, jax.random.key(0)).episode()
    return episode.frames(width=220, height=200, frame_stride=round(1 / FPS / env.dt))


if __name__ == "__main__":
    first, *rest = map(PIL.Image.fromarray, np.concatenate([*map(frames, SHOWN)], axis=2))
    path = Path(__file__).with_name("banner.webp")
    first.save(path, save_all=True, append_images=rest, duration=1000 // FPS, quality=65)
