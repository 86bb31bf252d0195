"""Getting up and the handstand: their starts, and what counts as the posture."""

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY

import jaxenv

pytestmark = pytest.mark.usefixtures("quick_compiles")

STILL = np.zeros(12, np.float32)
NOSE_DOWN = (0.5**0.5, 0, 0.5**0.5, 0)


@pytest.fixture(scope="module")
def getup():
    return jaxenv.make("go2-getup", engine="mujoco", playback=True)


def test_drops_start_clear_of_the_floor_and_point_every_way(getup):
    task, data = getup.task, mujoco.MjData(getup.mj_model)
    qpos = jax.vmap(lambda key: task.begin(key, None).qpos)(jax.random.split(KEY, 2000))
    frames = []
    for data.qpos[:] in np.column_stack([qpos[x] for x in ("root", *task.robot.joint_names)]):
        mujoco.mj_fwdPosition(getup.mj_model, data)
        assert data.ncon == 0
        frames.append(data.xmat[1].copy())
    # Each entry of a uniform rotation is uniform between -1 and 1.
    quartiles = np.quantile(frames, (0.25, 0.5, 0.75), axis=0)
    assert np.abs(quartiles.T - (-0.5, 0, 0.5)).max() < 0.08


def test_a_dropped_robot_is_limp_and_then_obeys(getup):
    states, step = [getup.reset(KEY)] * 2, jax.jit(getup.step)
    for steps in range(52):
        assert np.array_equal(*(x.physics.qpos for x in states)) == (steps <= 50)
        states = [step(x, STILL + action) for x, action in zip(states, (0, 0.5), strict=True)]


def test_success_takes_two_seconds_on_the_feet_and_never_comes_on_the_back(getup):
    robot, step = getup.task.robot, jax.jit(getup.step)
    stand = np.tile(np.float32([0, 0, 0.08]), 4)  # the knees carry the weight
    for quat, expected in [((1, 0, 0, 0), [99]), ((0, 1, 0, 0), [])]:
        pose = {"root": [0, 0, robot.height, *quat], **robot.pose(robot.home)}
        state = getup.set_state(getup.reset(KEY), qpos=pose).replace(episode_steps=np.int32(50))
        successes = [(state := step(state, stand)).metrics["success"] for _ in range(120)]
        assert np.flatnonzero(successes)[:1] == pytest.approx(expected, abs=3)


def test_a_handstand_is_on_the_front_feet_and_tipping_over_ends_it():
    env = jaxenv.make("go2-handstand", engine="mujoco", playback=True)
    start, step = env.reset(KEY), jax.jit(env.step)
    poses = {
        (1, 0, 0, 0): (False, False),
        NOSE_DOWN: (True, False),
        (0.5**0.5, 0, -(0.5**0.5), 0): (False, False),
        (0.3, 0, 0.954, 0): (False, True),
    }
    for quat, expected in poses.items():
        state = step(env.set_state(start, qpos={"root": [0, 0, 0.55, *quat]}), STILL)
        assert (state.reward_terms["posture"] > 0, state.terminated) == expected


def test_a_biped_is_refused():
    with pytest.raises(ValueError, match="needs a quadruped"):
        jaxenv.make("go2-handstand", robot="g1")
