"""Proximal policy optimisation (Schulman et al., 2017), with one jit for rollout and update."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxenv.core.config import Config, check_count
from jaxenv.core.env import Env
from jaxenv.core.state import State
from jaxenv.core.tree import Struct
from jaxenv.learn.networks import MLP, Agent, Critic, GaussianPolicy, Head, Moments
from jaxenv.transforms.autoreset import autoreset
from jaxenv.transforms.rollout import Transitions, rollout

_RETURN_MEMORY = 50  # updates over which the scale of returns is averaged
_OUT_OF_BOUNDS_WEIGHT = 0.01  # the env clips actions, so nothing else pulls a far mean back
_ADAM = optax.scale_by_adam(eps=1e-5)


class PPO(Config):
    """PPO's settings. One that is left as None comes from the task's preset for the device.

    Attributes:
        num_envs: envs stepped side by side.
        unroll: steps per env between updates.
        epochs: passes over each rollout.
        minibatches: gradient steps per pass; must divide `num_envs * unroll`.
        learning_rate: Adam's first step size, which falls linearly to zero over the run.
        discount: the discount per control step.
        gae_lambda: the decay of generalised advantage estimation.
        clip: how far the probability ratio may leave 1 and still be rewarded.
        entropy_bonus: the weight of the policy's entropy.
        max_grad_norm: the limit on the gradient's norm, for actor and critic each.
        initial_std: the standard deviation of the first actions.
        hidden: the hidden layers' widths, for actor and critic each.
    """

    num_envs: int | None = None
    unroll: int | None = None
    epochs: int | None = None
    minibatches: int | None = None
    learning_rate: float | None = None
    discount: float | None = None
    gae_lambda: float | None = None
    clip: float | None = None
    entropy_bonus: float | None = None
    max_grad_norm: float | None = None
    initial_std: float | None = None
    hidden: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self._given()
        for name in given.keys() & {"num_envs", "unroll", "epochs", "minibatches"}:
            check_count(name, given[name])
        for width in given.get("hidden", ()):
            check_count("hidden", width)
        for name in given.keys() & {"discount", "gae_lambda"}:
            if not 0 <= given[name] <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {given[name]}.")
        for name in given.keys() & {"learning_rate", "clip", "max_grad_norm", "initial_std"}:
            if not 0 < given[name] < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {given[name]}.")
        if not math.isfinite(given.get("entropy_bonus", 0)):
            raise ValueError("entropy_bonus must be finite.")

    def _given(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self)
        return {name: value for name, value in settings.items() if value is not None}


class Learner(Struct):
    """Everything that training changes."""

    agent: Agent
    optimizer: Any
    state: State
    is_whole: jax.Array  # (num_envs,) whether the episode in progress ran from its first step
    key: jax.Array


class _Batch(Struct):
    obs: Any
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array  # the critic's, standardised


def create_agent(ppo: Any, env: Env, key: jax.Array) -> Agent:
    """An untrained agent. Its critic reads `obs["critic"]` where the env has that."""
    spec, (actor_key, critic_key) = env.observation_spec, jax.random.split(key)
    if "pixels" in spec:
        raise ValueError(
            "PPO reads obs['policy'], not pixels: train on the env without with_pixels."
        )
    actor = Head.create(MLP(ppo.hidden, env.action_size, 0.01), "policy", spec, actor_key)
    critic_obs = "critic" if "critic" in spec else "policy"
    critic = Head.create(MLP(ppo.hidden, 1), critic_obs, spec, critic_key)
    log_std = jnp.zeros(env.action_size) + jnp.log(ppo.initial_std)
    return Agent(GaussianPolicy(actor, log_std), Critic(critic, Moments.unit(())))


@jax.jit
def start(ppo: Any, env: Env, key: jax.Array) -> Learner:
    key, agent_key, reset_key, age_key = jax.random.split(key, 4)
    state = jax.vmap(env.reset)(jax.random.split(reset_key, ppo.num_envs))
    # First episodes are cut short at random, or all envs would be at one stage in each rollout.
    age = jax.random.randint(age_key, (ppo.num_envs,), 0, env.episode_length, jnp.int32)
    agent = create_agent(ppo, env, agent_key)
    optimizer = _ADAM.init(_trainable(agent))
    return Learner(agent, optimizer, state.replace(episode_steps=age), age == 0, key)


@jax.jit
def iterate(
    ppo: Any, env: Env, learner: Learner, progress: jax.Array
) -> tuple[Learner, dict[str, jax.Array]]:
    """One rollout and its update, at the fraction `progress` of the run. Returns statistics too."""
    key, rollout_key, shuffle_key = jax.random.split(learner.key, 3)
    agent = learner.agent
    policy = agent.policy.replace(deterministic=False)
    state, steps = rollout(
        autoreset(env), policy, rollout_key, state=learner.state, num_steps=ppo.unroll
    )
    batch, agent = _prepare(ppo, agent, steps)

    size = ppo.num_envs * ppo.unroll
    orders = jax.vmap(lambda k: jax.random.permutation(k, size))(
        jax.random.split(shuffle_key, ppo.epochs)
    )
    descend = functools.partial(_descend, ppo, batch, ppo.learning_rate * (1 - progress))
    (agent, optimizer), losses = jax.lax.scan(
        descend, (agent, learner.optimizer), orders.reshape(ppo.epochs * ppo.minibatches, -1)
    )
    # Only now, so that the update saw the observations as the rollout's policy did.
    agent = Agent(
        agent.policy.replace(mean=agent.policy.mean.having_seen(steps.obs)),
        agent.critic.replace(head=agent.critic.head.having_seen(steps.obs)),
    )

    counted = steps.done & (learner.is_whole | (steps.done.cumsum(axis=0) > 1))
    statistics = {name: loss.mean() for name, loss in losses.items()} | {
        "action_std": jnp.exp(agent.policy.log_std).mean(),
        "reward": steps.reward.mean(),
        "diverged": steps.diverged.sum(),
        "episodes": counted.sum(),
        "return_sum": jnp.sum(steps.episode_return, where=counted),
        "length_sum": jnp.sum(steps.episode_steps, where=counted),
    }
    is_whole = learner.is_whole | steps.done.any(axis=0)
    return Learner(agent, optimizer, state, is_whole, key), statistics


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


def _prepare(ppo: Any, agent: Agent, steps: Transitions) -> tuple[_Batch, Agent]:
    policy, critic = agent.policy, agent.critic
    values = critic(steps.obs)
    advantage = advantages(steps, values, critic(steps.final_obs), ppo.discount, ppo.gae_lambda)
    returns = critic.returns.including(values + advantage, _RETURN_MEMORY * values.size)
    batch = _Batch(
        obs={key: steps.obs[key] for key in (policy.mean.obs_key, critic.head.obs_key)},
        action=steps.action,
        log_prob=policy.log_prob(policy.mean(steps.obs), steps.action),
        advantage=(advantage - advantage.mean()) / (advantage.std() + 1e-8),
        target=returns.standardize(values + advantage),
    )
    batch = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch)
    return batch, agent.replace(critic=critic.replace(returns=returns))


def _descend(
    ppo: Any, batch: _Batch, learning_rate: jax.Array, carry: tuple[Agent, Any], rows: jax.Array
) -> tuple[tuple[Agent, Any], dict[str, jax.Array]]:
    agent, optimizer = carry
    params, minibatch = _trainable(agent), jax.tree.map(lambda x: x[rows], batch)
    grads, losses = jax.grad(_loss, has_aux=True)(params, ppo, agent, minibatch)
    # Clipped apart, so that a surprised critic does not shrink the actor's step.
    clip = optax.clip_by_global_norm(ppo.max_grad_norm)
    grads = tuple(clip.update(part, optax.EmptyState())[0] for part in grads)
    directions, optimizer = _ADAM.update(grads, optimizer)
    params = optax.tree.add_scale(params, -learning_rate, directions)
    return (_with_trainable(agent, params), optimizer), losses


def _loss(params: Any, ppo: Any, agent: Agent, batch: _Batch) -> tuple[jax.Array, dict[str, Any]]:
    agent = _with_trainable(agent, params)
    mean = agent.policy.mean(batch.obs)
    log_ratio = agent.policy.log_prob(mean, batch.action) - batch.log_prob
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - ppo.clip, 1 + ppo.clip)
    policy_loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
    value_loss = optax.l2_loss(agent.critic.head(batch.obs)[:, 0], batch.target).mean()
    out_of_bounds = jnp.sum(jax.nn.relu(jnp.abs(mean) - 1) ** 2, axis=-1).mean()
    bonus = ppo.entropy_bonus * agent.policy.entropy()
    total = policy_loss + value_loss + _OUT_OF_BOUNDS_WEIGHT * out_of_bounds - bonus
    kl = (ratio - 1 - log_ratio).mean()
    return total, {"policy_loss": policy_loss, "value_loss": value_loss, "kl": kl}


def _trainable(agent: Agent) -> Any:
    return (agent.policy.mean.params, agent.policy.log_std), agent.critic.head.params


def _with_trainable(agent: Agent, params: Any) -> Agent:
    (actor, log_std), critic = params
    return Agent(
        agent.policy.replace(mean=agent.policy.mean.replace(params=actor), log_std=log_std),
        agent.critic.replace(head=agent.critic.head.replace(params=critic)),
    )
