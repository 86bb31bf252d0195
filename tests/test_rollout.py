"""`rollout`, `evaluate` and policies."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, Puck, assert_same, batch_reset, idle

import jaxenv

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.fixture(scope="module")
def env():
    return jaxenv.make(Puck(lifetimes=(2, 11)))


def counting(obs, key, memory):
    return memory[None] / 100, memory + 1


def test_transitions_replay_as_single_steps(env):
    env = jaxenv.autoreset(env)
    state = batch_reset(env, 5)
    last, taken = jaxenv.rollout(env, jaxenv.random_policy(env), KEY, state=state, num_steps=20)
    assert taken.action.shape == (20, 5, 1)
    assert taken.terminated.any()
    assert taken.truncated.any()
    for t in range(20):
        step = jax.tree.map(lambda x, t=t: x[t], taken)
        assert_same(step.obs, state.obs)
        state = jax.vmap(env.step)(state, step.action)
        found = step.final_obs, step.reward, step.reward_terms, step.terminated, step.truncated
        assert_same(
            found,
            (state.final.obs, state.reward, state.reward_terms, state.terminated, state.truncated),
        )
    assert_same(last, state)


def test_without_autoreset_each_env_runs_one_episode(env):
    state, taken = jaxenv.rollout(env, idle, KEY, num_envs=16, num_steps=20)
    assert_same(taken.reward.sum(axis=0), np.minimum(state.buffers.lifetime, 8))


def test_the_random_policy_fills_the_action_range(env):
    _, taken = jaxenv.rollout(env, jaxenv.random_policy(env), KEY, num_envs=50, num_steps=100)
    assert np.quantile(taken.action, [0, 0.25, 0.75, 1]) == pytest.approx(
        [-1, -0.5, 0.5, 1], abs=0.04
    )


def test_memory_is_restored_at_each_episodes_end_and_can_be_resumed(env):
    env = jaxenv.autoreset(env)
    state, first = jaxenv.rollout(env, counting, KEY, num_envs=6, num_steps=13, memory=10.0)
    _, second = jaxenv.rollout(
        env, counting, KEY, state=state, num_steps=13, memory=10.0, resume_memory=first.memory[-1]
    )
    for taken in (first, second):
        assert_same(100 * taken.action[..., 0], 10 + taken.obs["policy"][..., 2], atol=1e-4)


def test_evaluate_and_record_take_memory(env):
    _, taken = jaxenv.rollout(env, counting, KEY, num_envs=1, num_steps=8, memory=10.0)
    x = taken.metrics["x"][: taken.episode_steps[-1, 0], 0]
    assert_same(jaxenv.record(env, counting, KEY, memory=10.0).episode().metrics["x"], x)
    scores = jaxenv.evaluate(env, counting, KEY, episodes=1, memory=10.0)
    assert scores.metrics["x"] == pytest.approx(x.mean())


@pytest.mark.parametrize("transform", [jaxenv.autoreset, lambda env: env])
def test_evaluate_counts_one_whole_episode_of_every_env(env, transform):
    lifetimes = jaxenv.rollout(env, idle, KEY, num_envs=40, num_steps=1)[0].buffers.lifetime
    lengths = np.minimum(lifetimes, 8)
    scores = jaxenv.evaluate(transform(env.replace(weights={"alive": 2})), idle, KEY, episodes=40)
    assert_same((scores.lengths, scores.returns), (lengths, 2 * lengths))
    assert scores.mean_length == pytest.approx(lengths.mean())
    assert scores.mean_return == scores.term_sums["alive"] == pytest.approx(2 * lengths.mean())
    assert 0 < scores.success_rate == pytest.approx((lengths >= 4).mean())
    assert scores.termination_rate == pytest.approx((lifetimes <= 8).mean())


def test_a_task_without_a_goal_has_no_success_rate():
    assert jaxenv.evaluate(jaxenv.make("cartpole-classic"), idle, KEY).success_rate is None


def test_a_closure_is_never_stale_and_a_pytree_policy_is_traced_once(env):
    push = 0.0
    chex.clear_trace_counter()

    def closure(obs, key):
        return jnp.array([push])

    @chex.assert_max_traces(1)
    def parametric(push, obs, key):
        return push[None]

    for push in (0.25, 0.5):
        for policy in (closure, jax.tree_util.Partial(parametric, jnp.array(push))):
            assert jaxenv.rollout(env, policy, KEY, num_steps=1)[1].action.item() == push


def test_transforms_work_inside_jit_and_vmap(env):
    def score(weight):
        return jaxenv.evaluate(env.replace(weights={"alive": weight}), idle, KEY, episodes=4)

    scores = jax.jit(jax.vmap(score))(jnp.array([1.0, 3.0]))
    assert_same(scores.returns[1], 3 * scores.returns[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_steps": 0}, "num_steps must be at least 1"),
        ({"num_steps": 1, "num_envs": 1.5}, "whole number"),
        ({"num_steps": 1, "resume_memory": 0}, "give state= and memory="),
    ],
)
def test_bad_arguments_are_refused(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxenv.rollout(env, idle, KEY, **options)
