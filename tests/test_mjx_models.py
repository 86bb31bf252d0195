"""Every model on `mjx`, with one compile each, and gradients through it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from registry import one_task_per_model
from toys import KEY, batch_reset, scripted, small

import jaxenv
from jaxenv.physics.mjx.derivatives import reversible
from jaxenv.tasks import Reorient, Track, Walking
from jaxenv.training.plan import Plan

pytestmark = pytest.mark.usefixtures("quick_compiles")

ENVS = 4
# Their robots and their scenes are each compiled in another pairing.
COVERED = {"anymal-joystick-rough", "go1-joystick", "go1-joystick-rough", "panda-cabinet"}
COVERED |= {"go2-handstand", "go2-joystick-mixed", "panda-push", "panda-reach"}
COMPILED = [name for name in one_task_per_model() if name not in COVERED]


def _compared(state):
    return np.column_stack([state.physics.qpos, state.obs["policy"], state.reward])


def _for_accelerators(traced):
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert not re.search("custom_call @[^(]*(callback|lapack)|stablehlo.(send|recv)", text)
    return text


def _precisions(text):
    products = re.findall("stablehlo.dot_general.*", text)
    return {"HIGHEST" if "precision = [HIGHEST, HIGHEST]" in x else "reduced" for x in products}


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in jaxenv.list_tasks() if x not in COMPILED])
def test_the_other_tasks_lower_for_accelerators(name):
    env = jaxenv.autoreset(jaxenv.make(name, engine="mjx"))
    state = jax.eval_shape(env.reset, KEY)
    traced = jax.jit(env.step).trace(state, state.action)
    assert _precisions(_for_accelerators(traced)) == {"HIGHEST"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "grpo", "sac"])
def test_an_update_lowers_for_accelerators_and_leaves_its_networks_fast(name):
    plan = Plan(jaxenv.make("cartpole-swingup", engine="mjx"), small(name))
    traced = plan.check_update()
    assert _precisions(_for_accelerators(traced)) == {"HIGHEST", "reduced"}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED)
def test_an_episode_is_finite_follows_mujoco_and_lowers_for_accelerators(name):
    exact, env = (jaxenv.make(name, engine=engine) for engine in ("mujoco", "mjx"))
    # Random actions soon have a robot on the ground, or show that it will stay up.
    steps = 150 if isinstance(env.task, Walking | Track | Reorient) else env.episode_length
    shape, script = (steps, ENVS, env.action_size), scripted(exact)
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    state, exact_step = batch_reset(exact, ENVS), jax.jit(jax.vmap(exact.step))
    traced = jax.jit(jax.vmap(env.step)).trace(state, actions[0])
    assert _precisions(_for_accelerators(traced)) <= {"HIGHEST"}

    step, errors, has_succeeded = traced.lower().compile(), [], False
    for action in actions:
        if script:
            action[:2] = np.asarray(script(state.obs, state.key))[:2]
        expected, state = jax.device_get((exact_step(state, action), step(state, action)))
        assert not state.diverged.any()
        found, expected = (_compared(x) for x in (state, expected))
        errors.append(np.abs(found - expected) / np.maximum(1, np.abs(expected)))
        has_succeeded |= state.metrics.get("success", 0) > 0
        if state.done.any():
            state = jax.vmap(exact.restart)(state, state.done)
    # In 32-bit, a contact that one engine just makes and the other just misses parts them a little.
    assert np.quantile(np.max(errors, axis=2), 0.95) < 1e-2
    assert np.array(errors)[..., : env.mj_model.nq].max() < 5e-2
    assert not script or has_succeeded[:2].all()


def _height(before, now):
    return jnp.cos(now.joint_pos("hinge"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        # The pendulum's own reward is flat almost everywhere.
        ("pendulum-swingup", {"extra_terms": {"height": jaxenv.Term(_height, 1.0)}}),
        ("cartpole-swingup", {"engine": "simd"}),
        ("cheetah-run", {}),  # starts on the ground, and can only push off from it
    ],
)
def test_the_gradient_of_a_return_matches_finite_differences(name, options, x64):
    env = jaxenv.make(name, **{"engine": "mjx"} | options)
    start = env.replace(engine="mujoco").reset(KEY)
    start = start.replace(physics=start.physics.replace(qvel=start.physics.qvel.at[0].add(1.0)))

    def episode_return(actions):
        last, _ = jax.lax.scan(lambda *x: (env.step(*x), None), start, actions)
        return last.episode_return

    rng, both = np.random.default_rng(0), jax.jit(jax.value_and_grad(episode_return))
    actions = rng.uniform(-0.9, 0.9, (10, env.action_size))
    gradient = np.asarray(both(actions)[1])
    assert np.abs(gradient).max() > 1e-4
    for direction in rng.normal(size=(5, *actions.shape)):
        ahead, behind = (float(both(actions + step * direction)[0]) for step in (1e-6, -1e-6))
        assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


def test_a_while_loop_gets_a_gradient_for_the_inputs_that_vary():
    @reversible
    def power(base, limits):
        return jax.lax.while_loop(lambda x: x < limits["most"], lambda x: x * base[0], base[1])

    gradient = jax.vmap(jax.grad(power), (0, None))(jnp.array([[2.0, 1], [3, 2]]), {"most": 7.0})
    assert gradient.tolist() == [[12, 8], [12, 9]]  # of b a^3 and of b a^2
