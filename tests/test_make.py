"""Making and configuring envs."""

import subprocess
import sys
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, Puck, assert_same

import jaxenv

pytestmark = pytest.mark.usefixtures("quick_compiles")

STILL = np.zeros(1, np.float32)


def test_import_is_silent_light_and_changes_no_jax_setting():
    script = """
import sys, jax
settings = dict(jax.config.values)
import jaxenv
heavy = {"mujoco.mjx", "optax", "orbax", "mediapy", "matplotlib", "jaxenv.algorithms"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in settings.items())
assert not jax._src.xla_bridge.backends_are_initialized()
jaxenv.make("cartpole-balance", engine="mjx")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_every_public_name_exists():
    assert all(hasattr(jaxenv, name) for name in jaxenv.__all__)


def test_a_state_prints_as_an_outline_batched_and_traced_too():
    env = jaxenv.make(Puck())
    state = env.step(env.reset(KEY), STILL)
    assert "\n  obs={'policy': float32[3]},\n  reward=1,\n" in repr(state)
    assert "buffers=Buffers(lifetime=100, count=1)" in repr(state)
    assert "reward=float32[2]," in repr(jax.vmap(env.reset)(jax.random.split(KEY)))
    printed = []
    jax.eval_shape(lambda traced: printed.append(repr(traced)), state)
    assert "reward=float32[]," in printed[0]


def test_an_env_describes_itself():
    env = jaxenv.make("walker-walk", episode_length=500)
    assert (env.action_size, env.dt, env.episode_length) == (6, 0.025, 500)
    assert dict(env.observation_spec) == {"policy": jax.ShapeDtypeStruct((24,), jnp.float32)}
    assert env.engine == {"cpu": "simd"}.get(jax.default_backend(), "mjx")


def test_three_weights_cost_one_trace():
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(1)
    def reward(env):
        return env.step(env.reset(KEY), STILL).reward

    env = jaxenv.make(Puck())
    envs = [
        env.replace(weights={"alive": 2}),
        env.replace(weights={"alive": jnp.array(-0.5)}, spread=0.2),
        jaxenv.make(Puck(), weights={"alive": np.float32(3)}),
    ]
    assert [reward(env) for env in envs] == [2, -0.5, 3]


def test_float_fields_can_be_swept_under_vmap():
    def outcome(env, weight, speed):
        env = env.replace(weights={"alive": weight}, speed=speed, episode_length=1)
        state = env.step(env.reset(KEY), STILL)
        return state.reward, state.physics.qvel[0], state.truncated

    sweep = jax.jit(jax.vmap(outcome, in_axes=(None, 0, 0)))
    found = sweep(jaxenv.make(Puck()), jnp.array([1.0, 2.0]), jnp.array([3.0, 4.0]))
    assert_same(found, (np.array([1, 2]), np.array([3, 4]), np.array([True, True])))


def test_a_range_can_be_one_traced_array():
    env = jaxenv.make("go2-joystick")
    found = jax.jit(lambda x: env.replace(forward_speed=x).task.forward_speed)(jnp.array([1, 2]))
    assert found == (1.0, 2.0)


@pytest.mark.parametrize("field", ["episode_length", "mass"])
def test_static_fields_refuse_traced_values(field):
    env = jaxenv.make(Puck())
    with pytest.raises(TypeError, match=f"{field} is static"):
        jax.jit(lambda value: env.replace(**{field: value}).dt)(2)
    with pytest.raises(TypeError, match=f"{field} is static"):
        jax.jit(lambda value: jaxenv.make(Puck(), **{field: value}).dt)(2)


def test_a_field_that_builds_the_scene_builds_it_again():
    env = jaxenv.make(Puck())
    heavier = env.replace(mass=3.0)
    assert (env.mj_model.body("puck").mass, heavier.mj_model.body("puck").mass) == (1, 3)
    assert heavier == jaxenv.make(Puck(mass=3))
    assert jax.tree.structure(heavier) != jax.tree.structure(env)


def test_a_subclass_may_override_a_field_without_an_annotation():
    class Short(Puck):
        episode_length = 3
        weights = {"alive": 2}  # noqa: RUF012
        scale: "float" = 1

    env = jaxenv.make(Short())
    assert (env.episode_length, env.task.weights["alive"]) == (3, 2)
    assert jax.jit(lambda x: env.replace(scale=x).task.scale)(5.0) == 5


def test_weights_that_are_not_mentioned_keep_their_values():
    class Lighter(jaxenv.tasks.Joystick):
        weights = {"torque": -1.0}  # noqa: RUF012

    env = jaxenv.make("go2-joystick", weights={"torque": -1.0})
    robot = env.task.robot
    for task in (Lighter(robot=robot), jaxenv.tasks.Joystick(robot=robot, weights={"torque": -1})):
        assert jaxenv.make(task).task.weights == env.task.weights
    env = jaxenv.make(Puck(), extra_terms={"a": jaxenv.Term(lambda *_: 1, -0.25)})
    assert env.replace(extra_terms=env.task.extra_terms).task.weights["a"] == -0.25
    with pytest.raises(ValueError, match="has no weight"):
        jaxenv.make(Puck(), extra_terms=env.task.extra_terms)


def test_an_option_may_change_the_set_of_terms():
    assert dict(jaxenv.make("walker-walk").replace(speed=None).task.weights) == {"stand": 1}


def test_fields_may_be_arrays_and_functions_but_not_take_the_cores_names():
    class Varied(Puck):
        goal: jax.Array = jnp.array([2.0, 3.0])
        shape: Callable[[jax.Array], jax.Array] = jnp.prod

        def reward_terms(self, before, now):
            return {"shaped": self.shape(self.goal)}

    env = jaxenv.make(Varied())
    assert env.step(env.reset(KEY), STILL).reward == 6
    with pytest.raises(ValueError, match="Did you mean 'goal'"):
        Varied(gaol=1)
    with pytest.raises(TypeError, match="Set substeps"):
        type("Shadowing", (Puck,), {"__annotations__": {"dt": float}, "dt": 0.1})


def test_an_extra_term_brings_its_own_reading_and_keeps_the_rest():
    def height(before, now):
        return now["tip"][2]

    term = jaxenv.Term(height, -0.5, {"tip": jaxenv.Reading("subtreecom", body="pole")})
    env = jaxenv.make("cartpole-classic", extra_terms={"height": term})
    state = env.step(env.reset(KEY), STILL)
    expected = -0.5 * (1 + 0.5 * np.cos(state.physics.qpos[1]))
    assert_same(
        (state.reward_terms, state.reward), ({"alive": 1, "height": expected}, 1 + expected), 1e-6
    )
    assert env.task.name == "cartpole-classic"

    for changed in (
        env.replace(weights={"height": 2.0}),
        env.replace(extra_terms={"height": jaxenv.Term(height, 2.0, term.readings)}),
    ):
        assert changed.task.weights["height"] == 2
        assert jax.tree.structure(changed) == jax.tree.structure(env)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("walker-wlak", {}, "Did you mean 'walker-walk'"),
        ("walker-walk", {"episode_lenght": 5}, "Did you mean 'episode_length'"),
        ("go2-joystick", {"weights": {"action_rat": 1}}, "Did you mean 'action_rate'"),
        ("walker-walk", {"engine": "mjxx"}, "Did you mean 'mjx'"),
        ("walker-walk", {"episode_length": 0}, "at least 1"),
        ("walker-walk", {"episode_length": 2.5}, "whole number"),
        ("walker-walk", {"speed": "fast"}, "speed must be a number"),
        ("walker-walk", {"weights": {"move": float("nan")}}, "must be a number"),
        ("walker-walk", {"weights": 2}, "mappings"),
        ("walker-walk", {"extra_terms": {"a": abs}}, "jaxenv.Term"),
        ("walker-walk", {"extra_terms": {"move": jaxenv.Term(lambda *_: 0)}}, "rename"),
        ("walker-walk", {"extra_terms": {"a": jaxenv.Term(lambda _, now: now["upp"])}}, "'up'"),
        ("go2-joystick", {"push_speed": (1, 2, 3)}, "2 values"),
        ("cartpole-balance", {"swing_up": "no"}, "must be a bool"),
        ("walker-walk", {"speed": 0}, "To stand, give None"),
        ("walker-walk", {"weights": {"move": np.inf}}, "finite"),
        ("walker-walk", {"name": "mine"}, "not an option"),
        (Puck, {}, "Task instance"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(task, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxenv.make(task, **options)


@pytest.mark.parametrize(
    ("make_reading", "message"),
    [
        (lambda: jaxenv.Reading("framepso", body="puck"), "Did you mean 'framepos'"),
        (lambda: jaxenv.Reading("gyro", body="puck"), "give site=NAME"),
        (lambda: jaxenv.Reading("subtreecom", body="puck", relative_to="puck"), "fixed frame"),
        (lambda: jaxenv.Reading("framepos", body="pucks"), "Did you mean 'puck'"),
    ],
)
def test_bad_readings_are_refused_with_the_remedy(make_reading, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.make(Puck(), extra_terms={"a": jaxenv.Term(min, 1, {"a": make_reading()})})
