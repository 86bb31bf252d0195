"""What is recorded, and how it is cut into episodes."""

import os
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, TINY, Puck, assert_same, batch_reset, decode, idle, puck_x

import jaxenv
from jaxenv.render import video_writer
from jaxenv.render.renderer import Renderer


@pytest.fixture(scope="module")
def env():
    return jaxenv.autoreset(jaxenv.make(Puck(spread=0.3, speed=1.5, lifetimes=(2, 11))))


def scan(env, state, steps, **options):
    body = jaxenv.with_recording(jax.vmap(env.step), **options)
    return jax.lax.scan(body, state, jnp.zeros((steps, len(state.reward), 1)))


def test_every_episode_is_saved_whole_with_its_terminal_frame_last(env, tmp_path):
    recording = jaxenv.record(env, idle, KEY, num_envs=3, episodes_per_env=2)
    paths, episodes = recording.save("videos", frame_stride=1, **TINY), recording.episodes()
    assert [path.name for path in paths] == [
        f"Puck_env{e}_ep{i}.mp4" for e in range(3) for i in (0, 1)
    ]
    assert sorted((tmp_path / "videos").iterdir()) == [path.absolute() for path in paths]
    assert len({episode.length for episode in episodes}) > 2  # so resets fall inside other videos
    for path, episode in zip(paths, episodes, strict=True):
        start = episode.qpos[0, 0]
        assert episode.done
        assert abs(start) <= 0.3
        expected = start + 1.5 * env.dt * np.arange(episode.length + 1)
        assert_same(puck_x(decode(path)[0]), expected, atol=0.05)


def test_recording_changes_no_result(env, engine):
    env = env.replace(engine=engine)
    policy = jaxenv.random_policy(env)
    _, taken = jaxenv.rollout(env, policy, KEY, num_envs=4, num_steps=30)
    by_steps = jaxenv.record(env, policy, KEY, num_envs=4, num_steps=30)
    assert_same(
        by_steps.trace.unpack().after.placement.qpos[..., 0], taken.final_obs["policy"][..., 0]
    )
    by_episodes = jaxenv.record(env, policy, KEY, num_envs=4)
    assert_same(by_episodes.episode(3).qpos, by_steps.episode(3).qpos)
    lengths = jaxenv.evaluate(env, policy, KEY, episodes=4).lengths
    assert [episode.length for episode in by_episodes.episodes()] == lengths.tolist()


def test_the_order_of_transforms_does_not_matter_to_a_recording():
    plain = jaxenv.make(Puck(speed=1.0, lifetimes=(2, 11)))
    envs = [
        jaxenv.repeat_action(plain, 2),
        jaxenv.repeat_action(jaxenv.autoreset(plain), 2),
        jaxenv.stack_observations(jaxenv.autoreset(jaxenv.repeat_action(plain, 2)), 2),
    ]
    first, *others = (jaxenv.record(env, idle, KEY, episodes_per_env=3) for env in envs)
    assert len(first.episodes()) == 3
    for other in others:
        assert_same([e.qpos for e in other.episodes()], [e.qpos for e in first.episodes()])
    assert decode(first.save(".", **TINY)[0])[1] == 5


@pytest.mark.parametrize(
    ("choice", "kept"),
    [
        ({"envs": [37, 5]}, [37, 5]),
        ({"max_envs": 2}, [0, 1]),
        ({"envs": [9, 8, 7], "max_envs": 1}, [9]),
    ],
)
def test_exactly_the_chosen_envs_are_kept_and_drawn(env, choice, kept):
    everything = jaxenv.record(env, idle, KEY, num_envs=40)
    recording = jaxenv.record(env, idle, KEY, num_envs=40, **choice)
    assert recording.trace.unpack().reward.shape[1] == len(kept)
    for index, path in zip(kept, recording.save(".", **TINY), strict=True):
        assert f"_env{index}_" in path.name
        assert_same(puck_x(decode(path)[0]), everything.episode(index).qpos[:, 0], atol=0.05)


def test_record_can_be_jitted(env):
    recording = jax.jit(lambda env, key: jaxenv.record(env, idle, key, episodes_per_env=2))(
        env, KEY
    )
    expected = jaxenv.record(env, idle, KEY, episodes_per_env=2).episode(index=1)
    assert_same(recording.episode(env=0, index=-1).frames(**TINY), expected.frames(**TINY))


def test_a_fixed_number_of_steps_marks_the_unfinished_episode():
    env = jaxenv.make(Puck(lifetimes=(3, 3)))
    paths = jaxenv.record(jaxenv.autoreset(env), idle, KEY, num_steps=5).save(".", **TINY)
    assert [path.stem for path in paths] == ["Puck_env0_ep0", "Puck_env0_ep1_unfinished"]
    assert [len(decode(path)[0]) for path in paths] == [4, 3]
    assert [e.length for e in jaxenv.record(env, idle, KEY, num_steps=9).episodes()] == [3]


