"""What is particular to `simd`: one kernel, its way out of one, and bits that batches keep."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from registry import one_task_per_model
from toys import Puck, assert_same, batch_reset, scripted

import jaxenv
from jaxenv.cli import main
from jaxenv.core.env import obstacle_to_one_kernel
from jaxenv.simd import plan
from jaxenv.testing.bench import arrays, distances, require_identical, rows

pytestmark = pytest.mark.usefixtures("quick_compiles")


def random_steps(env, envs, steps):
    state, step = batch_reset(env, envs), jax.jit(jax.vmap(env.step))
    actions = np.random.default_rng(0).uniform(-1, 1, (steps + 1, envs, env.action_size))
    for action in actions[1:]:
        state = step(state, action)
    return state, actions[0]


@pytest.mark.slow
def test_auto_takes_simd_for_every_task():
    assert {jaxenv.make(name).engine for name in jaxenv.list_tasks()} == {"simd"}


def test_a_step_with_its_resets_is_one_call_and_no_arithmetic():
    env = jaxenv.stack_observations(jaxenv.autoreset(jaxenv.make("hopper-hop")), 2)
    state = jax.eval_shape(lambda: batch_reset(env, 5))
    text = jax.jit(jax.vmap(env.step)).lower(state, state.action).as_text()
    assert len(re.findall("custom_call @simd_", text)) == 1
    assert not re.search(r"callback|stablehlo\.(add|multiply|select|while|case)", text)


def test_an_env_has_the_same_bits_in_any_lane_and_beside_a_nan():
    env = jaxenv.autoreset(jaxenv.make("hopper-hop", episode_length=31))
    state, action = random_steps(env, 70, 29)
    state = state.replace(episode_steps=state.episode_steps + np.arange(70) % 2)
    whole = jax.vmap(env.step)(state, action)
    assert 0 < whole.done.sum() < 70
    for index in (np.random.default_rng(0).permutation(70), np.array([3, 68, 11])):
        part = jax.vmap(env.step)(jax.tree.map(lambda x, i=index: x[i], state), action[index])
        require_identical(part, rows(whole, index), "Moved")
    alone = env.step(jax.tree.map(lambda x: x[9], state), action[9])
    require_identical(alone, rows(whole, 9), "Alone")

    is_spoilt = np.arange(70) % 3 == 0
    qvel = jnp.where(is_spoilt[:, None], jnp.nan, state.physics.qvel)
    found = jax.vmap(env.step)(state.replace(physics=state.physics.replace(qvel=qvel)), action)
    assert (found.diverged == is_spoilt).all()
    require_identical(rows(found, ~is_spoilt), rows(whole, ~is_spoilt), "Beside a NaN")


def test_task_fields_under_nested_vmap_need_no_new_kernel():
    env = jaxenv.make("cheetah-run")
    state, action = random_steps(env, 30, 20)
    kernels, speeds = len(plan._calls), (1.0, 20.0)

    def rewards(speed):
        return jax.vmap(env.replace(speed=speed).step)(state, action).reward

    found = jax.vmap(rewards)(np.array(speeds, np.float32))
    np.testing.assert_array_equal(found, [rewards(speed) for speed in speeds])
    assert (found[0] != found[1]).any()
    assert len(plan._calls) == kernels


def test_a_users_strict_promotion_does_not_reach_the_physics():
    env = jaxenv.make(Puck())
    with jax.numpy_rank_promotion("raise"):
        assert not env.step(env.reset(jax.random.key(0)), np.ones(1)).diverged


class Asking(Puck):
    def observe(self, now, key):
        x = now.joint_pos("x")
        return jax.pure_callback(np.sin, jax.typeof(x), x, vmap_method="expand_dims")[None]


class Thinking(Puck):
    def observe(self, now, key):
        weights = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32) / 30
        return jnp.tanh(jnp.resize(now.physics.qpos, 300) @ weights)[:4]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: jaxenv.make(Asking()), "the operation pure_callback"),
        (lambda: jaxenv.make(Thinking()), "an array of 90,000 values"),
        (lambda: jaxenv.with_pixels(jaxenv.make(Puck()), width=8, height=8), "with_pixels"),
    ],
    ids=["callback", "network", "pixels"],
)
def test_around_an_obstacle_the_physics_is_still_a_kernel(make, cause):
    env = jaxenv.autoreset(make())
    assert cause in obstacle_to_one_kernel(env)
    state, action = random_steps(env, 4, 3)
    assert "custom_call @simd_" in jax.jit(jax.vmap(env.step)).lower(state, action).as_text()
    expected = random_steps(env.replace(engine="mujoco"), 4, 3)[0]
    assert_same((state.obs, state.physics.qpos), (expected.obs, expected.physics.qpos), atol=1e-5)


def test_check_names_what_keeps_the_hooks_out_of_the_kernel(capsys):
    Path("asking.py").write_text("from test_simd_engine import Asking as A\nclass Own(A): pass")
    assert main(["check", "asking.py:Own", "--engine", "simd"]) == 0
    assert "since the hooks hold the operation pure_callback" in capsys.readouterr().out


@pytest.mark.slow
def test_a_nan_among_the_model_params_is_a_divergence():
    env = jaxenv.make("hopper-hop")
    state = jax.tree.map(lambda x: x[0], random_steps(env, 1, 60)[0])  # on the ground
    for field in ("body_mass", "geom_friction", "actuator_gear"):
        values = np.full_like(getattr(env.mj_model, field), np.nan)
        assert env.step(env.set_state(state, model_params={field: values}), np.zeros(4)).diverged


# Their robots and their scenes are each compiled in another pairing.
REPEATS = {"anymal-joystick-rough", "go1-joystick-rough", "go2-handstand", "go2-joystick-mixed"}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*one_task_per_model()} - REPEATS))
def test_in_64_bits_a_step_equals_mjxs(name, x64):
    with jax.enable_x64(False):  # while this lives, a shared NumPy constant is tied to 32 bits
        env = jaxenv.make(name, engine="mujoco")
        _earlier = jax.make_jaxpr(lambda x: env.step(env.reset(x), np.zeros(env.action_size)))(
            jax.random.key(0)
        )
    env = jaxenv.make(name, engine="simd")
    state, action = random_steps(env.replace(engine="mujoco"), 8, 25)
    found, expected = (jax.vmap(x.step)(state, action) for x in (env, env.replace(engine="mjx")))
    for path, value in arrays(expected).items():
        np.testing.assert_allclose(arrays(found)[path], value, 1e-9, 1e-9, err_msg=path)


class ConvergedSwimmer(jaxenv.tasks.Swimmer):
    def scene(self):
        (spec := super().scene()).option.tolerance = 0
        return spec


@pytest.mark.slow
@pytest.mark.parametrize("name", one_task_per_model())
def test_in_64_bits_steps_from_visited_states_equal_mujocos(name, x64):
    exact, env = (jaxenv.make(name, engine=engine) for engine in ("mujoco", "simd"))
    if name.startswith("swimmer"):  # so light that MuJoCo's solver stops 1e-5 short of its answer
        exact = jaxenv.make(ConvergedSwimmer(links=env.task.links), engine="mujoco")
    (state, _), rng, errors = random_steps(exact, 32, 0), np.random.default_rng(0), []
    steps = [jax.jit(jax.vmap(x.step)) for x in (exact, env)]
    restart, script = jax.jit(jax.vmap(exact.restart)), scripted(exact)
    for i in range(120):
        if i % 4 == 0:  # held for a while, actions take a robot further
            action = rng.uniform(-1, 1, (32, env.action_size))
        if script:
            action[:16] = script(state.obs, state.key)[:16]
        state, found = (step(state, action.copy()) for step in steps)
        both = (x.physics.replace(qacc_warmstart=None) for x in (found, state))
        gaps = distances(*both)
        errors.append([gaps["qpos"], np.max(list(gaps.values()), axis=0)])
        state = restart(state, state.done)
    positions, all_values = np.stack(errors, axis=1)
    assert np.quantile(all_values, 0.99) < 1e-6
    assert positions.max() < 1e-3
