"""Group relative policy optimisation (Shao et al., 2024): a group's mean replaces the critic."""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxenv.algorithms.agents import Agent, GaussianPolicy, Learner
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.experience import Envs, Rollout, collect, first_states, flatten_time
from jaxenv.algorithms.gradients import Losses, Minibatch, clipped_loss, descend, new_optimizer
from jaxenv.algorithms.networks import update_normalizers
from jaxenv.core.env import Env, layers_of, with_layers
from jaxenv.core.state import Arrays, State
from jaxenv.parallel import collectives


class GRPO(Algorithm):
    """GRPO's settings. One that is left as None comes from the task's preset for the device.

    Attributes:
        num_envs: envs stepped side by side. Each runs one episode in an update.
        unroll: the time limit of those episodes; at most the env's, which evaluations keep.
        group_size: envs that share an episode's draws; at least 2, and must divide `num_envs`.
        advantage: "returns_to_go" compares members' discounted returns from each step on;
            "episode" gives all of an episode's steps one score, from its undiscounted return.
        discount: the discount per control step, for "returns_to_go".
        gradient_steps: gradient steps in one update.
        batch_size: samples in each, drawn from the steps that are not masked.
        kl_weight: the weight of the KL divergence from the policy that the run began with.
        learning_rate, decay_steps, clip, entropy_bonus, max_grad_norm, initial_std, hidden,
            actor_obs: as for `PPO`.
    """

    unroll: int | None = None
    group_size: int | None = None
    advantage: Literal["returns_to_go", "episode"] | None = None
    gradient_steps: int | None = None
    batch_size: int | None = None
    kl_weight: float | None = None
    clip: float | None = None
    entropy_bonus: float | None = None
    initial_std: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.advantage == "episode" and self.discount not in (None, 1):
            raise ValueError('advantage="episode" does not discount: leave discount out.')


def steps_per_update(grpo: Any, env: Env) -> int:
    if grpo.group_size < 2 or grpo.num_envs % grpo.group_size:
        raise ValueError(
            f"group_size ({grpo.group_size}) must be at least 2 and divide num_envs "
            f"({grpo.num_envs}). Change one of the two."
        )
    if grpo.unroll > env.episode_length:
        raise ValueError(
            f"unroll ({grpo.unroll}) must be at most the episode's length ({env.episode_length})."
        )
    return grpo.num_envs * grpo.unroll


def shard_multiple(grpo: Any) -> tuple[int, str]:
    return grpo.group_size, "whole groups"


def create_agent(grpo: Any, env: Env, key: jax.Array) -> Agent:
    return Agent(GaussianPolicy.create(grpo, env, key))


def start(grpo: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
    key, reset_key = jax.random.split(key)
    state = first_states(env, grpo.num_envs, reset_key)
    trainer = {"policy": new_optimizer(agent.policy), "reference": agent.policy}
    return Learner(agent, trainer, Envs.of(state), key)


def update(
    grpo: Any, env: Env, learner: Learner, step: jax.Array
) -> tuple[Learner, Rollout, Losses]:
    key, rollout_key, sample_key = jax.random.split(learner.key, 3)
    policy, reference = learner.agent.policy, learner.trainer["reference"]
    env = with_layers(env, autoreset=False)
    if grpo.unroll < env.episode_length:
        env = env.replace(episode_length=grpo.unroll * layers_of(env).repeats)
    groups = Envs.of(new_groups(env, learner.experience.state, grpo.group_size))
    envs, rollout = collect(env, policy, groups, rollout_key, grpo.unroll)

    steps = rollout.steps
    choices = flatten_time(
        Minibatch(
            steps.obs,
            steps.action,
            policy.log_prob(policy.mean(steps.obs), steps.action),
            advantages(grpo, steps.reward),
        )
    )

    # Devices draw equal batches, so each one's weighs as much as the steps that it stands for.
    live_steps = rollout.is_live.sum()
    weight = live_steps / collectives.mean(live_steps.astype(float))

    def loss(policy: GaussianPolicy, batch: Minibatch) -> tuple[jax.Array, Losses]:
        total, losses = clipped_loss(policy, grpo, batch)
        drift = divergence(policy, reference, batch.obs).mean()
        return weight * (total + grpo.kl_weight * drift), losses | {"reference_kl": drift}

    def learn(carry: tuple[GaussianPolicy, Any], rows: jax.Array) -> tuple[Any, Losses]:
        policy, optimizer = carry
        batch = jax.tree.map(lambda array: array[rows], choices)
        grads, losses = jax.grad(loss, has_aux=True)(policy, batch)
        return descend(grpo, step, policy, grads, optimizer), losses

    # Masked steps are never drawn, so each batch is full however early the episodes ended.
    live = jnp.flatnonzero(rollout.is_live, size=rollout.is_live.size)
    shape = grpo.gradient_steps, collectives.share(grpo.batch_size)
    batches = live[jax.random.randint(collectives.own_key(sample_key), shape, 0, live_steps)]
    (policy, optimizer), losses = jax.lax.scan(learn, (policy, learner.trainer["policy"]), batches)

    learner = Learner(
        Agent(update_normalizers(policy, steps.obs, where=rollout.is_live)),
        {"policy": optimizer, "reference": reference},
        envs,
        key,
    )
    return learner, rollout, losses | {"masked_share": 1 - rollout.is_live.mean()}


def new_groups(env: Env, state: State, size: int) -> State:
    """Adjacent copies of a new episode. They share its key, and so its later goals and noise too.

    A group's first member hands its persistent data, such as a curriculum, to the next group.
    """
    leaders = jax.vmap(env.restart)(jax.tree.map(lambda array: array[::size], state))
    return jax.tree.map(lambda array: jnp.repeat(array, size, axis=0), leaders)


def advantages(grpo: Any, rewards: jax.Array) -> jax.Array:
    """(num_steps, num_envs), from rewards of that shape that are zero after an episode's end.

    A member that has ended still counts, with nothing to go, so a last survivor is compared too.
    """
    if grpo.advantage == "episode":
        scores = jnp.broadcast_to(rewards.sum(axis=0), rewards.shape)
    else:
        scores = jax.lax.scan(
            lambda later, reward: (reward + grpo.discount * later,) * 2,
            jnp.zeros_like(rewards[0]),
            rewards,
            reverse=True,
        )[1]
    groups = scores.reshape(len(scores), -1, grpo.group_size)
    groups -= groups[..., :1]  # equal scores become exact zeros, which their mean might not leave
    centred = groups - groups.mean(axis=-1, keepdims=True)
    return (centred / (centred.std(axis=-1, keepdims=True) + 1e-8)).reshape(rewards.shape)


def divergence(policy: GaussianPolicy, reference: GaussianPolicy, obs: Arrays) -> jax.Array:
    """KL(policy || reference) at each observation, in closed form."""
    log_ratio = policy.log_std - reference.log_std
    shift = (policy.mean(obs) - reference.mean(obs)) / jnp.exp(reference.log_std)
    return jnp.sum((jnp.exp(2 * log_ratio) + shift**2 - 1) / 2 - log_ratio, axis=-1)
