"""Snapshots, offload and chunks of actions."""

import io
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, TINY, Puck, assert_same, batch_reset, decode

import jaxenv
from jaxenv.core.registry import registered

pytestmark = pytest.mark.usefixtures("quick_compiles")

STORED = Path(__file__).parent / "data" / "snapshot-v1.npz"


def advance(env, state, steps, seed=1):
    shape = (steps, *state.reward.shape, env.action_size)
    step = env.step
    for _ in state.reward.shape:
        step = jax.vmap(step)
    for action in np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32):
        state = step(state, action)
    return state


def round_trip(env, state, into=None):
    file = io.BytesIO()
    jaxenv.save_state(file, env, state)
    return jaxenv.load_state(io.BytesIO(file.getvalue()), into or env)


def edited(drop=(), **changes):
    arrays = {name: x for name, x in np.load(STORED).items() if name not in drop}
    np.savez("edited.npz", **arrays | changes)
    return "edited.npz"


@pytest.fixture(scope="module")
def go2():
    return jaxenv.autoreset(jaxenv.make("go2-joystick"))


@pytest.mark.parametrize("name", {type(registered(x)): x for x in jaxenv.list_tasks()}.values())
@pytest.mark.slow
def test_every_class_of_task_continues_bit_for_bit_through_a_reset(name):
    env = jaxenv.autoreset(jaxenv.make(name, episode_length=4))
    state = advance(env, env.reset(KEY), 2)
    jaxenv.save_state("a state", env, state)
    assert_same(advance(env, jaxenv.load_state("a state", env), 5), advance(env, state, 5))


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_batches_transforms_and_kinds_of_key_come_back_with_their_types(shape, impl):
    env = jaxenv.stack_observations(jaxenv.with_pixels(jaxenv.make(Puck()), width=8, height=6), 2)
    keys = jax.random.split(jax.random.key(0, impl=impl), np.prod(shape))
    state = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.vmap(env.reset)(keys))
    loaded = round_trip(env, state)
    assert_same(loaded, state)
    assert jax.tree.map(jax.typeof, loaded) == jax.tree.map(jax.typeof, state)


def test_model_values_from_set_state_are_kept():
    env = jaxenv.make(Puck())
    state = env.set_state(env.reset(KEY), model_params={"body_mass": [0.0, 3.0]})
    assert_same(advance(env, round_trip(env, state), 2), advance(env, state, 2))


def test_a_snapshot_moves_to_another_engine():
    env = jaxenv.make(Puck(speed=1.0))
    state, other = advance(env, env.reset(KEY), 2), env.replace(engine="mjx")
    assert_same(advance(other, round_trip(env, state, other), 3), advance(env, state, 3), 1e-5)


def test_a_snapshot_is_the_same_with_and_without_recording():
    env = jaxenv.make(Puck())
    start, actions = env.reset(KEY), jnp.ones((3, 1))
    recorded = jax.lax.scan(jaxenv.with_recording(env.step), start, actions)[0]
    plain = jax.lax.scan(lambda *x: (env.step(*x), None), start, actions)[0]
    jaxenv.save_state("recorded", env, recorded)
    jaxenv.save_state("plain", env, plain)
    assert list(np.load("recorded")) == list(np.load("plain"))
    assert_same(jaxenv.load_state("recorded", env), plain)


