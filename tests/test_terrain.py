"""Terrain against MuJoCo's own rays and contacts, and the curriculum."""

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY, assert_same, batch_reset

import jaxenv
from jaxenv.tasks.locomotion.curriculum import Progress

pytestmark = pytest.mark.usefixtures("quick_compiles")

ON_TERRAIN = [name for name in jaxenv.list_tasks() if name.endswith(("rough", "stairs", "mixed"))]
STAND = np.zeros(12, np.float32)


def ray_heights(env, points):
    model = env.mj_model
    data = mujoco.MjData(model)
    data.qpos[2] = -50  # out of the rays' way
    mujoco.mj_forward(model, data)
    down, geom = np.array([0, 0, -1.0]), np.zeros(1, np.int32)
    return [5 - mujoco.mj_ray(model, data, [x, y, 5], down, None, 1, -1, geom) for x, y in points]


@pytest.fixture(scope="module")
def stairs():
    return jaxenv.make("go1-stairs", engine="mujoco", playback=True)


@pytest.mark.parametrize(
    ("name", "reach"), [("go2-joystick-rough", 30), ("go1-stairs", 4), ("go2-joystick-mixed", 70)]
)
def test_the_height_query_is_where_a_ray_lands_and_follows_the_seed(name, reach):
    points = np.random.default_rng(0).uniform((-reach, -30), (reach, 80), (2000, 2))
    heights = []
    for seed in (0, 1):
        env = jaxenv.make(name, terrain_seed=seed)
        heights.append(env.task.ground.height(points))
        np.testing.assert_allclose(heights[-1], ray_heights(env, points), atol=1e-5)
    assert (heights[0] != heights[1]).any()


def test_the_stairs_rise_by_their_levels_heights(stairs):
    along = np.linspace(-4, 0, 400)
    for level, rise in enumerate(stairs.task.terrain_heights):
        steps = np.diff(ray_heights(stairs, [(x, 12 * level) for x in along]))
        assert steps[steps > 1e-9] == pytest.approx([rise] * 8, abs=1e-6)


@pytest.mark.parametrize("name", [*ON_TERRAIN, "go1-joystick", "anymal-navigate", "g1-joystick"])
def test_a_robot_starts_clear_of_the_ground_and_not_far_above_it(name):
    env = jaxenv.make(name)
    task, model = env.task, env.mj_model
    starts = jax.jit(jax.vmap(lambda key: task.begin(key, task.first_persistent(key)).qpos))
    qpos, data = starts(jax.random.split(KEY, 256)), mujoco.MjData(model)
    for data.qpos[:] in np.column_stack([qpos[x] for x in ("root", *task.robot.joint_names)]):
        mujoco.mj_fwdPosition(model, data)
        assert data.ncon == 0
    gaps = qpos["root"][:, 2] - task.ground.height(qpos["root"][:, :2]) - task.robot.height
    assert 0 < gaps.min() <= gaps.max() < 0.16


def test_mixed_terrain_starts_on_each_kind_alike_and_its_slopes_are_as_steep_as_stated():
    env = jaxenv.make("go2-joystick-mixed")
    places, _ = jax.vmap(lambda key: env.task.ground.spawn(key, 4))(jax.random.split(KEY, 2000))
    # Rough ground, the stairs' foot, their landing, obstacles and slopes.
    shares = np.histogram(places[:, 0], (-56, -8, -1, 1, 20, 66))[0] / 2000
    assert shares == pytest.approx([0.2] * 5, abs=0.03)
    flank = ray_heights(env, [(44.6, 48.1), (45.5, 48.1)])
    assert (flank[0] - flank[1]) / 0.9 == pytest.approx(0.1 / 0.3, abs=1e-4)


