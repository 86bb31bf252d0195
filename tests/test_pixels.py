"""Pixel observations from several cameras, with depth, segmentation and a randomised look."""

import jax
import numpy as np
import pytest
from toys import KEY, Puck, assert_same

import jaxenv
from jaxenv.training import env_config

pytestmark = pytest.mark.usefixtures("quick_compiles")

SIZE = {"width": 24, "height": 16}
ABOVE = jaxenv.Camera(eye=(0, -0.5, 2))


def test_cameras_and_modes_give_what_draw_gives_and_a_config_restores_them():
    env = jaxenv.with_pixels(jaxenv.make(Puck()), camera=["front", ABOVE], **SIZE)
    env = jaxenv.with_pixels(env, mode="depth", **SIZE)
    state = env.reset(KEY)
    plain = SIZE | {"antialias": False, "details": False}
    assert_same(
        state.obs["pixels"][..., 3:], jaxenv.draw(env, state, camera=ABOVE, **plain), atol=1
    )
    depth = np.asarray(state.obs["depth"])
    assert depth.shape == (16, 24, 1)
    assert depth.max() == 20
    assert depth.min() == pytest.approx(3 - env.mj_model.geom_size[0, 0], abs=0.1)
    stored = env_config.describe(env)
    assert env_config.describe(env_config.make_env(stored, None, Puck())) == stored
    with pytest.raises(ValueError, match="once for a mode"):
        jaxenv.with_pixels(env, mode="depth")


@pytest.mark.slow
@pytest.mark.parametrize("part", ["colour", "light", "camera_position", "camera_angle"])
def test_a_look_lasts_for_an_episode_and_no_longer(part):
    still = jaxenv.make(Puck(speed=0, spread=0, episode_length=3))
    env = jaxenv.autoreset(jaxenv.with_pixels(still, randomize={part: 0.3}, **SIZE))
    step = jax.jit(env.step)
    states = [env.reset(KEY)]
    for _ in range(3):
        states.append(step(states[-1], np.zeros(env.action_size)))
    first, *later, fresh = (np.int32(state.obs["pixels"]) for state in states)
    assert_same([*later, np.int32(states[-1].final.obs["pixels"])], [first] * 3, atol=1)
    assert np.abs(fresh - first).max() > 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"randomize": {"color": 0.1}}, "Did you mean 'colour'"),
        ({"randomize": {"light": 2}}, "from 0 to 0.9"),
        ({"camera": []}, "1 to 8 cameras"),
        ({"camera": ["front", "back"]}, "Unknown camera"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.with_pixels(jaxenv.make(Puck()), **options)
