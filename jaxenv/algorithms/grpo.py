"""Group relative policy optimisation (Shao et al., 2024): a group's mean replaces the critic."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxenv.algorithms import presets
from jaxenv.algorithms.agents import Agent, GaussianPolicy, Learner
from jaxenv.algorithms.base import Algorithm, Losses
from jaxenv.algorithms.experience import (
    Envs,
    Rollout,
    collect,
    first_states,
    flatten_time,
    shortened,
)
from jaxenv.algorithms.normalizer import update_normalizers
from jaxenv.algorithms.presets import Preset
from jaxenv.algorithms.settings import check_counts, check_floats
from jaxenv.algorithms.surrogate import Minibatch, clipped_loss
from jaxenv.core.env import Env, with_layers
from jaxenv.core.state import Arrays, State
from jaxenv.parallel import collectives

_GENERAL = presets.GENERAL | {
    "soap": False,
    "total_steps": 10_000_000,
    "num_envs": 64,
    "unroll": None,
    "group_size": 8,
    "advantage": "returns_to_go",
    "gradient_steps": 32,
    "batch_size": 1024,
    "kl_weight": 0.0,
}
_FROM_PIXELS = {"num_envs": 16, "batch_size": 256, "learning_rate": 5e-4, "hidden": (128,)}


class GRPO(Algorithm):
    """Group relative policy optimisation. A setting left as None comes from the task's preset.

    It has the settings of `Algorithm` too.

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
        clip, entropy_bonus, initial_std: as for `PPO`.
    """

    discount: float | None = None
    group_size: int | None = None
    advantage: Literal["returns_to_go", "episode"] | None = None
    gradient_steps: int | None = None
    batch_size: int | None = None
    kl_weight: float | None = None
    clip: float | None = None
    entropy_bonus: float | None = None
    initial_std: float | None = None

    preset_name: ClassVar = "grpo"
    shard_unit: ClassVar = "whole groups"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(self, "group_size", "gradient_steps", "batch_size")
        check_floats(self, "discount", least=0, most=1)
        check_floats(self, "clip", "initial_std")
        check_floats(self, "kl_weight", least=0)
        check_floats(self, "entropy_bonus", least=-math.inf)
        if self.advantage == "episode" and self.discount not in (None, 1):
            raise ValueError('advantage="episode" does not discount: leave discount out.')

    def preset(self, task: str, is_from_pixels: bool) -> Preset:
        own = _GENERAL | presets.for_task(self.preset_name, task)
        return own | (_FROM_PIXELS if is_from_pixels else {})

    def accelerator_preset(self, task: str, small: Preset, given: Mapping[str, Any]) -> Preset:
        grown = super().accelerator_preset(task, small, given)
        times = presets.times_the_envs(grown, small, given)
        return grown | {"gradient_steps": times * small["gradient_steps"]}

    def defaults(self, env: Env, given: Mapping[str, Any]) -> Preset:
        settings = super().defaults(env, given)
        settings["unroll"] = min(settings["unroll"] or env.episode_length, env.episode_length)
        return settings | ({"discount": 1.0} if self.advantage == "episode" else {})

    def check(self: Any, env: Env) -> None:
        super().check(env)
        if self.group_size < 2 or self.num_envs % self.group_size:
            raise ValueError(
                f"group_size ({self.group_size}) must be at least 2 and divide num_envs "
                f"({self.num_envs}). Change one of the two."
            )
        if self.unroll > (length := env.episode_length):
            raise ValueError(
                f"unroll ({self.unroll}) must be at most the episode's length ({length})."
            )

    @property
    def uses_hidden(self) -> bool:
        return self.actor is None

    @property
    def shard_multiple(self: Any) -> int:
        return self.group_size

    def sample_bytes(self: Any, env: Env) -> dict[str, int]:
        return {"batch_size": 4 * self.gradient_steps + self.learning_bytes(env)}

    def create_agent(self, env: Env, key: jax.Array) -> Agent:
        return Agent(GaussianPolicy.create(self, env, key, std=self.initial_std))

    def init(self: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
        key, reset_key = jax.random.split(key)
        state = first_states(env, self.num_envs, reset_key)
        opt_state = {"policy": self.init_optimizer(agent.policy), "reference": agent.policy}
        return Learner(agent, opt_state, Envs.of(state), key)

    def update(
        self: Any, env: Env, learner: Learner, step: jax.Array
    ) -> tuple[Learner, Rollout, Losses]:
        key, rollout_key, sample_key = jax.random.split(learner.key, 3)
        policy, reference = learner.agent.policy, learner.opt_state["reference"]
        env = shortened(with_layers(env, autoreset=False), self.unroll)
        groups = Envs.of(new_groups(env, learner.experience.state, self.group_size))
        envs, rollout = collect(env, policy, groups, rollout_key, self.unroll)

        steps = rollout.steps
        log_prob = policy.log_prob(policy.mean(steps.obs), steps.action)
        samples = Minibatch(steps.obs, steps.action, log_prob, advantages(self, steps.reward))
        samples = flatten_time(samples)

        # Devices draw equal batches, so each one's weighs as much as the steps that it stands for.
        live_steps = rollout.is_live.sum()
        weight = live_steps / collectives.mean(live_steps.astype(float))

        def loss(policy: GaussianPolicy, batch: Minibatch) -> tuple[jax.Array, Losses]:
            total, losses = clipped_loss(policy, policy.mean(batch.obs), self, batch)
            drift = divergence(policy, reference, batch.obs).mean()
            return weight * (total + self.kl_weight * drift), losses | {"reference_kl": drift}

        def learn(carry: tuple[GaussianPolicy, Any], rows: jax.Array) -> tuple[Any, Losses]:
            (policy, opt_state), batch = carry, jax.tree.map(lambda array: array[rows], samples)
            (total, losses), grads = jax.value_and_grad(loss, has_aux=True)(policy, batch)
            return self.apply_gradients(policy, grads, opt_state, step, total), losses

        # Masked steps are never drawn, so each batch is full however early the episodes ended.
        live = jnp.flatnonzero(rollout.is_live, size=rollout.is_live.size)
        shape = self.gradient_steps, collectives.share(self.batch_size, "batch_size")
        batches = live[jax.random.randint(collectives.own_key(sample_key), shape, 0, live_steps)]
        carry = policy, learner.opt_state["policy"]
        (policy, opt_state), losses = jax.lax.scan(learn, carry, batches)

        agent = Agent(update_normalizers(policy, steps.obs, where=rollout.is_live))
        learner = Learner(agent, {"policy": opt_state, "reference": reference}, envs, key)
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
    log_ratio = jnp.log(policy.std / reference.std)
    shift = (policy.mean(obs) - reference.mean(obs)) / reference.std
    return jnp.sum((jnp.exp(2 * log_ratio) + shift**2 - 1) / 2 - log_ratio, axis=-1)
