"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature and n-step returns."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxenv._util.tree import Struct
from jaxenv.algorithms.agents import Agent, Learner, SquashedPolicy, TwinCritic
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.experience import Envs, Rollout, collect
from jaxenv.algorithms.gradients import Losses, descend, new_optimizer
from jaxenv.algorithms.networks import Network, NormalizedNetwork, update_normalizers
from jaxenv.algorithms.replay import Replay, Sample, Step
from jaxenv.core.env import Env
from jaxenv.core.state import Arrays
from jaxenv.parallel import collectives
from jaxenv.transforms.autoreset import autoreset


class SAC(Algorithm):
    """SAC's settings. One that is left as None comes from the task's preset for the device.

    Attributes:
        num_envs: envs stepped side by side.
        unroll: steps per env in one update.
        gradient_steps: gradient steps in one update.
        batch_size: samples in each.
        buffer_size: how many env steps the replay buffer holds; at least `num_envs * unroll`.
        n_step: how many rewards a target sums before it bootstraps.
        target_rate: how far the target critic moves to the critic at each gradient step.
        initial_temperature: the first weight of the entropy, which is then learned.
        target_entropy: the entropy to which that weight steers, in nats per action dimension.
        learning_rate, decay_steps, discount, max_grad_norm, hidden, actor_obs, critic_obs: as for
            `PPO`, but both observations must be vectors.
    """

    unroll: int | None = None
    gradient_steps: int | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    n_step: int | None = None
    target_rate: float | None = None
    initial_temperature: float | None = None
    target_entropy: float | None = None
    critic_obs: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.target_entropy, float) and self.target_entropy >= math.log(2):
            raise ValueError(
                "target_entropy must be below 0.693, which is that of a uniform action, not "
                f"{self.target_entropy}."
            )


class _Trainer(Struct):
    target: TwinCritic
    log_temperature: jax.Array
    optimizers: dict[str, Any]


def steps_per_update(sac: Any, env: Env) -> int:
    if sac.buffer_size < sac.num_envs * sac.unroll:
        raise ValueError(
            f"buffer_size ({sac.buffer_size}) must be at least num_envs * unroll "
            f"({sac.num_envs} * {sac.unroll}). Change one of the three."
        )
    return sac.num_envs * sac.unroll


def shard_multiple(sac: Any) -> tuple[int, str]:
    return 1, "equal shares"


def create_agent(sac: Any, env: Env, key: jax.Array) -> Agent:
    spec, (actor_key, *critic_keys) = env.observation_spec, jax.random.split(key, 3)
    for name in spec.keys() & {sac.actor_obs, sac.critic_obs}:
        if spec[name].ndim != 1:
            raise ValueError(f"SAC learns from vectors, and obs[{name!r}] is none: use PPO.")
    actor = Network(sac.hidden, 2 * env.action_size, output_gain=0.01)
    critic = Network(sac.hidden, 1, layer_norm=True)
    heads = (
        NormalizedNetwork.create(critic, sac.critic_obs, spec, k, env.action_size)
        for k in critic_keys
    )
    policy = SquashedPolicy(NormalizedNetwork.create(actor, sac.actor_obs, spec, actor_key))
    return Agent(policy, TwinCritic(tuple(heads)))


def start(sac: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
    key, envs_key = jax.random.split(key)
    envs = Envs.staggered(env, sac.num_envs, envs_key)
    state, obs = envs.state, _read(sac, envs.state.obs)
    row = Step(obs, state.action, state.reward, obs, state.terminated, state.done)
    replay = Replay.empty(row, sac.buffer_size // sac.num_envs)
    log_temperature = jnp.log(sac.initial_temperature)
    learned = {"policy": agent.policy, "critic": agent.critic, "temperature": log_temperature}
    optimizers = {name: new_optimizer(params) for name, params in learned.items()}
    trainer = _Trainer(agent.critic, log_temperature, optimizers)
    return Learner(agent, trainer, {"envs": envs, "replay": replay}, key)


def update(
    sac: Any, env: Env, learner: Learner, step: jax.Array
) -> tuple[Learner, Rollout, Losses]:
    key, rollout_key, sample_key, noise_key = jax.random.split(learner.key, 4)
    agent, envs = learner.agent, learner.experience["envs"]
    envs, rollout = collect(autoreset(env), agent.policy, envs, rollout_key, sac.unroll)

    steps = rollout.steps
    obs, final_obs = _read(sac, steps.obs), _read(sac, steps.final_obs)
    replay = learner.experience["replay"].add(
        Step(obs, steps.action, steps.reward, final_obs, steps.terminated, steps.done)
    )
    shape = sac.gradient_steps, collectives.share(sac.batch_size)
    sample_key, noise_key = collectives.own_key(sample_key), collectives.own_key(noise_key)
    batches = replay.sample(sample_key, shape, sac.n_step, sac.discount)
    agent, target = update_normalizers((agent, learner.trainer.target), steps.obs)
    (agent, trainer), losses = jax.lax.scan(
        lambda carry, inputs: _learn(sac, step, *carry, *inputs),
        (agent, learner.trainer.replace(target=target)),
        (batches, jax.random.split(noise_key, sac.gradient_steps)),
    )
    return Learner(agent, trainer, {"envs": envs, "replay": replay}, key), rollout, losses


def _learn(
    sac: Any, step: jax.Array, agent: Agent, trainer: _Trainer, batch: Sample, key: jax.Array
) -> tuple[tuple[Agent, _Trainer], Losses]:
    next_key, now_key = jax.random.split(key)
    temperature, optimizers = jnp.exp(trainer.log_temperature), dict(trainer.optimizers)

    def improved(name: str, params: Any, grads: Any) -> Any:
        params, optimizers[name] = descend(sac, step, params, grads, optimizers[name])
        return params

    action, log_prob = agent.policy.sample(batch.final_obs, next_key)
    soft_value = trainer.target(batch.final_obs, action).min(axis=0) - temperature * log_prob
    targets = batch.reward + batch.bootstrap * soft_value

    def value_loss(critic: TwinCritic) -> jax.Array:
        return optax.l2_loss(critic(batch.obs, batch.action) - targets).mean()

    def policy_loss(policy: SquashedPolicy) -> tuple[jax.Array, jax.Array]:
        action, log_prob = policy.sample(batch.obs, now_key)
        value = agent.critic(batch.obs, action).min(axis=0)
        return (temperature * log_prob - value).mean(), -log_prob.mean() / action.shape[-1]

    losses = {"temperature": temperature}
    losses["value_loss"], grads = jax.value_and_grad(value_loss)(agent.critic)
    critic = improved("critic", agent.critic, grads)
    (loss, entropy), grads = jax.value_and_grad(policy_loss, has_aux=True)(agent.policy)
    policy = improved("policy", agent.policy, grads)
    log_temperature = improved("temperature", trainer.log_temperature, entropy - sac.target_entropy)
    target = optax.tree.add_scale(
        trainer.target, sac.target_rate, optax.tree.sub(critic, trainer.target)
    )
    trainer = _Trainer(target, log_temperature, optimizers)
    return (Agent(policy, critic), trainer), losses | {"policy_loss": loss, "entropy": entropy}


def _read(sac: Any, obs: Arrays) -> dict[str, jax.Array]:
    return {name: obs[name] for name in (sac.actor_obs, sac.critic_obs)}