@pytest.mark.slow
def test_on_mixed_terrain_a_start_at_the_stairs_is_sent_up_or_down_them():
    env = jaxenv.make("go2-joystick-mixed", engine="mujoco", stand_probability=0)
    state = jax.vmap(env.reset)(jax.random.split(KEY, 200))
    at_stairs, command = np.abs(state.physics.qpos[:, 0]) < 5, state.buffers.command.velocity
    is_ahead = (command[:, 0] >= 0.5) & (np.abs(command[:, 1:]) <= 0.1).all(axis=1)
    assert is_ahead[at_stairs].all()
    assert is_ahead[~at_stairs].mean() < 0.05


def test_the_scan_turns_with_the_robot_and_shows_the_steps_ahead(stairs):
    state, height = stairs.reset(KEY), stairs.task.robot.height
    layout = stairs.task.interface(jaxenv.core.lifecycle.view(stairs._layers.engine, state))
    points = np.asarray(layout.constants["scan_points"])
    for sign, quat in [(1, (1, 0, 0, 0)), (-1, (0, 0, 0, 1))]:
        scan = stairs.set_state(state, qpos={"root": [-2, 36, 1, *quat]}).obs["policy"][-33:]
        ground = ray_heights(stairs, sign * points + (-2, 36))
        assert np.ptp(ground) > 0.2
        np.testing.assert_allclose(scan, 1 - height - np.array(ground), atol=1e-5)
    assert stairs.replace(height_scan=False).observation_spec["policy"].shape == (47,)


@pytest.mark.parametrize(
    ("level", "asked", "covered", "falls", "expected"),
    [
        (2, 5, 4.5, False, 3),
        (2, 5, 3, False, 2),
        (2, 5, 1, False, 1),
        (2, 5, 5, True, 1),
        (2, 0.2, 0, False, 2),
        (4, 5, 5, False, 4),
        (0, 5, 0, True, 0),
    ],
)
def test_the_level_follows_how_an_episode_went(stairs, level, asked, covered, falls, expected):
    state = stairs.reset(KEY)
    state = stairs.restart(
        state.replace(persistent=state.persistent.replace(level=np.int32(level)))
    )
    buffers = state.buffers.replace(progress=Progress(np.float32(asked), np.float32(covered)))
    pose = {"root": [-9, 0, 1, 0, 1, 0, 0]} if falls else None
    state = stairs.set_state(state, qpos=pose, buffers=buffers)
    if not falls:
        assert stairs.step(state, STAND).persistent.level == level
        state = state.replace(episode_steps=np.int32(stairs.episode_length - 1))
    state = stairs.restart(stairs.step(state, STAND))
    assert state.persistent.level == expected
    assert state.physics.qpos[1] == pytest.approx(12 * expected, abs=1)
    assert_same(state.buffers.progress, Progress(0, 0))


def test_first_levels_cover_all_unless_one_is_pinned(stairs):
    assert set(batch_reset(stairs, 64).persistent.level.tolist()) == {0, 1, 2, 3, 4}
    pinned = stairs.replace(terrain_level=3)
    state = pinned.reset(KEY)
    state = pinned.restart(state.replace(persistent=state.persistent.replace(level=np.int32(0))))
    assert state.physics.qpos[1] == pytest.approx(36, abs=1)
    fallen = pinned.set_state(state, qpos={"root": [-9, 0, 1, 0, 1, 0, 0]})
    state = pinned.step(fallen, STAND)
    assert (state.terminated, state.persistent.level) == (True, 3)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("go2-joystick", {"terrain": "ice"}, "Choose from: flat, mixed, obstacles"),
        ("go1-stairs", {"terrain": "slopes", "terrain_seed": 1}, "Slopes are regular"),
        ("go2-joystick", {"terrain": "rough"}, "needs terrain_heights"),
        ("go2-joystick", {"terrain_seed": 3}, "Flat terrain needs"),
        ("go2-joystick", {"terrain_level": 0}, "cannot be 0"),
        ("go1-stairs", {"terrain_level": 5}, "cannot be 5"),
        ("go1-stairs", {"terrain_heights": (8,)}, "between 0 and 1 m"),
    ],
)
def test_bad_terrain_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.make(name, **options)
