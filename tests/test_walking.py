"""The tasks that walk at a commanded velocity: joystick and navigation."""

import jax
import numpy as np
import pytest
from toys import KEY, assert_same

import jaxenv
from jaxenv.sim2real import Command

pytestmark = pytest.mark.usefixtures("quick_compiles")

STAND = np.zeros(12, np.float32)
COMMAND_IN_OBS, ACTION_IN_OBS = slice(42, 45), slice(30, 42)


@pytest.fixture(scope="module")
def env():
    return jaxenv.make("go2-joystick", engine="mujoco")


def commanded(env, velocity, time_left=100.0):
    state = env.reset(KEY)
    command = state.buffers.command.replace(velocity=np.float32(velocity), time_left=time_left)
    return env.set_state(state, buffers=state.buffers.replace(command=command))


def test_the_state_is_small(env):
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(env.reset(KEY))) <= 5000


def test_the_reward_scores_the_old_command_and_the_observation_shows_the_new(env):
    action = np.linspace(-0.5, 0.5, 12, dtype=np.float32)
    lasting, expiring = (env.step(commanded(env, (3, 0, 0), t), action) for t in (100.0, 0.01))
    assert_same(expiring.reward_terms, lasting.reward_terms)
    assert_same(lasting.obs["policy"][COMMAND_IN_OBS], np.array([3, 0, 0]))
    assert_same(expiring.obs["policy"][COMMAND_IN_OBS], expiring.buffers.command.velocity)
    assert abs(expiring.buffers.command.velocity[0]) <= 1
    assert 3 <= expiring.buffers.command.time_left <= 8
    assert_same(expiring.obs["policy"][ACTION_IN_OBS], action)


def test_air_time_counts_the_drop_and_a_zero_action_stands(env):
    state = env.set_state(commanded(env, (0, 0, 0)), qpos={"root": [0, 0, 0.45, 1, 0, 0, 0]})
    air_times = []
    for _ in range(100):
        state = env.step(state, STAND)
        air_times.append(state.buffers.air_time)
    free_fall = np.sqrt(2 * (0.45 - env.task.robot.height) / 9.81)
    np.testing.assert_allclose(np.max(air_times, axis=0), free_fall, atol=0.05)
    assert not state.buffers.air_time.any()
    assert not state.done
    assert state.reward_terms["gait"] == env.task.weights["gait"]
    assert state.metrics["velocity_error"] < 0.02


def test_a_fall_terminates_and_costs(env):
    on_its_side = [0, 0, 0.5, np.cos(0.6), np.sin(0.6), 0, 0]
    state = env.step(env.set_state(env.reset(KEY), qpos={"root": on_its_side}), STAND)
    assert (state.terminated, state.diverged, state.reward_terms["fall"]) == (True, False, -10)


@pytest.mark.slow
def test_every_term_is_alive_and_random_actions_never_diverge(env):
    policy = jaxenv.random_policy(env)
    _, steps = jaxenv.rollout(jaxenv.autoreset(env), policy, KEY, num_envs=128, num_steps=300)
    assert [name for name, term in steps.reward_terms.items() if not term.any()] == []
    assert not steps.diverged.any()


def commands_over(env, state, steps):
    step = jax.jit(lambda state, _: (env.step(state, STAND), state.obs["policy"][COMMAND_IN_OBS]))
    return np.unique(jax.lax.scan(step, state, length=steps)[1], axis=0).tolist()


def test_a_pinned_or_steered_command_is_not_drawn_again(env):
    restless = env.replace(command_duration=(0.05, 0.05))
    pinned = jaxenv.autoreset(restless.replace(command=(0.5, 0, -0.25), episode_length=7))
    assert len(commands_over(restless, restless.reset(KEY), 20)) > 4
    assert commands_over(pinned, pinned.reset(KEY), 20) == [[0.5, 0, -0.25]]
    for steered in (restless, pinned):
        state = steered.step(steered.reset(KEY), STAND)
        buffers = state.buffers.replace(command=Command.held((0, 0.125, 0)))
        assert commands_over(steered, steered.set_state(state, buffers=buffers), 6) == [
            [0, 0.125, 0]
        ]


@pytest.fixture(scope="module")
def navigate():
    return jaxenv.make("anymal-navigate", engine="mujoco", playback=True, goal=(0, 0, 0))


def placed(env, x, y, heading):
    state, half = env.reset(KEY), heading / 2
    qpos = [x, y, env.task.robot.height, np.cos(half), 0, 0, np.sin(half), *env.task.robot.home]
    return env.set_state(state, qpos=qpos, qvel=np.zeros(18))


def test_the_goal_is_seen_from_the_robot_and_the_command_leads_there(navigate):
    state = navigate.step(placed(navigate, 3, 0, np.pi / 2), STAND)  # the goal is to its left
    np.testing.assert_allclose(state.obs["policy"][-4:], [0, 3, -1, 0], atol=0.01)
    np.testing.assert_allclose(state.buffers.command.velocity, [0, 0.5, 1], atol=0.01)


@pytest.mark.parametrize(
    ("x", "heading", "is_there"), [(0.25, 0.22, True), (0.35, 0, False), (0, 0.3, False)]
)
def test_success_takes_a_second_of_standing_within_both_tolerances(navigate, x, heading, is_there):
    state, successes = placed(navigate, x, 0, heading), []
    for _ in range(100):
        state = navigate.step(state, STAND)
        successes.append(bool(state.metrics["success"]))
    assert not any(successes[:49])
    assert successes[-1] == is_there
    assert state.reward_terms["at_goal"] == is_there
    assert navigate.restart(state).buffers.stood_for == 0


def test_on_stairs_the_command_leads_up_them_whichever_way_the_robot_faces():
    env = jaxenv.make("go1-stairs", engine="mujoco", command=(0.6, 0, 0), playback=True)
    state = env.reset(KEY)
    for turn in (0.2, -2.0, 1.5):
        qpos = state.physics.qpos.at[3:7].set([np.cos(turn / 2), 0, 0, np.sin(turn / 2)])
        state = env.step(env.set_state(state, qpos=qpos), np.zeros(12, np.float32))
        w, x, y, z = np.array(state.physics.qpos[3:7])
        heading = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        expected = 0.6 * np.cos(heading), -0.6 * np.sin(heading), np.clip(-2 * heading, -1, 1)
        np.testing.assert_allclose(state.buffers.command.velocity, expected, atol=1e-5)
    with pytest.raises(ValueError, match="heading decides"):
        env.replace(command=(0.6, 0, 0.5))