def test_the_filter_keeps_every_success_however_it_ended(env):
    recording = jaxenv.record(env, idle, KEY, num_envs=16, num_steps=21)
    episodes = recording.episodes()
    successes, failures = recording.episodes("success"), recording.episodes("failure")
    assert [repr(e) for e in successes] == [repr(e) for e in episodes if e.length >= 4]
    assert [repr(e) for e in failures] == [repr(e) for e in episodes if e.length < 4 and e.done]
    assert {(e.terminated, e.done) for e in successes} == {(1, 1), (0, 1), (0, 0)}
    assert len(recording.save(".", only="failure", **TINY)) == len(failures) > 0


def test_with_recording_wraps_a_scan_body_and_leaves_its_results_alone(env):
    def body(carry, action):
        state = env.step(carry["state"], action)
        return {"state": state, "total": carry["total"] + state.reward}, state.done

    inputs = {"state": env.reset(KEY), "total": jnp.zeros(())}, jnp.ones((20, 1))
    carry, (done, trace) = jax.lax.scan(jaxenv.with_recording(body), *inputs)
    assert_same((carry, done), jax.lax.scan(body, *inputs))
    ends = np.cumsum([e.length for e in jaxenv.Recording(env, trace).episodes() if e.done])
    assert_same(ends, np.flatnonzero(done) + 1)


def test_a_restart_between_recorded_steps_begins_a_new_episode():
    env = jaxenv.make(Puck(speed=1.0, lifetimes=(3, 3)))
    step = jaxenv.with_recording(env.step)

    def body(state, interrupt):
        return step(env.restart(state, state.done | interrupt), jnp.zeros(1))

    _, trace = jax.lax.scan(body, env.reset(KEY), jnp.arange(8) == 5)
    episodes = jaxenv.Recording(env, trace).episodes()
    assert [(e.length, e.done) for e in episodes] == [(3, True), (2, False), (3, True)]
    assert all(abs(e.qpos[0, 0]) <= 0.01 for e in episodes)


@pytest.mark.parametrize("steps_per_call", [1, 2])
def test_a_step_function_that_hides_frames_is_refused(steps_per_call):
    env = jaxenv.make(Puck(lifetimes=(3, 3)))

    def body(state, action):
        for _ in range(steps_per_call):
            state = env.step(state, action)
        return env.restart(state, state.done)

    _, trace = jax.lax.scan(jaxenv.with_recording(body), env.reset(KEY), jnp.zeros((6, 1)))
    with pytest.raises(ValueError, match=r"exactly one env\.step"):
        jaxenv.Recording(env, trace).episodes()


@pytest.mark.parametrize("seed", range(3))
def test_a_recorder_joins_chunks_of_any_sizes_into_the_same_episodes(env, seed):
    _, trace = scan(env, batch_reset(env, 3, jax.random.key(seed)), 17, envs=[2, 0])
    expected = jaxenv.Recording(env, trace).save("whole", **TINY)
    cuts = [0, *sorted(np.random.default_rng(seed).integers(0, 17, 5)), 17]
    with jaxenv.Recorder(env, "chunks", **TINY) as recorder:
        for chunk in map(slice, cuts, cuts[1:]):
            recorder.add(jax.tree.map(lambda x, chunk=chunk: x[chunk], trace))
    found = {path.name: path.read_bytes() for path in recorder.paths}
    assert found == {path.name: path.read_bytes() for path in expected}


def test_a_recorder_takes_single_steps_and_saves_each_episode_as_it_ends():
    env = jaxenv.autoreset(jaxenv.make(Puck(lifetimes=(2, 2))))
    step, state, saved = jaxenv.with_recording(env.step), env.reset(KEY), []
    with jaxenv.Recorder(env, ".", **TINY) as recorder:
        for _ in range(4):
            state, trace = step(state, np.zeros(1))
            recorder.add(trace)
            saved.append(len(recorder.paths))
    assert (saved, len(recorder.paths)) == ([0, 1, 1, 2], 2)
    with pytest.raises(RuntimeError, match="with block"):
        recorder.add(trace)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_recorder_saves_what_it_holds_when_the_block_fails(error):
    env = jaxenv.make(Puck())
    recorder = jaxenv.Recorder(env, ".", **TINY)

    def fail():
        with recorder:
            recorder.add(scan(env, batch_reset(env, 2), 3)[1])
            raise error

    with pytest.raises(error):
        fail()
    assert [path.stem for path in recorder.paths] == [f"Puck_env{e}_ep0_unfinished" for e in (0, 1)]
    assert [len(decode(path)[0]) for path in recorder.paths] == [4, 4]


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_while_encoding_loses_nothing(presses, monkeypatch, tmp_path):
    env = jaxenv.autoreset(jaxenv.make(Puck(lifetimes=(3, 3))))
    trace, paint, calls = scan(env, batch_reset(env, 1), 7)[1], Renderer.__call__, []

    def interrupted(*arguments):
        calls.append(None)
        for _ in range(presses if len(calls) == 2 else 0):
            os.kill(os.getpid(), signal.SIGINT)
        return paint(*arguments)

    monkeypatch.setattr(Renderer, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt), jaxenv.Recorder(env, ".", **TINY) as recorder:
        recorder.add(trace)
    assert [len(decode(path)[0]) for path in sorted(tmp_path.iterdir())] == [4, 4, 2]


