"""SOAP, lasting noise, held actions and the learners' other aids, each against a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from toys import KEY, QUIET, Puck, assert_resumes_exactly, assert_same, slow, small

import jaxenv
from jaxenv.algorithms.exploration import repeated_noise
from jaxenv.algorithms.normalizer import RunningMeanStd
from jaxenv.algorithms.soap import scale_by_soap
from jaxenv.training import update
from jaxenv.training.other_runs import open_start

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")


@pytest.fixture(scope="module")
def env():
    return jaxenv.make(Puck(), engine="mujoco")


def steps_of(optimizer, grads):
    def step(state, grad):
        return optimizer.update(grad, state)[::-1]

    return jax.lax.scan(step, optimizer.init(grads[0]), grads)[1]


def test_soaps_first_step_is_the_gradients_nearest_rotation_and_for_a_vector_it_is_adam(x64):
    grads = np.random.default_rng(0).normal(size=(40, 5, 5))
    left, _, right = np.linalg.svd(grads[0])
    assert_same(steps_of(scale_by_soap(), grads)[0], left @ right, atol=1e-4)
    adam = optax.scale_by_adam(b2=0.99, eps=1e-6)
    assert_same(steps_of(scale_by_soap(), grads[:, 0]), steps_of(adam, grads[:, 0]), atol=1e-12)


def test_soaps_steps_turn_with_the_gradients_through_new_eigenbases(x64):
    grads = np.random.default_rng(0).normal(size=(70, 4, 4))
    left, right = stats.ortho_group.rvs(4, 2, random_state=0)
    turned = steps_of(scale_by_soap(), left @ grads @ right)
    assert_same(turned, left @ steps_of(scale_by_soap(), grads) @ right, atol=1e-5)


@pytest.mark.slow
def test_a_run_with_soap_and_a_warm_up_resumes_exactly(env):
    assert_resumes_exactly(
        env, small("sac", soap=True, warmup_steps=512, gradient_steps=24), env=env
    )


def test_repeated_noise_is_kept_for_k_steps_with_odds_of_one_over_k_squared():
    noise = np.asarray(repeated_noise(KEY, (6, 20_000, 2), 4))
    lengths = (noise == noise[0]).all(axis=-1).sum(axis=0)
    odds = np.arange(1, 5) ** -2.0
    assert_same(np.bincount(lengths)[1:] / 20_000, odds / odds.sum(), atol=0.01)
    assert stats.kstest(noise[3, :, 0], "norm").pvalue > 1e-3


def test_a_rescaled_critic_keeps_its_values(env):
    critic = small("ppo").resolve(env)[0].create_agent(env, KEY).critic
    obs = {"policy": jax.random.normal(KEY, (8, 3))}
    rescaled = critic.rescaled(RunningMeanStd(jnp.array(30.0), jnp.array(49.0), jnp.ones(())))
    assert rescaled.returns.mean == 30
    assert_same(rescaled(obs), critic(obs), atol=1e-4)


def updates(env, algorithm, *steps):
    algorithm = algorithm.resolve(env, 10**6)[0]
    learner, losses = update.start(algorithm, env, KEY), []
    for step in steps:
        learner, report, _ = update.update(algorithm, env, learner, np.float32(step))
        losses.append(report.losses)
    return learner, losses


@pytest.mark.parametrize("target", [0.0005, *slow(0.005)])
@pytest.mark.parametrize("steps", [{}, *slow({"epochs": 1, "minibatches": 1})])
def test_the_rate_brings_the_kl_divergence_to_its_target(env, target, steps):
    ppo = small("ppo", target_kl=target, learning_rate=0.03, **steps)
    losses = updates(env, ppo, *[0] * 80)[1]
    assert np.median([x["kl"] for x in losses[30:]]) == pytest.approx(target, rel=0.5)


@pytest.mark.parametrize(("step", "power"), [(15_000, 0.25), (30_000, 0.5), (50_000, 1)])
def test_rewards_are_raised_to_a_power_that_rises_to_one_but_not_in_the_log(step, power):
    class Fined(Puck):
        def reward_terms(self, before, now):
            return {"fine": -16.0}

    ppo = small("ppo", reward_power=0.25, discount=0.0)
    learner = updates(jaxenv.make(Fined(), engine="mujoco"), ppo, step)[0]
    assert learner.agent.critic.returns.mean == pytest.approx(-(16**power), rel=1e-4)
    state = learner.experience.state
    assert (state.reward == -16).all()


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "repeat", "length"), [(5, 1, 5), (5, 2, 5), (99, 1, 20)])
def test_max_episode_steps_truncates_training_and_not_evaluation(limit, repeat, length):
    class Endless(Puck):
        def terminated(self, now):
            return jnp.zeros((), bool)

    env = jaxenv.make(Endless(episode_length=20), engine="mujoco")
    ppo = small("ppo", max_episode_steps=limit, action_repeat=repeat)
    run = jaxenv.train(env, ppo, total_steps=2048, eval_video=False, progress=False)
    assert {row["train/length"] for row in run.metrics[2:]} == {length}
    assert run.metrics[-1]["eval/length"] == run.env.episode_length == 20 // repeat
    with pytest.raises(ValueError, match="max_episode_steps"):
        jaxenv.PPO(max_episode_steps=-1)


def test_sac_learns_nothing_until_it_has_warmed_up_and_then_delays_its_actor(env):
    sac = small("sac", warmup_steps=1024, actor_delay=4)
    optimizers = updates(env, sac, 0, 512, 1024)[0].opt_state.optimizers
    assert [optimizers[x][1].count for x in ("critic", "policy")] == [16, 4]
    with pytest.raises(ValueError, match=r"actor_delay \(3\) must divide gradient_steps"):
        jaxenv.train(env, sac.replace(actor_delay=3))
    with pytest.raises(ValueError, match="warmup_steps must be under the run's 1,024"):
        jaxenv.train(env, sac, total_steps=1024)


def test_an_agent_from_another_run_goes_on_with_the_tasks_own_rewards():
    start, env = open_start("go2-joystick"), jaxenv.make("humanoid-walk", engine="mujoco")
    powers = [
        x.resolve(env)[0].reward_power for x in (jaxenv.PPO(), start.fitted(jaxenv.PPO(), env))
    ]
    assert powers == [0.1, 1]


@pytest.mark.slow
def test_action_repeat_trains_as_the_transform_does_and_the_run_keeps_it(env):
    held = jaxenv.repeat_action(env, 2)
    run = jaxenv.train(env, small("ppo", action_repeat=2), total_steps=512, out="run", **QUIET)
    assert_same(run.policy, jaxenv.train(held, small("ppo"), total_steps=512, **QUIET).policy)
    assert run.env.dt == jaxenv.load_run("run", env=env).env.dt == held.dt
    assert (
        jaxenv.train(env, small("ppo"), start_from=run, total_steps=512, **QUIET).env.dt == held.dt
    )
    assert jaxenv.Distill(teacher=run).resolve(env)[0].action_repeat == 2
    with pytest.raises(ValueError, match="action_repeat is 3, but the env holds"):
        jaxenv.train(held, small("ppo", action_repeat=3))


@pytest.mark.slow
def test_a_presets_repeat_and_symmetry_give_way_to_the_users_env():
    walker, go2 = (jaxenv.make(x, engine="mujoco") for x in ("walker-walk", "go2-joystick"))
    envs = walker, jaxenv.repeat_action(walker, 3), jaxenv.stack_observations(walker, 2)
    assert [jaxenv.PPO().resolve(x)[0].action_repeat for x in envs] == [2, 3, 1]
    extra = go2.replace(extra_observations={"x": jaxenv.Observation(lambda now: now["up"])})
    assert [jaxenv.PPO().resolve(x)[0].symmetry for x in (go2, extra)] == [True, False]
