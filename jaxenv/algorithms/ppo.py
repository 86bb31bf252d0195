"""Proximal policy optimisation (Schulman et al., 2017)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxenv.algorithms.agents import Agent, GaussianPolicy, Learner, ValueCritic
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.experience import Envs, Rollout, collect, flatten_time
from jaxenv.algorithms.gradients import Losses, Minibatch, clipped_loss, descend, new_optimizer
from jaxenv.algorithms.networks import (
    Network,
    NormalizedNetwork,
    RunningMeanStd,
    update_normalizers,
)
from jaxenv.core.env import Env
from jaxenv.parallel import collectives
from jaxenv.rollouts.rollout import Transitions
from jaxenv.transforms.autoreset import autoreset

_RETURN_MEMORY = 50  # updates over which the scale of returns is averaged


class PPO(Algorithm):
    """PPO's settings. One that is left as None comes from the task's preset for the device.

    Attributes:
        num_envs: envs stepped side by side.
        unroll: steps per env in one update.
        epochs: passes over each rollout.
        minibatches: gradient steps per pass; must divide `num_envs * unroll`.
        learning_rate: Adam's first step size.
        decay_steps: the env steps in which that would fall to zero; it stops at a tenth.
        discount: the discount per control step.
        gae_lambda: the decay of generalised advantage estimation.
        clip: how far the probability ratio may leave 1 and still be rewarded.
        entropy_bonus: the weight of the policy's entropy.
        max_grad_norm: the limit on the gradient's norm, for actor and critic each.
        initial_std: the standard deviation of the first actions.
        hidden: the hidden layers' widths, for actor and critic each.
        actor_obs: the entry of `obs` to act on: "pixels" where there is one, else "policy".
        critic_obs: the critic's entry: "critic" where there is one, else the actor's.
    """

    unroll: int | None = None
    epochs: int | None = None
    minibatches: int | None = None
    gae_lambda: float | None = None
    clip: float | None = None
    entropy_bonus: float | None = None
    initial_std: float | None = None
    critic_obs: str | None = None


def steps_per_update(ppo: Any, env: Env) -> int:
    if ppo.num_envs * ppo.unroll % ppo.minibatches:
        raise ValueError(
            f"minibatches ({ppo.minibatches}) must divide num_envs * unroll "
            f"({ppo.num_envs} * {ppo.unroll}). Change one of the three."
        )
    return ppo.num_envs * ppo.unroll


def shard_multiple(ppo: Any) -> tuple[int, str]:
    return ppo.minibatches // math.gcd(ppo.minibatches, ppo.unroll), "equal minibatches"


def create_agent(ppo: Any, env: Env, key: jax.Array) -> Agent:
    actor_key, critic_key = jax.random.split(key)
    critic = NormalizedNetwork.create(
        Network(ppo.hidden, 1), ppo.critic_obs, env.observation_spec, critic_key
    )
    return Agent(
        GaussianPolicy.create(ppo, env, actor_key), ValueCritic(critic, RunningMeanStd.unit(()))
    )


def start(ppo: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
    key, envs_key = jax.random.split(key)
    optimizers = {"policy": new_optimizer(agent.policy), "critic": new_optimizer(agent.critic)}
    # A critic from another run has seen rewards that this run has not met yet.
    known = agent.critic.returns
    returns = jnp.where(known.count > 0, known.mean + known.std * jnp.array([-3, 3]), 0)
    trainer = optimizers | {"reward_range": (1 - ppo.discount) * returns}
    return Learner(agent, trainer, Envs.staggered(env, ppo.num_envs, envs_key), key)


def update(
    ppo: Any, env: Env, learner: Learner, step: jax.Array
) -> tuple[Learner, Rollout, Losses]:
    key, rollout_key, shuffle_key = jax.random.split(learner.key, 3)
    policy, critic = learner.agent.policy, learner.agent.critic
    envs, rollout = collect(autoreset(env), policy, learner.experience, rollout_key, ppo.unroll)

    steps = rollout.steps
    values = critic(steps.obs)
    advantage = advantages(steps, values, critic(steps.final_obs), ppo.discount, ppo.gae_lambda)
    seen = jnp.hstack([0, learner.trainer["reward_range"], steps.reward.ravel()])
    seen = collectives.joined(jnp.array([seen.min(), seen.max()]), axis=0)
    reward_range = jnp.array([seen.min(), seen.max()])
    # No step trains on a final observation, so its value could run away and take the rest along.
    targets = jnp.clip(values + advantage, *reward_range / jnp.maximum(1 - ppo.discount, 1e-6))
    returns = critic.returns.update(targets, _RETURN_MEMORY * ppo.num_envs * ppo.unroll)
    choices = Minibatch(
        steps.obs,
        steps.action,
        policy.log_prob(policy.mean(steps.obs), steps.action),
        collectives.standardized(advantage),
    )
    batch = flatten_time((choices, returns.standardize(targets)))

    def learn(carry: tuple[Agent, Any], rows: jax.Array) -> tuple[tuple[Agent, Any], Losses]:
        return _learn(ppo, step, *carry, *jax.tree.map(lambda array: array[rows], batch))

    shuffle = jax.vmap(lambda key: jax.random.permutation(key, values.size))
    minibatches = shuffle(jax.random.split(collectives.own_key(shuffle_key), ppo.epochs))
    (agent, trainer), losses = jax.lax.scan(
        learn,
        (
            Agent(policy, critic.replace(returns=returns)),
            learner.trainer | {"reward_range": reward_range},
        ),
        minibatches.reshape(ppo.epochs * ppo.minibatches, -1),
    )
    # Only now, so that the update saw the observations as the rollout's policy did.
    return Learner(update_normalizers(agent, steps.obs), trainer, envs, key), rollout, losses


def advantages(
    steps: Transitions, values: jax.Array, final_values: jax.Array, discount: Any, decay: Any
) -> jax.Array:
    """GAE (num_steps, num_envs). A time-out bootstraps from the value of its final observation."""
    errors = steps.reward + discount * jnp.where(steps.terminated, 0, final_values) - values

    def accumulate(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        error, done = step
        advantage = error + discount * decay * jnp.where(done, 0, later)
        return advantage, advantage

    last = jnp.zeros_like(errors[0])
    return jax.lax.scan(accumulate, last, (errors, steps.done), reverse=True)[1]


def _learn(
    ppo: Any, step: jax.Array, agent: Agent, trainer: Any, choices: Minibatch, targets: jax.Array
) -> tuple[tuple[Agent, Any], Losses]:
    """Actor and critic descend apart, lest a surprised critic shrink the actor's step."""

    def value_loss(critic: ValueCritic) -> jax.Array:
        return optax.l2_loss(critic.head(choices.obs)[:, 0], targets).mean()

    grads, losses = jax.grad(clipped_loss, has_aux=True)(agent.policy, ppo, choices)
    policy, for_policy = descend(ppo, step, agent.policy, grads, trainer["policy"])
    losses["value_loss"], grads = jax.value_and_grad(value_loss)(agent.critic)
    critic, for_critic = descend(ppo, step, agent.critic, grads, trainer["critic"])
    return (Agent(policy, critic), trainer | {"policy": for_policy, "critic": for_critic}), losses