def test_a_stored_snapshot_of_format_1_loads_and_ignores_obsolete_fields(go2):
    state = jaxenv.load_state(edited(video_cnt=3, **{"buffers/old": np.ones(2)}), go2)
    assert state.episode_steps.tolist() == [10, 10]
    assert_same(state.physics.qpos, np.load(STORED)["physics/qpos"])
    assert not advance(go2, state, 2).diverged.any()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (lambda: edited(drop=["buffers/air_time"]), "buffers/air_time is missing"),
        (lambda: edited(drop=["model_params/body_mass"]), "body_mass is missing"),
        (lambda: edited(drop=["task"]), "not from save_state"),
        (lambda: edited(action=np.zeros((2, 3))), r"action is float64 of shape \(2, 3\)"),
        (lambda: edited(task="walker-walk"), "of the task 'walker-walk', not 'go2-joystick'"),
        (lambda: edited(dt=0.04), "control period"),
        (lambda: edited(reward=np.zeros(2)), "64-bit"),
        (lambda: edited(format_version=3), "version 3.*upgrade"),
        (lambda: edited(action=np.array([print])), "damaged"),
        (lambda: io.BytesIO(STORED.read_bytes()[:-30]), "truncated"),
        (lambda: io.BytesIO(b""), "truncated"),
        (lambda: io.BytesIO(2 * STORED.read_bytes()), "a file of its own"),
        (lambda: io.StringIO(), "binary mode"),
    ],
)
def test_a_snapshot_that_cannot_continue_says_why(go2, file, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxenv.load_state(file(), go2)


def test_a_stored_snapshot_of_format_2_loads_and_knows_its_model():
    env, path = jaxenv.make("cartpole-classic"), STORED.with_name("snapshot-v2.npz")
    np.testing.assert_allclose(
        jaxenv.load_state(path, env).physics.qvel, [0.200741, -0.237882], 1e-5
    )

    class Heavy(type(env.task)):
        def scene(self):
            (spec := super().scene()).option.gravity[2] = -20
            return spec

    with pytest.raises(ValueError, match="gravity"):
        jaxenv.load_state(path, jaxenv.make(Heavy(name="cartpole-classic")))


def test_saving_overwrites_only_when_asked_and_refuses_another_envs_state(go2):
    env = jaxenv.make(Puck())
    first, second = env.reset(KEY), env.reset(jax.random.key(1))
    jaxenv.save_state("state", env, first)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        jaxenv.save_state("state", env, second)
    assert_same(jaxenv.load_state("state", env), first)
    jaxenv.save_state("state", env, second, overwrite=True)
    assert_same(jaxenv.load_state("state", env), second)
    with pytest.raises(ValueError, match="does not fit the env"):
        jaxenv.save_state("other", go2, first)
    assert list(Path().iterdir()) == [Path("state")]


def test_offload_frees_every_buffer_and_onload_goes_on_without_a_compile():
    env = jaxenv.autoreset(jaxenv.make(Puck()))
    step, action = jax.jit(jax.vmap(env.step)), np.ones((137, 1), np.float32)
    expected = jax.device_get(step(step(batch_reset(env, 137), action), action).physics.qpos).copy()
    state = step(batch_reset(env, 137), action)
    types, parked = jax.tree.map(jax.typeof, state), jaxenv.offload(state)
    assert not [x for x in jax.live_arrays() if x.shape[:1] == (137,)]
    with pytest.raises(ValueError, match="already"):
        jaxenv.offload(state)
    for _ in range(2):
        state = jaxenv.onload(parked)
        assert jax.tree.map(jax.typeof, state) == types
        assert_same(step(state, action).physics.qpos, expected)
    assert step._cache_size() == 1


@pytest.mark.slow
def test_onload_restores_the_sharding_or_takes_another_device():
    script = """
import jax, jaxenv, numpy as np
env = jaxenv.make("cartpole-classic")
mesh = jax.sharding.Mesh(jax.devices(), "envs")
sharding = jax.NamedSharding(mesh, jax.P("envs"))
state = jax.device_put(jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 4)), sharding)
words = np.array(jax.random.key_data(state.key))
parked = jaxenv.offload(state)
state = jaxenv.onload(parked)
assert all(leaf.sharding == sharding for leaf in jax.tree.leaves(state))
assert (jax.random.key_data(state.key) == words).all()
device = jax.devices()[1]
assert all(x.devices() == {device} for x in jax.tree.leaves(jaxenv.onload(parked, device)))
"""
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=variables)


def test_recording_across_offloads_loses_and_overwrites_no_video():
    env = jaxenv.autoreset(jaxenv.make(Puck(episode_length=4)))
    body, state = jaxenv.with_recording(env.step), env.reset(KEY)
    for _ in range(2):  # as a worker that is rebuilt would, each makes its own Recorder
        with jaxenv.Recorder(env, "videos", frame_stride=1, **TINY) as recorder:
            for _ in range(4):
                state, trace = jax.lax.scan(body, state, jnp.zeros((2, 1)))
                recorder.add(trace)
                state = jaxenv.onload(jaxenv.offload((state, trace)))[0]
    assert [len(decode(path)[0]) for path in Path("videos").iterdir()] == [5] * 4


@pytest.mark.parametrize("resets", [False, True])
def test_a_chunk_equals_single_steps_and_resets_only_at_its_end(resets, engine):
    plain = jaxenv.make(Puck(lifetimes=(2, 9)), engine=engine)
    env, start = jaxenv.autoreset(plain) if resets else plain, batch_reset(plain, 16)
    actions = jax.random.uniform(KEY, (16, 5, 1), minval=-1, maxval=1)
    state, steps = jax.vmap(jaxenv.step_chunk, (None, 0, 0))(env, start, actions)

    single = start
    for k in range(5):
        single = jax.vmap(plain.step)(single, actions[:, k])
        assert_same(jax.tree.map(lambda x, k=k: x[:, k], steps), single, atol=1e-6)
    lifetime = start.buffers.lifetime
    assert 0 < (lifetime < 5).sum() < 16
    assert_same(steps.reward.sum(axis=1), np.minimum(lifetime, 5))
    assert_same((state.done, state.final.episode_steps), (lifetime <= 5, np.minimum(lifetime, 5)))
    assert_same(state.episode_steps == 0, state.done & resets)
    fresh = jax.vmap(plain.restart)(single, single.done & resets)
    assert_same((state.obs, state.buffers), (fresh.obs, fresh.buffers), atol=1e-6)


@pytest.mark.parametrize("shape", [(1,), (0, 1), (3, 2), ()])
def test_a_chunk_of_the_wrong_shape_says_the_right_one(shape):
    env = jaxenv.make(Puck())
    with pytest.raises(ValueError, match=r"\(K, 1\)"):
        jaxenv.step_chunk(env, env.reset(KEY), jnp.zeros(shape))
