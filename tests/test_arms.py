"""The way from an action to an arm's or the platform's motion, against plain MuJoCo."""

import copy

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY

import jaxenv
from jaxenv.robots import ARMS
from jaxenv.robots.stewart import PLATE_HEIGHT, leg_extensions
from jaxenv.tasks.manipulation.kinematics import hinge_speeds, tool_frame

pytestmark = pytest.mark.usefixtures("quick_compiles")


def states_under(env, actions, key=KEY):
    states = [env.reset(key)]
    for action in np.float32(actions):
        states.append(env.step(states[-1], action))
    return states


@pytest.mark.parametrize("arm", ARMS.values(), ids=repr)
def test_the_tool_frame_and_its_jacobian_are_mujocos(arm):
    model = jaxenv.make("panda-lift", robot=arm).mj_model
    data, count, rng = mujoco.MjData(model), len(arm.hinges), np.random.default_rng(0)
    frame, speeds = jax.jit(tool_frame, static_argnums=0), jax.jit(hinge_speeds)
    for _ in range(20):
        data.qpos[:count] = angles = rng.uniform(*arm.ranges[:, :count])
        mujoco.mj_fwdPosition(model, data)
        expected, twist = np.zeros((6, model.nv)), rng.normal(size=6)
        mujoco.mj_jacSite(model, data, expected[:3], expected[3:], model.site("tool").id)
        position, quat, jacobian = frame(arm, angles)
        np.testing.assert_allclose(position, data.site("tool").xpos, atol=1e-5)
        assert abs(quat @ data.body("hand").xquat) == pytest.approx(1, abs=1e-5)
        np.testing.assert_allclose(jacobian, expected[:, :count], atol=1e-5)
        damped = np.vstack([jacobian, 0.02 * np.eye(count)]), np.pad(twist, (0, count))
        np.testing.assert_allclose(speeds(jacobian, twist), np.linalg.lstsq(*damped)[0], atol=0.05)


def test_a_tool_action_moves_the_tool_along_that_axis_at_the_stated_speed():
    env = jaxenv.make("panda-lift", engine="mujoco", actions="tool")
    states = states_under(env, [[0, 0.5, 0, 0, 0, 0, 0]] * 12)
    start, end = (state.physics.reading("tool_position") for state in (states[6], states[12]))
    np.testing.assert_allclose((end - start) / (6 * env.dt), [0, 0.5 * 1.2 * 0.3, 0], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ARMS)
def test_a_planar_action_slides_the_tool_over_the_table_pointing_down(arm):
    env = jaxenv.make("panda-push", engine="mujoco", robot=arm)
    states = states_under(env, [[-0.1, 0.5]] * 16)
    first, start, end = (states[i].physics.reading("tool_position") for i in (0, 8, 16))
    np.testing.assert_allclose(first, [0.34, 0, 0.035], atol=0.02)
    np.testing.assert_allclose((end - start) / (8 * env.dt), [-0.036, 0.18, 0], atol=0.02)
    assert end[2] == pytest.approx(0.022, abs=0.004)
    assert states[-1].physics.reading("tool_along")[2] < -0.999


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shift", "is_there"),
    [
        ((0.015, 0, 0.1), True),
        ((0, 0.015, np.pi / 2 - 0.1), True),
        ((0.015, 0.015, 0), False),
        ((0, 0, 0.2), False),
        ((0, 0, np.pi / 4), False),
    ],
)
def test_a_pushed_box_succeeds_within_its_tolerances_with_any_side_ahead(shift, is_there):
    env = jaxenv.make("panda-push", engine="mujoco")
    state = env.reset(KEY)
    x, y, _, w, _, _, z = np.asarray(state.physics.qpos[-7:])
    goal = np.float32([x, y, 2 * np.arctan2(z, w)]) + np.float32(shift)
    state = state.replace(buffers=state.buffers.replace(goal=goal))
    assert env.step(state, np.zeros(2, np.float32)).metrics["success"] == is_there


@pytest.fixture(scope="module")
def rm65():
    return jaxenv.make("rm65-cabinet", engine="mujoco", speed=3.0)


def test_an_action_is_late_by_its_delay_and_then_keeps_within_the_rate_limits(rm65):
    delays = set()
    for seed in range(6):
        states = states_under(rm65, [[1, 0, 0, 0, 0, 0, 0]] * 14, jax.random.key(seed))
        delay, (speed, acceleration) = states[0].buffers.actions.steps, states[0].buffers.limits
        expected = np.clip(acceleration * rm65.dt * (np.arange(15) - delay), 0, speed)
        np.testing.assert_allclose([x.buffers.command[0] for x in states], expected, atol=1e-5)
        reached = np.diff([state.physics.qpos[0] for state in states]) / rm65.dt
        assert np.abs(reached[:delay]).max() < 1e-4
        assert reached[-1] == pytest.approx(float(speed), rel=0.1)
        delays.add(int(delay))
    assert delays == {3, 4}


