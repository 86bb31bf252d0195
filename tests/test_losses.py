"""The losses and the optimiser's step, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate
import scipy.stats
from toys import KEY, QUIET, Puck, assert_same, slow, small

import jaxenv
from jaxenv.algorithms import grpo
from jaxenv.algorithms.replay import Sample
from jaxenv.algorithms.surrogate import Minibatch

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

OBS = {"policy": jnp.zeros((4, 3))}


def resolved(name, **changes):
    env = jaxenv.make(Puck(), engine="mujoco")
    algorithm = small(name, **changes).resolve(env)[0]
    return algorithm, algorithm.create_agent(env, KEY), env


def giving(network, *outputs):
    """A network with those outputs wherever the observation is zero."""
    params = jax.tree.map(jnp.zeros_like, network.params)
    params["Dense_1"]["bias"] = jnp.array(outputs)
    return network.replace(params=params)


def gaussian(policy, mean, std):
    return policy.replace(mean=giving(policy.mean, mean), log_std=jnp.log(jnp.array([std])))


def test_ppos_policy_loss_clips_only_the_ratios_that_would_gain():
    ppo, agent, _ = resolved("ppo", clip=0.2, entropy_bonus=0.1)
    policy, normal = gaussian(agent.policy, 1.5, 0.5), scipy.stats.norm(1.5, 0.5)
    action, ratio = np.array([0.0, 1, 2, 3]), np.array([1.5, 0.5, 1.5, 0.5])
    old = normal.logpdf(action) - np.log(ratio)
    batch = Minibatch(OBS, action[:, None], old, np.array([2.0, 2, -1, -1]))
    (loss, parts), grads = jax.value_and_grad(ppo.policy_loss, has_aux=True)(
        policy, batch, None, None
    )
    surrogate = -np.mean([1.2 * 2, 0.5 * 2, -1.5, -0.8])
    assert parts["policy_loss"] == pytest.approx(surrogate, rel=1e-5)
    assert loss == pytest.approx(surrogate + 0.01 * 0.5**2 - 0.1 * normal.entropy(), rel=1e-5)
    assert parts["kl"] == pytest.approx(np.mean(ratio - 1 - np.log(ratio)), rel=1e-4)
    score = (action - 1.5) / 0.5**2  # only the second and the third are not clipped
    slope = -(0.5 * 2 * score[1] - 1.5 * score[2]) / 4 + 0.01 * 2 * 0.5
    assert grads.mean.params["Dense_1"]["bias"] == pytest.approx([slope], rel=1e-4)


def test_entropy_earns_no_bonus_once_the_noise_is_wider_than_the_actions():
    ppo, agent, _ = resolved("ppo", entropy_bonus=0.1)
    batch = Minibatch(OBS, np.zeros((4, 1)), np.zeros(4), np.zeros(4))
    slope = jax.grad(lambda policy: ppo.policy_loss(policy, batch, None, None)[0])
    slopes = [slope(gaussian(agent.policy, 0.0, std)).log_std[0] for std in (1.0, 2.0)]
    assert slopes == pytest.approx([-0.1, 0])


def test_ppos_value_loss_is_half_the_squared_error():
    ppo, agent, _ = resolved("ppo")
    critic = agent.critic.replace(head=giving(agent.critic.head, 2.0))
    loss = ppo.value_loss(critic, Minibatch(OBS, None, None, None), np.arange(4.0), None, None)
    assert loss == pytest.approx((4 + 1 + 0 + 1) / 4 / 2)


def test_grpos_divergence_equals_its_integral():
    policy = resolved("grpo")[1].policy
    p, q, x = scipy.stats.norm(0.3, 0.4), scipy.stats.norm(-0.5, 0.9), np.linspace(-5, 5, 4001)
    expected = scipy.integrate.trapezoid(p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), x)
    found = grpo.divergence(gaussian(policy, 0.3, 0.4), gaussian(policy, -0.5, 0.9), OBS)
    assert found == pytest.approx([expected] * 4, rel=1e-4)


@pytest.mark.parametrize("n_step_entropy", [False, True])
def test_sacs_losses_and_target_follow_from_the_lesser_critic_and_the_entropy(n_step_entropy):
    sac, agent, env = resolved(
        "sac", initial_temperature=0.5, target_rate=0.25, critics=2, n_step_entropy=n_step_entropy
    )

    def twins(*values):
        heads = tuple(map(giving, agent.critic.heads, values))
        return agent.critic.replace(heads=heads)

    # A standard deviation of 0.3 before the tanh.
    spread = scipy.special.logit((np.log(0.3) + 5) / 7) - 0.8
    agent = agent.replace(policy=agent.policy.replace(head=giving(agent.policy.head, 0.2, spread)))
    agent = agent.replace(critic=twins(3.0, 1.0))
    state = sac.init(env, agent, KEY).opt_state.replace(target=twins(5.0, 7.0))
    obs, ones = {"policy": jnp.zeros((40_000, 3))}, jnp.ones(40_000)
    batch = Sample(obs, 0 * ones[:, None], 2 * ones, 0.9 * ones, 0.95 * ones, obs)
    (new, after), losses = jax.jit(sac.critic_step)(0.0, agent, state, batch, KEY)
    losses |= jax.jit(sac.actor_step)(0.0, agent, state, obs, KEY)[1]

    normal = scipy.stats.norm(0.2, 0.3)

    def log_prob(x):
        return normal.logpdf(x) - np.log(1 - np.tanh(x) ** 2)

    def squared_errors(x):
        target = 2 + 0.9 * (5 - 0.5 * log_prob(x)) - n_step_entropy * 0.95 * 0.5 * log_prob(x)
        return ((3 - target) ** 2 + (1 - target) ** 2) / 4

    entropy = -normal.expect(log_prob, lb=-3, ub=3)
    assert losses["entropy"] == pytest.approx(entropy, abs=0.01)
    assert losses["policy_loss"] == pytest.approx(-0.5 * entropy - 1, abs=0.01)
    assert losses["value_loss"] == pytest.approx(normal.expect(squared_errors, lb=-3, ub=3), 0.005)
    blend = jax.tree.map(lambda old, x: 0.75 * old + 0.25 * x, state.target, new.critic)
    assert_same(after.target, blend, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("target", [-1.5, *slow(0.2)])
def test_sacs_temperature_brings_the_entropy_to_its_target(target):
    class Aim(Puck):
        def reward_terms(self, before, now):
            return {"aim": -((now.action[0] - 0.3) ** 2)}

        def terminated(self, now):
            return True

    # The early, wide actions stay in the buffer, and show the critic the reward's curvature.
    sac = small("sac", target_entropy=target, buffer_size=60_000)
    row = jaxenv.train(jaxenv.make(Aim()), sac, total_steps=60_000, **QUIET).metrics[-1]
    assert row["train/entropy"] == pytest.approx(target, abs=0.05)
    if target < 0:  # the best policy is then a Gaussian whose variance is half the temperature
        variance = np.exp(2 * target) / (2 * np.pi * np.e)
        assert row["train/temperature"] == pytest.approx(2 * variance, rel=0.3)


def test_the_imitation_loss_is_the_mean_squared_error():
    distill, agent, _ = resolved("distill", teacher="unused")
    student, targets = gaussian(agent.policy, 0.5, 9.0), np.array([[0.5], [1], [-1], [0]])
    assert distill.loss(student, OBS, targets, None, None) == pytest.approx(
        (0.25 + 2.25 + 0.25) / 4
    )


@pytest.mark.parametrize(("step", "share"), [(0, 1), (250, 0.75), (900, 0.1), (5000, 0.1)])
def test_adams_first_step_is_the_rate_that_has_decayed(step, share):
    ppo = resolved("ppo", learning_rate=0.02, decay_steps=1000)[0]
    params = jnp.zeros(2)
    moved, _ = ppo.apply_gradients(params, jnp.array([3.0, -40]), ppo.init_optimizer(params), step)
    assert moved == pytest.approx(np.array([-0.02, 0.02]) * share, rel=1e-3)


@pytest.mark.parametrize(("limit", "expected"), [(None, [-3, -4]), (1.0, [-0.6, -0.8])])
def test_an_own_optimiser_is_clipped_only_if_that_is_asked_for(limit, expected):
    ppo, params = resolved("ppo", optimizer=optax.sgd(1.0), max_grad_norm=limit)[0], jnp.zeros(2)
    moved, _ = ppo.apply_gradients(params, jnp.array([3.0, 4]), ppo.init_optimizer(params), 0)
    assert moved == pytest.approx(expected)
