"""The tracking task, and the clip that it comes with."""

import jax
import mujoco
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation
from toys import KEY, assert_same, small

import jaxenv
from jaxenv.core.lifecycle import view
from jaxenv.robots import G1
from jaxenv.storage.definitions import earlier_options
from jaxenv.tasks.locomotion.failures import Failures
from jaxenv.training.videos import RunVideos

pytestmark = pytest.mark.usefixtures("quick_compiles")

IDLE = np.zeros(29, np.float32)
LAST = 700


@pytest.fixture(scope="module")
def env():
    return jaxenv.make("g1-track", engine="mujoco", playback=True, start_time=5.2)


def at(env, frame, **changes):
    state, clip = env.reset(KEY), env.task.clip
    buffers = state.buffers.replace(frame=frame)
    state = env.set_state(state, qpos=clip.qpos[frame], qvel=clip.qvel[frame], buffers=buffers)
    return state.replace(**changes)


def test_the_routine_keeps_to_the_joints_ranges_and_its_feet_neither_slide_nor_sink(env):
    model, qpos = env.mj_model, env.task.clip.qpos
    assert (np.clip(qpos[:, 7:], *model.jnt_range[1:].T) == qpos[:, 7:]).all()
    data, soles = mujoco.MjData(model), []
    for data.qpos[:] in qpos:
        mujoco.mj_kinematics(model, data)
        soles.append([data.geom(name).xpos - (0, 0, 0.018) for name in env.task.robot.soles])
    heights, moves = np.array(soles)[..., 2], np.linalg.norm(np.diff(soles, axis=0), axis=-1)
    assert -0.004 < heights.min() <= heights.min(axis=1).max() < 0.002
    assert moves[(heights[1:] < -0.001) & (heights[:-1] < -0.001)].max() < 0.002
    assert heights.max() > 0.05
    assert qpos[-1, 0] > 1
    assert np.ptp(qpos[:, 2]) > 0.15


def raw_terms(env, state):
    now = view(env._layers.engine, state)
    return {name: float(x) for name, x in env.task.reward_terms(now, now).items()}


def test_the_clips_own_pose_scores_full_and_links_are_compared_from_the_robots_place(env):
    state = at(env, 290)
    perfect = raw_terms(env, state)
    assert {name for name, x in perfect.items() if x < 0.99} == {"action_rate", "torque"}

    qpos = np.array(state.physics.qpos)
    turn = Rotation.from_euler("z", 0.4) * Rotation.from_quat(qpos[3:7], scalar_first=True)
    qpos[0], qpos[3:7] = qpos[0] + 0.3, turn.as_quat(scalar_first=True)
    moved = raw_terms(env, env.set_state(state, qpos=qpos))
    assert (moved["link_positions"], moved["link_rotations"]) == pytest.approx((1, 1), abs=1e-4)
    assert (moved["base_position"], moved["base_rotation"]) == pytest.approx(
        [1 / np.e] * 2, rel=0.02
    )
    bent = raw_terms(env, env.set_state(state, qpos={"waist_yaw_joint": 1.0}))
    assert max(bent["link_positions"], bent["link_rotations"]) < 0.7


def test_a_failure_counts_where_it_happened_and_a_time_out_or_the_clips_end_does_not(env):
    lost = env.step(env.set_state(at(env, 260), qpos={"root": [0, 0, 1.5, 1, 0, 0, 0]}), IDLE)
    assert (lost.terminated, lost.metrics["success"]) == (True, 0)
    counts = env.restart(lost).persistent.counts
    assert_same(counts, np.eye(14)[5])

    known = {"persistent": Failures(counts)}
    timed_out = env.step(
        at(env, 260, episode_steps=np.int32(env.episode_length - 1), **known), IDLE
    )
    finished = env.step(at(env, LAST - 1, **known), IDLE)
    assert (timed_out.truncated, timed_out.terminated, finished.terminated) == (True, False, True)
    for state in (timed_out, finished):
        assert state.metrics["success"] == 1
        assert_same(state.persistent.counts, counts)
    assert env.step(at(env, 260), IDLE).metrics["success"] == 0


def test_staying_behind_the_clip_or_on_both_feet_in_its_steps_is_a_failure(env):
    def is_lost(env, qpos):
        state = env.set_state(at(env, 287), qpos=qpos)  # at the top of a step
        return bool(env.task.terminated(view(env._layers.engine, state)))

    clip = env.task.clip.qpos
    near, behind, standing = np.array(clip[[287, 287, 0]])
    near[0] -= 0.25
    behind[0] -= 0.35
    standing[:2] = clip[287, :2]
    assert [is_lost(env, x) for x in (near, behind, standing)] == [False, True, True]
    earlier = env.replace(**earlier_options(vars(env.task)))
    assert [is_lost(earlier, x) for x in (behind, standing)] == [False, False]


def test_a_users_own_track_fails_a_robot_that_leaves_out_a_jump_or_a_turn(env):
    still = np.array(env.task.clip.qpos[0])
    clip = np.tile(still, (30, 1))
    clip[:10, 2] += 0.2
    clip[20:, 3:7] = np.cos(0.5), 0, 0, np.sin(0.5)
    np.savetxt("hop.csv", clip[:, [0, 1, 2, 4, 5, 6, 3, *range(7, 36)]], delimiter=",")
    task = jaxenv.tasks.Track(robot=G1, links=("pelvis",), motion="hop.csv", motion_fps=50)
    own = jaxenv.make(task, engine="mujoco")

    def is_lost(frame, qpos):
        state = own.set_state(at(own, frame), qpos=qpos)
        return bool(own.task.terminated(view(own._layers.engine, state)))

    assert [is_lost(frame, still) for frame in (5, 15, 25)] == [True, False, True]
    assert not any(is_lost(frame, clip[frame]) for frame in (5, 25))


def test_starts_cover_the_clip_and_come_more_often_where_it_fails():
    task, keys = jaxenv.make("g1-track").task, jax.random.split(KEY, 4000)

    def frames(counts):
        return jax.vmap(lambda key: task.begin(key, Failures(counts)).buffers.frame)(keys)

    even = frames(np.zeros(14))
    assert (even.min(), even.max()) == (0, LAST - 1)
    assert stats.chisquare(np.bincount(even // 50)).pvalue > 1e-3
    shares = np.bincount(frames(8.0 * np.eye(14)[9]) // 50) / 4000
    assert shares[9] > shares[8] > 5 * np.delete(shares, [8, 9]).max()
    assert shares.min() > 0.015


def test_a_start_can_be_pinned_within_the_clip(env):
    assert_same(env.reset(KEY), at(env, 260), atol=1e-5)
    assert env.replace(start_time=None).reset(KEY).buffers.frame == 0
    with pytest.raises(ValueError, match="within the clip's 14 s"):
        jaxenv.make("g1-track", start_time=20)


@pytest.mark.slow
def test_a_runs_evaluation_video_begins_at_the_clips_start(env, monkeypatch):
    saved = []
    monkeypatch.setattr(RunVideos, "save", lambda self, episodes, step: saved.extend(episodes))
    short, ppo = (
        jaxenv.make("g1-track", engine="mujoco", episode_length=3),
        small("ppo", num_envs=4, unroll=2),
    )
    jaxenv.train(short, ppo, total_steps=8, eval_episodes=2, progress=False)
    assert saved
    for episode in saved:
        np.testing.assert_allclose(episode.qpos[0, 7:], env.task.clip.qpos[0, 7:], atol=0.061)
        np.testing.assert_allclose(episode.qpos[0, :2], env.task.clip.qpos[0, :2], atol=1e-6)
