"""Tests that need four devices. `test_devices.py` runs them, by their engine's name."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, QUIET, TINY, Puck, assert_same, batch_reset, decode, idle, small

import jaxenv
from jaxenv.training import update
from jaxenv.training.plan import Plan

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")
on_mujoco = pytest.mark.parametrize("engine", ["mujoco"])
ALGORITHMS = ["ppo", "grpo", "sac"]


class Homing(Puck):
    """Pays for pushing toward the origin, from either side."""

    spread: float = 1.0
    lifetimes: tuple[int, int] = (3, 12)

    def reward_terms(self, before, now):
        return {"push": -jnp.sign(before.joint_pos("x")) * now.action[0]}


def _counting(obs, key, count):
    return jax.random.uniform(key, (1,), minval=-1), count + 1


def _shards(array):
    return [np.asarray(shard.data) for shard in array.addressable_shards]


def test_a_split_rollout_has_the_episodes_of_a_whole_one(engine):
    env = jaxenv.autoreset(jaxenv.make(Homing(), engine=engine))
    results = []
    for devices in (None, "all"):
        options = {"num_steps": 10, "memory": 0, "devices": devices}
        state, first = jaxenv.rollout(env, _counting, KEY, num_envs=8, **options)
        state, second = jaxenv.rollout(
            env, _counting, KEY, state=state, resume_memory=first.memory[-1], **options
        )
        results.append((state, first, second))
    assert_same(*results, atol=1e-5)
    assert [x.shape for x in _shards(state.reward)] == [(2,)] * 4
    assert [x.shape for x in _shards(second.reward)] == [(10, 2)] * 4
    assert first.done.any(axis=0).all()


@on_mujoco
def test_a_mesh_of_the_users_own_serves_inside_their_jit(engine):
    env = jaxenv.autoreset(jaxenv.make(Homing()))

    def rewards(key, devices=None):
        policy = jaxenv.random_policy(env)
        return jaxenv.rollout(env, policy, key, num_envs=8, num_steps=5, devices=devices)[1].reward

    with jax.set_mesh(mesh := jax.make_mesh((2, 2), ("a", "b"))):
        found = jax.jit(lambda: rewards(jax.random.key(0), mesh))()
    assert len(found.devices()) == 4
    np.testing.assert_allclose(np.asarray(found), rewards(KEY), atol=1e-6)


@on_mujoco
def test_a_mesh_with_explicit_axes_takes_a_whole_state_and_a_run(engine):
    env, mesh = jaxenv.autoreset(jaxenv.make(Homing())), jax.make_mesh((4,), ("x",))
    options = {"num_steps": 5, "state": batch_reset(env, 8)}
    found, expected = (jaxenv.rollout(env, idle, KEY, devices=x, **options) for x in (mesh, None))
    assert_same(found, expected, atol=1e-6)
    jaxenv.train(env, small("ppo"), total_steps=512, out="run", devices=mesh, **QUIET)
    assert jaxenv.resume("run", total_steps=1024, env=env, devices=mesh).step == 1024


@on_mujoco
def test_a_full_batch_update_is_that_of_one_device(engine):
    """So gradients, advantages, moments and the log's sums are all global."""
    env, results = jaxenv.make(Homing()), []
    for devices in (1, 4):
        plan = Plan(env, small("ppo", minibatches=1, epochs=2), devices=devices)
        learner = update.start(plan.algorithm, env, KEY, mesh=plan.mesh)
        for _ in range(2):
            learner, *told = update.update(plan.algorithm, env, learner, np.float32(0), plan.mesh)
        results.append((learner, told))
    assert_same(*results, atol=2e-4)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_replicas_stay_equal_and_learn(name, engine):
    env = jaxenv.make(Homing(), engine=engine)
    plan = Plan(env, small(name, soap=name == "ppo"), devices=4)
    learner = update.start(plan.algorithm, env, KEY, mesh=plan.mesh)
    for _ in range(25):
        learner, report, _ = update.update(plan.algorithm, env, learner, np.float32(0), plan.mesh)
    for leaf in jax.tree.leaves((learner.agent, learner.opt_state, report)):
        first, *others = _shards(leaf)
        assert len(others) == 3
        assert all((first == other).all() for other in others)
    assert report.sums["return"] / report.sums["length"] > 0.5  # 0 by chance


@on_mujoco
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_run_resumes_exactly_and_on_other_devices(name, engine):
    env = jaxenv.make(Homing())
    options = {"algorithm": small(name), "devices": 4, **QUIET}
    whole = jaxenv.train(env, total_steps=2048, out="whole", **options)
    jaxenv.train(env, total_steps=1024, out="run", **options)
    resumed = jaxenv.resume("run", total_steps=2048, env=env, progress=False)
    assert_same((resumed.policy, resumed.value), (whole.policy, whole.value))
    assert resumed.config["devices"] == 4

    fewer = 1 if name == "ppo" else 2
    run = jaxenv.resume("run", total_steps=12_800, env=env, devices=fewer, progress=False)
    assert json.loads(Path("run/config.json").read_text()).get("devices", 1) == fewer
    assert run.metrics[-1]["train/return"] / run.metrics[-1]["train/length"] > 0.5


@on_mujoco
@pytest.mark.parametrize(
    "algorithm",
    [small("a2c"), small("ppo", recurrent="gru", memory_size=4, minibatches=1, epochs=2)],
    ids=["own", "recurrent"],
)
def test_a_users_algorithm_and_a_memory_learn_on_four_devices_as_on_one(algorithm, engine):
    env = jaxenv.make(Homing())
    one, four = (jaxenv.train(env, algorithm, total_steps=1024, devices=x, **QUIET) for x in (1, 4))
    assert_same((four.policy, four.critic), (one.policy, one.critic), atol=1e-3)
    assert four.metrics[-1]["train/episodes"] == one.metrics[-1]["train/episodes"] > 0


@on_mujoco
def test_training_videos_show_envs_of_several_devices(engine):
    videos = jaxenv.Videos(episodes=10, **TINY)  # a device has 8
    env = jaxenv.make(Homing())
    jaxenv.train(
        env, small("ppo"), total_steps=512, out="run", devices=4, train_video=videos, **QUIET
    )
    films = {decode(path)[0].tobytes() for path in Path("run/videos").iterdir()}
    assert len(films) == 10


@on_mujoco
@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (small("ppo", num_envs=30), r"num_envs \(30\) .* 4 devices. Use 28 or 32"),
        (small("ppo", num_envs=12, unroll=3), "into equal minibatches. Use 8 or 16"),
        (small("grpo", num_envs=16), "into whole groups. Use 32,"),
        (small("sac", batch_size=66), r"batch_size \(66\) .* Use 64 or 68"),
    ],
)
def test_counts_that_do_not_divide_are_refused(algorithm, message, engine):
    env = jaxenv.make(Homing())
    with pytest.raises(ValueError, match=message):
        jaxenv.train(env, algorithm, out="run", devices=4)
    with pytest.raises(ValueError, match=r"num_envs \(6\) .* Use 4 or 8"):
        jaxenv.rollout(env, jaxenv.random_policy(env), KEY, num_envs=6, num_steps=1, devices=4)
    assert not Path("run").exists()
