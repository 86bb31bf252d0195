"""`repeat_action`, `stack_observations` and `with_pixels`, alone and together."""

import functools
import itertools

import jax
import numpy as np
import pytest
from toys import KEY, Puck, assert_same, batch_reset, puck_x

import jaxenv

pytestmark = pytest.mark.usefixtures("quick_compiles")

PUSH = np.ones(1, np.float32)


def states_of(env, count):
    states = [env.reset(KEY)]
    for _ in range(count):
        states.append(env.step(states[-1], PUSH))
    return states


@pytest.mark.parametrize("lifetime", [5, 100])
def test_a_repeat_equals_single_steps_and_stops_at_the_end(lifetime):
    plain = jaxenv.make(Puck(lifetimes=(lifetime, lifetime)))
    env = jaxenv.repeat_action(plain, 3)
    assert (env.dt, env.episode_length) == (pytest.approx(0.3), 3)
    singles, repeated = states_of(plain, 12), states_of(env, 4)
    for step in range(1, 5):
        state, inner = repeated[step], singles[3 * step - 2 : 3 * step + 1]
        for field in ("physics", "obs", "buffers", "terminated", "truncated", "episode_return"):
            assert_same(getattr(state, field), getattr(inner[-1], field))
        assert state.reward == state.reward_terms["alive"] == sum(s.reward for s in inner)
        assert state.episode_steps == min(step, 2 if lifetime == 5 else 3)
    assert repeated[2].metrics["success"]  # it held at the task's fourth step, the first of three


def test_stacks_hold_the_last_observations_of_this_episode_alone():
    plain = jaxenv.autoreset(jaxenv.make(Puck(lifetimes=(4, 4))))
    singles, stacked = states_of(plain, 6), states_of(jaxenv.stack_observations(plain, 3), 6)
    obs = [state.obs["policy"] for state in singles]
    history = [(0, 0, 0), (0, 0, 1), (0, 1, 2), (1, 2, 3), (4, 4, 4), (4, 4, 5), (4, 5, 6)]
    for state, steps in zip(stacked, history, strict=True):
        assert_same(state.obs["policy"], np.hstack([obs[step] for step in steps]))
    terminal = singles[4].final.obs["policy"]
    assert_same(stacked[4].final.obs["policy"], np.hstack([obs[2], obs[3], terminal]))


def test_set_state_rewrites_only_the_newest_of_a_stack():
    env = jaxenv.stack_observations(jaxenv.make(Puck()), 2)
    state = states_of(env, 2)[-1]
    edited = env.set_state(state, qpos=[0.5])
    assert_same(edited.obs["policy"], state.obs["policy"].at[3].set(0.5))


def test_pixels_show_each_envs_own_episode(engine):
    env = jaxenv.make(Puck(spread=0.8, speed=2.0, lifetimes=(1, 3)), engine=engine)
    env = jaxenv.autoreset(jaxenv.with_pixels(env, width=96, height=48))
    state = batch_reset(env, 6)
    assert (state.obs["pixels"].shape, state.obs["pixels"].dtype) == ((6, 48, 96, 3), np.uint8)
    for _ in range(4):
        state = jax.jit(jax.vmap(env.step))(state, np.zeros((6, 1)))
        for view in (state, state.final):
            assert_same(puck_x(np.asarray(view.obs["pixels"])), view.physics.qpos[:, 0], atol=0.04)
    assert state.persistent["episodes"].min() > 0


def test_pixels_take_shadows_and_antialiasing():
    env, pictures = jaxenv.make("cartpole-classic"), set()
    for shadows, antialias in ((False, False), (True, False), (False, True)):
        look = {"width": 48, "height": 32, "shadows": shadows, "antialias": antialias}
        state = jaxenv.with_pixels(env, **look).reset(KEY)
        drawn = jaxenv.draw(env, state, **look, details=False)
        np.testing.assert_allclose(state.obs["pixels"], drawn.astype(int), atol=1)
        pictures.add(drawn.tobytes())
    assert len(pictures) == 3


def test_transforms_compose_in_any_order():
    transforms = {
        "autoreset": jaxenv.autoreset,
        "repeat": functools.partial(jaxenv.repeat_action, times=2),
        "stack": functools.partial(jaxenv.stack_observations, count=3),
        "pixels": functools.partial(jaxenv.with_pixels, width=12, height=8),
    }
    plain, outcomes = jaxenv.make(Puck(lifetimes=(3, 3))), {}
    for order in itertools.permutations(transforms):
        env = functools.reduce(lambda env, name: transforms[name](env), order, plain)
        channels = 9 if order.index("pixels") < order.index("stack") else 3
        state = states_of(env, 2)[-1]
        assert (state.terminated, state.episode_steps, state.final.episode_return) == (1, 0, 3)
        for obs in (state.obs, state.final.obs, env.observation_spec):
            assert (obs["policy"].shape, obs["pixels"].shape) == ((9,), (8, 12, channels))
        assert_same(state, outcomes.setdefault(channels, state))


def test_replace_keeps_the_transforms():
    env = jaxenv.stack_observations(jaxenv.repeat_action(jaxenv.make(Puck()), 2), 2)
    env = env.replace(mass=2.0, episode_length=20)
    assert (env.episode_length, env.observation_spec["policy"].shape) == (10, (6,))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda env: jaxenv.repeat_action(env, 0), "at least 1"),
        (lambda env: jaxenv.stack_observations(env, 1.5), "whole number"),
        (lambda env: jaxenv.with_pixels(env, camera="side"), "front, top"),
        (lambda env: jaxenv.with_pixels(env, width=10**5), "at most 4096"),
        (lambda env: jaxenv.with_pixels(jaxenv.with_pixels(env)), "once"),
        (lambda env: jaxenv.autoreset("walker-walk"), "jaxenv.make"),
    ],
)
def test_bad_arguments_are_refused(transform, message):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(jaxenv.make(Puck()))
