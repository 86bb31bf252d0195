"""A user's own algorithm, networks and optimiser."""

import functools
import json
import runpy
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from toys import (
    A2C,
    EXAMPLES,
    KEY,
    QUIET,
    TINY,
    Cue,
    assert_resumes_exactly,
    assert_same,
    batch_reset,
    slow,
    small,
)

import jaxenv
from jaxenv.cli import main

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")


class Encoder(nn.Module):
    activation: object = nn.tanh

    @nn.compact
    def __call__(self, obs):
        x = jnp.hstack([obs["policy"], obs["hint"]]) if isinstance(obs, dict) else obs
        return self.activation(nn.Dense(16)(x.reshape(x.shape[0], -1)))


@pytest.fixture
def env():
    return jaxenv.make("cartpole-classic")


@pytest.mark.slow
def test_the_docs_algorithm_learns_with_its_defaults_and_leaves_a_whole_run(capsys):
    own = ["--algorithm", f"{EXAMPLES / 'a2c.py'}:A2C"]
    video = [f"--set=eval_video.{name}={json.dumps(x)}" for name, x in TINY.items()]
    assert main(["train", "cartpole-classic", *own, "--out", "run", *video]) == 0
    assert len(list(Path("run/videos").iterdir())) == 2
    assert main(["eval", "run"]) == 1
    assert "the algorithm a2c.py:A2C. Give" in capsys.readouterr().err
    assert main(["eval", "run", *own, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > 400
    assert main(["train", "--resume", "run", *own, "--steps", "6e5"]) == 0
    row = jaxenv.load_run("run", algorithm=A2C()).metrics[-1]
    assert row["step"] >= 6e5
    assert row.keys() >= {"train/policy_loss", "train/critic_loss", "eval/return"}


def test_it_resumes_exactly_with_the_runs_own_settings(env):
    run = assert_resumes_exactly(env, small("a2c", entropy_bonus=0.0), algorithm=A2C())
    assert (run.algorithm.entropy_bonus, run.algorithm.num_envs) == (0, 32)
    with pytest.raises(ValueError, match="run's num_envs is 32, but the given algorithm's is 64"):
        jaxenv.resume("moved", algorithm=A2C(num_envs=64))
    with pytest.raises(ValueError, match="algorithm is A2C, not ppo"):
        jaxenv.load_run("moved", algorithm=jaxenv.PPO())


def test_a_subclass_of_ppo_has_its_presets_and_its_own_loss(env):
    class Pushed(jaxenv.PPO):
        toward: float = -0.5

        def policy_loss(self, policy, batch, memory, done):
            return jnp.mean((policy.mean(batch.obs) - self.toward) ** 2), {}

    assert Pushed().resolve(env)[0].unroll == jaxenv.PPO().resolve(env)[0].unroll == 16
    run = jaxenv.train(env, Pushed(), total_steps=30_000, **QUIET)
    assert run.policy(env.reset(KEY).obs) == pytest.approx([-0.5], abs=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new, rollout, _: (new, rollout, {"return": 0.0}), "cannot log a value as"),
        (lambda new, rollout, losses: (new, losses), "must return a Learner, the Rollout"),
        (
            lambda new, *rest: (new.replace(opt_state=None), *rest),
            "shapes and dtypes of learner.opt",
        ),
        (
            lambda new, rollout, x: (new, rollout.replace(is_live=rollout.is_live[1:]), x),
            "480 steps",
        ),
    ],
)
def test_a_faulty_update_is_refused_before_a_folder_is_made(change, message, env):
    class Faulty(A2C):
        def update(self, env, learner, step):
            return change(*super().update(env, learner, step))

    with pytest.raises((TypeError, ValueError), match=message):
        jaxenv.train(env, Faulty(num_envs=32, unroll=16), out="run", **QUIET)
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["ppo", *slow("grpo", "sac")])
def test_one_module_and_optimiser_serve_every_algorithm_on_two_entries(name):
    env, entries = jaxenv.make(Cue()), ("policy", "hint")
    own = {"actor": Encoder(), "optimizer": optax.adamw(5e-3), "actor_obs": entries}
    own |= {"grpo": {"hidden": None}, "ppo": {"critic": Encoder(), "hidden": None}}.get(
        name, {"critic": Encoder()}
    )
    run = jaxenv.train(env, small(name, **own), total_steps=40_000, **QUIET)
    assert jaxenv.evaluate(env, run.policy, KEY).mean_return > -0.1  # -0.75 without the hint
    loaded = jaxenv.load_run(run.folder, env=env, algorithm=small(name, **own), checkpoint="latest")
    assert_same(loaded.policy, run.policy)


def test_weight_decay_leaves_the_normalisers_alone(env):
    run = jaxenv.train(
        env, small("ppo", optimizer=optax.adamw(0.1, weight_decay=5)), total_steps=1024, **QUIET
    )
    assert run.policy.mean.inputs.count == run.critic.head.inputs.count == 1024


def test_an_optimiser_may_read_the_loss_hold_an_infinity_and_draw_noise(env):
    plateau = optax.contrib.reduce_on_plateau(accumulation_size=10**6)
    own = small(
        "ppo", optimizer=optax.chain(optax.add_noise(1e-6, 0.5, 0), optax.adam(1e-2), plateau)
    )
    run = assert_resumes_exactly(env, own, algorithm=own)
    assert not any(row["train/skipped_updates"] for row in run.metrics)