def test_the_policy_sees_the_handle_with_a_lasting_bias_and_fresh_noise(rm65):
    def errors(env):
        states = states_under(env, np.zeros((60, 7)))
        size = states[0].obs["policy"].size
        return np.array([x.obs["policy"] - x.obs["critic"][:size] for x in states]), states[0]

    found, start = errors(rm65)
    assert not found[:, :-6].any()
    noise = (found[:, -6:] - start.buffers.bias.ravel()) / np.repeat([0.015, 0.03], 3)
    assert 0.8 < np.abs(noise).max(axis=0).min() <= np.abs(noise).max() < 1.001
    assert np.abs(start.buffers.bias).min() > 0
    assert not errors(rm65.replace(playback=True))[0].any()


def test_a_cube_that_the_fingers_let_go_falls():
    env = jaxenv.make("panda-lift", engine="mujoco")
    state = env.reset(KEY)
    place = np.append(state.physics.reading("tool_position"), [1, 0, 0, 0])
    fingers = {"finger_joint1": 0.0198, "finger_joint2": 0.0198}
    state, heights = env.set_state(state, qpos={"cube": place, **fingers}), []
    for grip in [-1] * 25 + [1] * 15:
        state = env.step(state, np.float32([0] * 7 + [grip]))
        heights.append(state.physics.reading("grip_position")[2])
    assert heights[24] == pytest.approx(place[2], abs=0.01)
    assert heights[-1] == pytest.approx(0.02, abs=0.005)


def test_a_ball_keeps_85_percent_of_its_speed_from_any_height_and_never_passes_the_paddle():
    env = jaxenv.make("rm65-bounce", engine="mujoco")
    model, angles = env.mj_model, env.task.arm.level
    for speed in np.linspace(2, 6, 21):  # the last is that of the longest fall and a full swing
        data = mujoco.MjData(model)
        data.qpos[:6] = data.ctrl = angles
        mujoco.mj_kinematics(model, data)
        ball = data.joint("ball")
        ball.qpos[:3], ball.qvel[2] = data.site("tool").xpos + np.array([0, 0, 0.04]), -speed
        mujoco.mj_step(model, data, 12)
        assert ball.qvel[2] / speed == pytest.approx(0.85, abs=0.08)


def test_a_raised_paddle_ends_the_episode():
    env = jaxenv.make("rm65-bounce", engine="mujoco", actions="tool")
    *_, last = states_under(env, [[0, 0, 1, 0, 0, 0]] * 12)
    assert last.terminated
    assert last.physics.reading("tool_position")[2] == pytest.approx(0.51, abs=0.01)


def test_the_platforms_legs_close_the_chain_and_tilt_the_plate_as_asked():
    model = copy.copy(jaxenv.make("stewart-balance").mj_model)
    data, (roll, pitch) = mujoco.MjData(model), (0.1, -0.06)
    data.joint("ball").qpos[:3] = 5, 5, 0
    data.ctrl[:6] = leg_extensions(roll, pitch)
    mujoco.mj_step(model, data, 200)
    normal = [np.sin(pitch) * np.cos(roll), -np.sin(roll), np.cos(pitch) * np.cos(roll)]
    np.testing.assert_allclose(data.site("plate").xmat[2::3], normal, atol=1e-3)
    np.testing.assert_allclose(data.site("plate").xpos, [0, 0, PLATE_HEIGHT], atol=3e-3)
    for leg in range(6):
        ends = (data.site(f"leg{leg}_{end}").xpos for end in ("head", "socket"))
        np.testing.assert_allclose(*ends, atol=2e-4)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_EQUALITY
    mujoco.mj_step(model, data, 30)
    assert data.site("plate").xpos[2] < PLATE_HEIGHT - 0.3  # only the legs hold it up


def test_the_base_is_shaken_differently_in_each_episode_and_not_in_playback():
    env = jaxenv.make(
        "stewart-disturbed", engine="mujoco", start_speed=(0, 0), start_distance=(0, 0)
    )

    def path(env, key):
        states = states_under(env, np.zeros((100, 2)), key)
        return np.array([x.physics.qpos[:2] for x in states]), states[0].buffers.shake[0]

    (first, amplitude), (second, _) = (path(env, jax.random.key(seed)) for seed in (0, 1))
    np.testing.assert_allclose(np.abs(first[20:]).max(axis=0), amplitude, rtol=0.1)
    assert np.abs(first - second).max() > 0.02
    assert np.abs(path(env.replace(playback=True), KEY)[0]).max() < 1e-4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("panda-lift", {"robot": "go2"}, "arm"),
        ("panda-lift", {"actions": "torques"}, "joints"),
        ("panda-push", {"actions": "joints"}, "planar=False"),
        ("panda-lift", {"goal_height": (0.5, 0.2)}, "goal_height"),
        ("panda-cabinet", {"opening": 0.5}, "opening must be between 0 and 0.3"),
        ("rm65-cabinet", {"speed_limit": (0, 1)}, "speed_limit must be above 0"),
        ("panda-cabinet", {"handle_position": (0.6, 0, -1)}, "handle_position"),
        ("rm65-bounce", {"timestep": 0.005}, "timestep"),
        ("rm65-peg", {"clearance": 0}, "clearance"),
        ("rm65-bounce", {"bounces": 0}, "bounces must be at least 1"),
        ("stewart-balance", {"start_distance": (0, 2)}, "start_distance"),
        ("shadow-reorient", {"noise": {"cube": 0.1}}, "cube_position"),
    ],
)
def test_a_bad_option_is_refused_by_name(name, options, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.make(name, **options).reset(KEY)
