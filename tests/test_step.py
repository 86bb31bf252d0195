"""What a step means."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, Puck, assert_same, batch_reset

import jaxenv

pytestmark = pytest.mark.usefixtures("quick_compiles")

STILL = np.zeros(1, np.float32)


def steps(env, count, action=STILL):
    states = [env.reset(KEY)]
    for _ in range(count):
        states.append(env.step(states[-1], action))
    return states


def test_the_action_is_clipped_then_scaled_to_the_control_range():
    env = jaxenv.make(Puck(mass=4.0))
    for action, force in [(0.5, 1.0), (7.0, 2.0), (-7.0, -2.0)]:
        state = steps(env, 1, np.array([action]))[1]
        np.testing.assert_allclose(state.physics.qvel, force / 4.0 * env.dt, rtol=1e-6)
        assert state.action[0] == np.clip(action, -1, 1)


def test_hooks_run_in_the_documented_order():
    class Spy(Puck):
        def reward_terms(self, before, now):
            counts = {"count_before": before.buffers.count, "count_now": now.buffers.count}
            return counts | {"ended": now.terminated, "moved": now.joint_vel("x") > 0}

    state = steps(jaxenv.make(Spy(lifetimes=(1, 1))), 1, np.ones(1))[1]
    assert dict(state.reward_terms) == {"count_before": 0, "count_now": 1, "ended": 1, "moved": 1}
    assert state.obs["policy"][2] == 1


@pytest.mark.parametrize(
    ("lifetime", "end", "flags"),
    [(3, 3, (True, False)), (9, 8, (False, True)), (8, 8, (True, True))],
)
def test_only_the_time_limit_truncates(lifetime, end, flags):
    states = steps(jaxenv.make(Puck(lifetimes=(lifetime, lifetime))), end)
    assert not any(state.done for state in states[:-1])
    assert (states[-1].terminated, states[-1].truncated) == flags


def test_a_finished_state_absorbs_steps_and_pays_nothing():
    *_, ended, later, last = steps(jaxenv.make(Puck(lifetimes=(2, 2))), 4, np.ones(1))
    assert ended.reward == 1
    assert_same(later, ended.replace(reward=0, reward_terms={"alive": 0}))
    assert_same(last, later)


def test_autoreset_reports_the_old_episode_and_holds_the_new():
    plain = jaxenv.make(Puck(lifetimes=(3, 3)))
    ended = steps(plain, 3, np.ones(1))[-1]
    *_, boundary, after = steps(jaxenv.autoreset(plain), 4, np.ones(1))
    for field in ("reward", "reward_terms", "metrics", "terminated", "truncated", "final"):
        assert_same(getattr(boundary, field), getattr(ended, field))
    fresh = plain.reset(ended.key)
    for field in ("obs", "physics", "buffers", "action", "episode_steps", "episode_terms"):
        assert_same(getattr(boundary, field), getattr(fresh, field))
    assert (boundary.final.episode_return, boundary.final.episode_terms["alive"]) == (3, 3)
    assert (after.done, after.episode_steps, after.episode_return) == (False, 1, 1)


def test_persistent_data_changes_once_an_episode_and_survives_restarts():
    env = jaxenv.make(Puck(lifetimes=(2, 2)))
    counts = [int(state.persistent["episodes"]) for state in steps(jaxenv.autoreset(env), 6)]
    assert counts == [0, 0, 1, 1, 2, 2, 3]
    ended = steps(env, 5)[-1]
    restarted = env.restart(ended)
    assert (restarted.persistent["episodes"], restarted.done, restarted.episode_steps) == (1, 0, 0)
    assert_same(env.restart(ended, where=False), ended)


@pytest.mark.parametrize("action", [np.nan, np.inf, -2e10])
def test_an_unsound_action_diverges_before_it_could_be_clipped(action):
    start, state = steps(jaxenv.make(Puck()), 1, np.array([action]))
    assert (state.diverged, state.terminated, state.truncated, state.reward) == (1, 1, 0, 0)
    assert_same((state.obs, state.physics), (start.obs, start.physics))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e11])
def test_an_unsound_reward_diverges(value):
    env = jaxenv.make(Puck(), extra_terms={"bad": jaxenv.Term(lambda *_: value)})
    state = steps(jaxenv.autoreset(env), 1)[1]
    assert (state.diverged, state.reward, state.reward_terms["alive"]) == (1, 0, 0)
    assert (state.final.episode_return, state.episode_steps) == (0, 0)


def test_observations_stay_finite_even_at_an_unsound_start():
    class Undefined(Puck):
        def observe(self, now, key):
            return now.physics.qvel / now.physics.qvel

    start, state = steps(jaxenv.autoreset(jaxenv.make(Undefined())), 1)
    assert state.diverged
    assert np.isfinite([x.obs["policy"] for x in (start, state, state.final)]).all()


def test_set_state_moves_readings_and_observations_with_it():
    env = jaxenv.make("walker-walk")
    state = env.set_state(env.reset(KEY), qpos={"rootz": 0.5}, qvel=np.arange(9.0))
    assert state.physics.readings["position"][2] == pytest.approx(1.8)
    np.testing.assert_allclose(state.obs["policy"][14:], [1.8, *range(9)], rtol=1e-6)


def test_set_state_replaces_buffers_and_keeps_their_types():
    env = jaxenv.make(Puck())
    start = env.reset(KEY)
    state = env.set_state(start, buffers=start.buffers.replace(count=5))
    assert state.obs["policy"][2] == 5
    assert jax.typeof(state.buffers.count) == jax.typeof(start.buffers.count)
    with pytest.raises(TypeError, match=r"buffers\.count must stay int32"):
        env.set_state(start, buffers=start.buffers.replace(count=0.5))


def test_states_and_envs_cannot_be_edited():
    env = jaxenv.make(Puck())
    state = env.reset(KEY)
    for target, field in [(state, "reward"), (env, "task"), (env.task, "speed")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(target, field, 0)
    for mapping in (state.obs, state.reward_terms, state.metrics, env.task.weights):
        with pytest.raises(ValueError, match="immutable"):
            mapping["new"] = 0
    env.mj_model.body_mass[:] = 9
    assert env.mj_model.body("puck").mass == 1


def test_the_hooks_keys_are_independent_across_steps_hooks_and_neighbouring_seeds():
    class Noisy(Puck):
        def advance(self, before, now, key):
            return now.buffers.replace(count=-jnp.int32(1e6 * jax.random.uniform(key)))

        def observe(self, now, key):
            return jnp.array([jax.random.uniform(key), -now.buffers.count / 1e6])

    env = jaxenv.autoreset(jaxenv.make(Noisy(episode_length=50)))
    state = jax.vmap(env.reset)(jax.vmap(jax.random.key)(jnp.arange(200)))
    _, taken = jaxenv.rollout(env, jaxenv.random_policy(env), KEY, state=state, num_steps=200)
    draws = np.asarray(taken.final_obs["policy"])
    quantiles = np.linspace(0, 1, 21)
    np.testing.assert_allclose(np.quantile(draws, quantiles), quantiles, atol=0.01)
    for axis in range(3):
        neighbours = np.roll(draws, 1, axis)
        assert abs(np.corrcoef(draws.ravel(), neighbours.ravel())[0, 1]) < 0.02


def test_keys_of_either_form_work():
    env = jaxenv.make(Puck())
    assert_same(env.reset(jax.random.PRNGKey(3)), env.reset(jax.random.key(3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: env.step(env.reset(KEY), np.zeros(3)), r"shape \(1,\), not \(3,\)"),
        (lambda env: env.step(batch_reset(env, 2), STILL), r"jax\.vmap\(env\.step\)"),
        (lambda env: env.reset(0), r"jax\.random\.key\(0\)"),
        (lambda env: env.reset(jax.random.split(KEY)), "jax.vmap"),
        (lambda env: env.restart(env.reset(KEY), np.ones(2)), "one flag"),
        (lambda env: env.set_state(env.reset(KEY), qpos=np.zeros(2)), r"shape \(1,\)"),
        (lambda env: env.set_state(env.reset(KEY), qpos={"xx": 0}), "Did you mean 'x'"),
        (lambda env: env.set_state(env.reset(KEY), model_params={"body_mas": 0}), "'body_mass'"),
    ],
)
def test_misuse_is_refused_with_the_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(jaxenv.make(Puck()))


@pytest.mark.parametrize(
    ("hook", "result", "message"),
    [
        ("reward_terms", 1.0, "a mapping"),
        ("reward_terms", {"a": np.zeros(2)}, r"reward_terms\['a'\] must give shape \(\)"),
        ("observe", {"actor": np.zeros(2)}, "'policy'"),
        ("observe", {"policy": {"a": 1.0}}, "flat mapping"),
        ("randomize", None, "a mapping"),
        ("control", np.zeros(2), r"control must give shape \(1,\)"),
        ("terminated", np.zeros(2), r"terminated must give shape \(\)"),
        ("begin", jaxenv.Start(), "Buffers"),
        ("advance", None, "buffers must keep the structure"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(hook, result, message):
    task = type("Faulty", (Puck,), {hook: lambda self, *_: result})()
    with pytest.raises(TypeError, match=message):
        steps(jaxenv.make(task), 1)