def test_a_run_names_the_code_that_it_needs_and_takes_no_other(env):
    code = {"actor": Encoder(), "optimizer": optax.adam(1e-2)}
    run = assert_resumes_exactly(env, small("ppo", **code), algorithm=jaxenv.PPO(**code))
    assert run.config["needs_code"] == [
        "the algorithm's optimizer, an optax transformation",
        "the algorithm's actor, test_own_algorithms.py:Encoder(activation=tanh)",
    ]
    with pytest.raises(ValueError, match=r"needs code .* actor, test_own_algorithms\.py:Encoder"):
        jaxenv.load_run("moved")
    with pytest.raises(ValueError, match=r"activation=tanh.* given one is .*activation=relu"):
        jaxenv.load_run("moved", algorithm=jaxenv.PPO(actor=Encoder(nn.relu)))
    with pytest.raises(ValueError, match=r"needs code .* optimizer"):
        jaxenv.resume("moved", algorithm=jaxenv.PPO(actor=Encoder()))
    with pytest.raises(ValueError, match="run's critic is None"):
        jaxenv.load_run("moved", algorithm=jaxenv.PPO(actor=Encoder(), critic=Encoder()))
    assert jaxenv.load_run("moved", algorithm=jaxenv.PPO(actor=Encoder())).step == 2048


def test_a_module_is_told_by_its_fields_on_loading_and_on_a_start(env):
    def leaky(slope):
        return small("ppo", actor=Encoder(functools.partial(nn.leaky_relu, negative_slope=slope)))

    run = jaxenv.train(env, leaky(0.1), total_steps=1, **QUIET)
    assert jaxenv.load_run(run.folder, algorithm=leaky(0.1)).step == 512
    with pytest.raises(ValueError, match=r"negative_slope=0\.1.*negative_slope=0\.2"):
        jaxenv.load_run(run.folder, algorithm=leaky(0.2))
    for source in (run, run.folder):
        with pytest.raises(ValueError, match=r"has actor=Encoder.*0\.1.*0\.2"):
            jaxenv.train(env, leaky(0.2), start_from=source)
    with pytest.raises(ValueError, match="has recurrent=None, but this run has gru"):
        jaxenv.train(env, jaxenv.PPO(recurrent="gru"), start_from=run)


def test_a_module_of_another_precision_learns_with_accumulated_gradients(env):
    own = {"actor": nn.Dense(4, param_dtype=jnp.bfloat16), "max_grad_norm": 1.0}
    ppo = small("ppo", optimizer=optax.MultiSteps(optax.adam(1e-2), 2), **own)
    run = jaxenv.train(env, ppo, total_steps=1, **QUIET)
    assert run.policy.mean.params["encoder"]["bias"].any()


def test_an_inherited_setting_that_the_algorithm_ignores_is_refused(env):
    class Fixed(A2C):
        def create_agent(self, env, key):
            return A2C(hidden=(4,), actor_obs="policy").create_agent(env, key)

    with pytest.raises(ValueError, match="does not use symmetry"):
        jaxenv.train(env, Fixed(symmetry=True))


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=False)(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actor": Encoder}, "instance of a flax.linen.Module"),
        ({"actor": Normed()}, "Normed keeps batch_stats"),
        ({"actor": nn.Sequential([nn.Dense(4), nn.Dropout(0.1, deterministic=False)])}, "random"),
        ({"actor": nn.Sequential([nn.Dense(4), jnp.ravel])}, r"features \(batch, n\)"),
        ({"actor": Encoder(), "critic": Encoder(), "hidden": (8,)}, "leave out hidden"),
        ({"actor": Encoder(np.ones(2))}, "array as a field"),
        ({"optimizer": optax.adam}, "must be an optax transformation"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "leave out learning_rate"),
        ({"actor_obs": ("policy", "policy")}, "several different ones"),
        ({"actor_obs": ("policy", "polcy")}, "Did you mean 'policy'"),
        ({"memory_size": 8}, "add recurrent="),
        ({"recurrent": "gru", "num_envs": 6, "minibatches": 4}, "must divide num_envs"),
    ],
)
def test_what_cannot_take_effect_is_refused(settings, message, env):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxenv.train(env, jaxenv.PPO(**settings), out="run")
    assert not Path("run").exists()


def test_a_policy_returns_extras_and_a_planner_sees_the_state():
    env = jaxenv.autoreset(jaxenv.make(Cue()))

    def planner(state, key, count):
        return state.physics.qpos, count + 1, {"steps": state.episode_steps, "count": count}

    policy, state = jaxenv.state_policy(planner), batch_reset(env, 3)
    _, steps = jaxenv.rollout(env, policy, KEY, num_steps=12, state=state, memory=0)
    assert_same(steps.extras["steps"], steps.episode_steps - 1)
    assert_same(steps.extras["count"], steps.extras["steps"])
    assert jaxenv.evaluate(env, policy, KEY, memory=0).mean_return == pytest.approx(0, abs=1e-6)
    _, steps = jaxenv.rollout(env, lambda obs, key: ((0.5,), dict(obs)), KEY, num_steps=2)
    assert_same((steps.extras, steps.action), (steps.obs, np.full((2, 1, 1), 0.5)))


@pytest.mark.slow
@pytest.mark.runs_long
@pytest.mark.parametrize(("example", "least"), [("own_ppo", 450), ("mpc", 700)])
def test_the_docs_own_loops_reach_their_scores(example, least):
    assert runpy.run_path(str(EXAMPLES / f"{example}.py"))["scores"].mean_return > least