@pytest.mark.slow
def test_a_terminals_ctrl_c_during_the_last_saves_loses_nothing(tmp_path):
    script = f"""
import os, signal, time, jax, jax.numpy as jnp, jaxenv
from jaxenv.render.renderer import Renderer
signal.signal(signal.SIGINT, signal.default_int_handler)
paint, calls = Renderer.__call__, []
def interrupted(*arguments):
    calls.append(None)
    if len(calls) == 3:
        os.killpg(0, signal.SIGINT)  # this process and its ffmpeg, in their own session
        time.sleep(0.5)
    return paint(*arguments)
Renderer.__call__ = interrupted
env = jaxenv.make("cartpole-balance")
state = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 2))
with jaxenv.Recorder(env, ".", frame_stride=1, **{TINY}) as recorder:
    body = jaxenv.with_recording(jax.vmap(env.step))
    recorder.add(jax.lax.scan(body, state, jnp.zeros((5, 2, 1)))[1])
"""
    command = [sys.executable, "-c", script]
    assert (
        b"KeyboardInterrupt"
        in subprocess.run(command, start_new_session=True, capture_output=True).stderr
    )
    assert [len(decode(path)[0]) for path in tmp_path.iterdir()] == [6, 6]


def test_an_episode_that_cannot_be_saved_does_not_block_the_others(env, monkeypatch):
    trace = scan(env, batch_reset(env, 3), 16)[1]
    lengths = [episode.length for episode in jaxenv.Recording(env, trace).episodes()]
    monkeypatch.setattr(video_writer, "MOST_BYTES_IN_MEMORY", 4 * 96 * 48 * max(lengths))
    recorder = jaxenv.Recorder(env, ".", format="gif", **TINY)
    with pytest.raises(ValueError, match="the limit is"), recorder:
        recorder.add(trace)
    assert len(recorder.paths) == sum(length < max(lengths) for length in lengths) > 0


def test_a_recorder_follows_changing_choices_of_envs_and_refuses_mixed_ones():
    env = jaxenv.make(Puck())
    with jaxenv.Recorder(env, ".", **TINY) as recorder:
        state, trace = scan(env, batch_reset(env, 3), 2)
        recorder.add(trace)
        state, trace = scan(env, state, 3, envs=[1])
        recorder.add(trace)
        with pytest.raises(ValueError, match="put the vmap inside"):
            recorder.add(jax.vmap(jaxenv.with_recording(env.step))(state, np.zeros((3, 1)))[1])
    assert [len(decode(path)[0]) for path in recorder.paths] == [3, 6, 3]


def test_an_episode_has_its_numbers_and_a_plot_of_them(env):
    term = jaxenv.Term(lambda before, now: now.steps, weight=-0.5)
    episode = jaxenv.record(env.replace(extra_terms={"$late": term}), idle, KEY).episode()
    steps = np.arange(1, episode.length + 1)
    assert_same(episode.reward_terms, {"alive": steps**0, "$late": -0.5 * steps})
    assert episode.episode_return == episode.rewards.sum() == (1 - 0.5 * steps).sum()
    figure = episode.plot_terms()
    figure.savefig("terms.png")
    lines = {axes.get_title(): axes.lines[0].get_xydata().T for axes in figure.axes}
    assert list(lines) == ["reward (total)", "$late", "alive"]
    assert_same(lines["$late"], np.array([env.dt * steps, -0.5 * steps]), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes_per_env": 1, "num_steps": 5}, "not both"),
        ({"num_envs": 4, "envs": [4]}, "from 0 to 3"),
        ({"num_envs": 4, "envs": [1, 1]}, "different indices"),
        ({"num_envs": 4, "envs": 2}, "max_envs"),
        ({"max_envs": 0}, "at least 1"),
        ({"num_envs": 10**9}, "the limit is 1"),
    ],
)
def test_bad_arguments_are_refused(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxenv.record(env, idle, KEY, **options)


def test_an_episode_that_was_not_recorded_is_refused(env):
    recording = jaxenv.record(env, idle, KEY, num_envs=4, envs=[2])
    with pytest.raises(IndexError, match=r"These were: \[2\]"):
        recording.episode(env=0)
    with pytest.raises(IndexError, match="has 1 episodes"):
        recording.episode(index=1)
