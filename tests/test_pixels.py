"""Pixel observations from several cameras, with depth, segmentation and a randomised look."""

import runpy

import jax
import mujoco
import numpy as np
import pytest
from toys import EXAMPLES, KEY, Puck, assert_same

import jaxenv
from jaxenv.render.geoms import drawn_ids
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


def test_a_camera_is_jolted_alike_in_each_mode_wherever_it_is_listed():
    options = SIZE | {"randomize": {"camera_angle": 0.2}}
    env = jaxenv.with_pixels(jaxenv.make(Puck()), camera=["front", ABOVE], mode="depth", **options)
    obs = jaxenv.with_pixels(env, camera=ABOVE, mode="segmentation", **options).reset(KEY).obs
    assert (obs["segmentation"] >= 0).any()
    assert_same(obs["depth"][..., 1:] < 20, obs["segmentation"] >= 0)


@pytest.mark.slow
def test_the_default_camera_is_the_first_whatever_the_details_and_markers_can_be_left_out():
    env = jaxenv.make("go2-joystick", command=(1, 0, 1), engine="mujoco")

    def seen(**options):
        seeing = jaxenv.with_pixels(env, mode="segmentation", randomize=True, **options)
        stored = env_config.describe(seeing)
        assert env_config.make_env(stored, "mujoco", None) == seeing
        return np.asarray(seeing.reset(KEY).obs["segmentation"])

    marked, bare = seen(camera="track"), seen(details=True, markers=False)
    is_marker = marked >= env.mj_model.ngeom
    assert is_marker.any()
    assert_same(marked != bare, is_marker)


@pytest.mark.slow
def test_no_usual_jolt_puts_the_wrist_camera_behind_the_palm():
    env = jaxenv.make("panda-lift", engine="mujoco")
    env = jaxenv.with_pixels(env, camera="wrist", mode="depth", randomize=True, **SIZE)
    depth = jax.vmap(env.reset)(jax.random.split(KEY, 64)).obs["depth"]
    assert (depth < 0.15).mean(axis=(1, 2, 3)).max() < 0.3


class Housed(Puck):
    """A mesh around the camera, given twice as in many files."""

    def scene(self):
        spec = super().scene()
        spec.add_mesh(name="case", uservert=0.1 * np.vstack([np.eye(3), -np.eye(3)]).ravel())
        for _ in range(2):
            spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_MESH, meshname="case", pos=ABOVE.eye, contype=0
            )
        return spec


def test_a_camera_looks_out_of_its_housing_which_is_drawn_once():
    housed, bare = jaxenv.make(Housed(), engine="mujoco"), jaxenv.make(Puck(), engine="mujoco")
    view = SIZE | {"camera": ABOVE, "mode": "depth"}
    assert_same(*(jaxenv.draw(env, env.reset(KEY), **view) for env in (housed, bare)), atol=1e-5)
    assert len(drawn_ids(housed.mj_model)) == len(drawn_ids(bare.mj_model)) + 1


@pytest.mark.slow
def test_the_examples_student_learns_of_the_cube_only_through_its_cameras():
    example = runpy.run_path(str(EXAMPLES / "lift_from_cameras.py"))
    env = example["ENV"].replace(engine="mujoco")
    example["STUDENT"].replace(teacher=jaxenv.load_pretrained("panda-lift")).resolve(env)[0].check(
        env
    )
    state = env.reset(KEY)
    moved = env.set_state(state, qpos={"cube": [0.45, -0.1, 0.02, 1, 0, 0, 0]})
    assert_same(moved.obs["arm"], state.obs["arm"])
    changes = (moved.obs["pixels"] != state.obs["pixels"]).any(axis=(0, 1))
    assert changes.tolist() == [True] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"randomize": {"color": 0.1}}, "Did you mean 'colour'"),
        ({"randomize": {"light": 2}}, "from 0 to 0.9"),
        ({"randomize": {"light": 0.1}, "mode": "depth"}, "does not show in depth"),
        ({"camera": []}, "1 to 8 cameras"),
        ({"camera": ["front", "back"]}, "Unknown camera"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.with_pixels(jaxenv.make(Puck()), **options)
