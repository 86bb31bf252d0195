"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature and n-step returns."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxenv._util.tree import Struct
from jaxenv.algorithms import presets
from jaxenv.algorithms.agents import Agent, Learner, hidden_after, noise
from jaxenv.algorithms.base import Algorithm, Losses
from jaxenv.algorithms.experience import Envs, Rollout, collect
from jaxenv.algorithms.networks import Entries, Network, NormalizedNetwork
from jaxenv.algorithms.normalizer import update_normalizers
from jaxenv.algorithms.presets import Preset
from jaxenv.algorithms.replay import Replay, Sample, Step
from jaxenv.algorithms.settings import check_counts, check_floats, check_network
from jaxenv.algorithms.symmetry import Symmetry
from jaxenv.core.env import Env
from jaxenv.core.state import Arrays
from jaxenv.core.task import entry_names
from jaxenv.parallel import collectives
from jaxenv.transforms.autoreset import autoreset

_LOG_STD_RANGE = (-5.0, 2.0)
_GENERAL = presets.GENERAL | {
    "total_steps": 1_000_000,
    "num_envs": 32,
    "gradient_steps": 64,
    "batch_size": 256,
    "buffer_size": 500_000,
    "n_step": 3,
    "target_rate": 0.01,
    "initial_temperature": 0.1,
    "target_entropy": -0.3,
    "max_grad_norm": 10.0,
}
_LARGE = {"batch_size": 512, "buffer_size": 1_000_000, "hidden": (256, 256)}
_MOST_ENVS = 128


class SquashedPolicy(Struct):
    """`policy(obs, key) -> action`: tanh of a Gaussian whose spread depends on the state."""

    head: NormalizedNetwork
    deterministic: bool = struct.field(pytree_node=False, default=True)

    def __call__(self, obs: Arrays, key: jax.Array | None = None) -> jax.Array:
        if self.deterministic:
            return jnp.tanh(self._gaussian(obs)[0])
        return self.sample(obs, key)[0]

    def sample(self, obs: Arrays, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """An action, and the logarithm of its density."""
        mean, log_std = self._gaussian(obs)
        draw = noise(key, mean)
        raw = mean + jnp.exp(log_std) * draw
        log_slope = 2 * (jnp.log(2.0) - raw - jax.nn.softplus(-2 * raw))  # of tanh, stably
        log_prob = jax.scipy.stats.norm.logpdf(draw) - log_std - log_slope
        return jnp.tanh(raw), log_prob.sum(axis=-1)

    def _gaussian(self, obs: Arrays) -> tuple[jax.Array, jax.Array]:
        mean, spread = jnp.split(self.head(obs), 2, axis=-1)
        low, high = _LOG_STD_RANGE
        # The offset makes an untrained policy's actions about uniform.
        return mean, low + (high - low) * jax.nn.sigmoid(spread + 0.8)


class TwinCritic(Struct):
    """`critic(obs, action) -> values` (2, ...): two independent estimates."""

    heads: tuple[NormalizedNetwork, ...]

    def __call__(self, obs: Arrays, action: jax.Array) -> jax.Array:
        return jnp.stack([head(obs, action)[..., 0] for head in self.heads])


class _OptState(Struct):
    target: TwinCritic
    log_temperature: jax.Array
    optimizers: dict[str, Any]


class SAC(Algorithm):
    """Soft actor-critic. A setting that is left as None comes from the task's preset.

    It has the settings of `Algorithm` too. It learns from pictures only through your own modules.

    Attributes:
        gradient_steps: gradient steps in one update.
        batch_size: samples in each.
        buffer_size: how many env steps the replay buffer holds; at least `num_envs * unroll`.
        n_step: how many rewards a target sums before it bootstraps.
        target_rate: how far the target critic moves to the critic at each gradient step.
        initial_temperature: the first weight of the entropy, which is then learned.
        target_entropy: the entropy to which that weight steers, in nats per action dimension.
        critic: a Flax module, as `actor`. The action joins its features, and `hidden` follows.
        discount, critic_obs: as for `PPO`.
    """

    discount: float | None = None
    gradient_steps: int | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    n_step: int | None = None
    target_rate: float | None = None
    initial_temperature: float | None = None
    target_entropy: float | None = None
    critic: nn.Module | None = None
    critic_obs: Entries | None = None

    preset_name: ClassVar = "sac"
    network_settings: ClassVar = (*Algorithm.network_settings, "critic", "critic_obs")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(self, "gradient_steps", "batch_size", "buffer_size", "n_step")
        check_floats(self, "discount", "target_rate", least=0, most=1)
        check_floats(self, "initial_temperature")
        check_floats(self, "target_entropy", least=-math.inf)
        check_network(self, "critic", "critic_obs")
        if isinstance(self.target_entropy, float) and self.target_entropy >= math.log(2):
            raise ValueError(
                "target_entropy must be below 0.693, which is that of a uniform action, not "
                f"{self.target_entropy}."
            )

    def preset(self, task: str, is_from_pixels: bool) -> Preset:
        return _GENERAL | presets.for_task(self.preset_name, task)

    def accelerator_preset(self, task: str, small: Preset, given: Mapping[str, Any]) -> Preset:
        # As many gradient steps for each sample as on a CPU.
        grown = presets.grown(small, given)
        grown |= _LARGE if presets.is_large(grown, small) else {}
        grown["num_envs"] = min(grown["num_envs"], _MOST_ENVS)
        sizes = {**small, **grown, **given}
        steps = sizes["num_envs"] * sizes["unroll"]
        ratio = small["gradient_steps"] / (small["num_envs"] * small["unroll"])
        buffer_size = max(sizes["buffer_size"], steps)
        return grown | {"gradient_steps": math.ceil(ratio * steps), "buffer_size": buffer_size}

    def check(self: Any, env: Env) -> None:
        super().check(env)
        if self.buffer_size < self.steps_per_update:
            raise ValueError(
                f"buffer_size ({self.buffer_size}) must be at least num_envs * unroll "
                f"({self.num_envs} * {self.unroll}). Change one of the three."
            )
        for entries, module in ((self.actor_obs, self.actor), (self.critic_obs, self.critic)):
            for name, spec in env.observation_spec.items():
                if name in _names(entries) and spec.ndim != 1 and module is None:
                    raise ValueError(
                        f"SAC learns from vectors, and obs[{name!r}] is none: use PPO, or give a "
                        "module of your own for it."
                    )

    def experience_axes(self) -> Any:
        axes: Any = 1, None, None
        return {"envs": 0, "replay": Replay(*axes)}

    def sample_bytes(self: Any, env: Env) -> dict[str, int]:
        stored = 2 * self.step_bytes(env)
        drawn = self.gradient_steps * stored  # all of an update's batches at once
        return {"buffer_size": stored, "batch_size": drawn + self.learning_bytes(env)}

    def value(self, agent: Agent) -> Any:
        return jax.tree_util.Partial(_value_of_own_action, agent)

    def create_agent(self: Any, env: Env, key: jax.Array) -> Agent:
        actor_key, *critic_keys = jax.random.split(key, 3)
        of_actor = of_critic = None
        if self.symmetry:
            of_actor, of_critic = (Symmetry.of(env, x) for x in (self.actor_obs, self.critic_obs))
            of_actor = of_actor.with_outputs(of_actor.action, of_actor.action.unsigned())
        hidden = hidden_after(self, self.actor)
        actor = Network(hidden, 2 * env.action_size, output_gain=0.01, encoder=self.actor)
        head = NormalizedNetwork.create(actor, self.actor_obs, env, actor_key, symmetry=of_actor)
        critic = Network(self.hidden, 1, layer_norm=True, encoder=self.critic)
        heads = tuple(
            NormalizedNetwork.create(
                critic, self.critic_obs, env, key, takes_action=True, symmetry=of_critic
            )
            for key in critic_keys
        )
        return Agent(SquashedPolicy(head), TwinCritic(heads))

    def init(self: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
        learner = super().init(env, agent, key)
        envs: Envs = learner.experience
        state, obs = envs.state, self._read(envs.state.obs)
        row = Step(obs, state.action, state.reward, obs, state.terminated, state.done)
        replay = Replay.empty(row, self.buffer_size // self.num_envs)
        log_temperature = jnp.log(self.initial_temperature)
        temperature = {"temperature": self._for_temperature.init_optimizer(log_temperature)}
        return learner.replace(
            opt_state=_OptState(agent.critic, log_temperature, learner.opt_state | temperature),
            experience={"envs": envs, "replay": replay},
        )

    def update(
        self: Any, env: Env, learner: Learner, step: jax.Array
    ) -> tuple[Learner, Rollout, Losses]:
        key, rollout_key, sample_key, noise_key = jax.random.split(learner.key, 4)
        agent, envs = learner.agent, learner.experience["envs"]
        envs, rollout = collect(autoreset(env), agent.policy, envs, rollout_key, self.unroll)

        steps = rollout.steps
        obs, final_obs = self._read(steps.obs), self._read(steps.final_obs)
        replay = learner.experience["replay"].add(
            Step(obs, steps.action, steps.reward, final_obs, steps.terminated, steps.done)
        )
        shape = self.gradient_steps, collectives.share(self.batch_size, "batch_size")
        sample_key, noise_key = collectives.own_key(sample_key), collectives.own_key(noise_key)
        batches = replay.sample(sample_key, shape, self.n_step, self.discount)
        agent, target = update_normalizers((agent, learner.opt_state.target), steps.obs)
        (agent, opt_state), losses = jax.lax.scan(
            lambda carry, inputs: self.learn(step, *carry, *inputs),
            (agent, learner.opt_state.replace(target=target)),
            (batches, jax.random.split(noise_key, self.gradient_steps)),
        )
        return Learner(agent, opt_state, {"envs": envs, "replay": replay}, key), rollout, losses

    def learn(
        self: Any, step: jax.Array, agent: Agent, state: _OptState, batch: Sample, key: jax.Array
    ) -> tuple[tuple[Agent, _OptState], Losses]:
        """One gradient step of critic, actor and temperature."""
        next_key, now_key = jax.random.split(key)
        temperature, optimizers = jnp.exp(state.log_temperature), dict(state.optimizers)
        action, log_prob = agent.policy.sample(batch.final_obs, next_key)
        soft_value = state.target(batch.final_obs, action).min(axis=0) - temperature * log_prob
        targets = batch.reward + batch.bootstrap * soft_value

        def value_loss(critic: TwinCritic) -> jax.Array:
            return optax.l2_loss(critic(batch.obs, batch.action) - targets).mean()

        def policy_loss(policy: SquashedPolicy) -> tuple[jax.Array, jax.Array]:
            action, log_prob = policy.sample(batch.obs, now_key)
            value = agent.critic(batch.obs, action).min(axis=0)
            return (temperature * log_prob - value).mean(), -log_prob.mean() / action.shape[-1]

        critic_loss, grads = jax.value_and_grad(value_loss)(agent.critic)
        critic, optimizers["critic"] = self.apply_gradients(
            agent.critic, grads, optimizers["critic"], step, critic_loss
        )
        (loss, entropy), grads = jax.value_and_grad(policy_loss, has_aux=True)(agent.policy)
        policy, optimizers["policy"] = self.apply_gradients(
            agent.policy, grads, optimizers["policy"], step, loss
        )
        log_temperature, optimizers["temperature"] = self._for_temperature.apply_gradients(
            state.log_temperature, entropy - self.target_entropy, optimizers["temperature"], step
        )
        target = optax.incremental_update(critic, state.target, self.target_rate)
        losses = {"value_loss": critic_loss, "policy_loss": loss, "entropy": entropy}
        state = _OptState(target, log_temperature, optimizers)
        return (Agent(policy, critic), state), losses | {"temperature": temperature}

    @property
    def _for_temperature(self) -> Algorithm:
        """The user's optimiser is meant for networks: its weight decay would bias the entropy."""
        return (
            Algorithm(optimizer=optax.adam(_GENERAL["learning_rate"])) if self.optimizer else self
        )

    def _read(self: Any, obs: Arrays) -> dict[str, jax.Array]:
        return {name: obs[name] for name in (*_names(self.actor_obs), *_names(self.critic_obs))}


def _names(entries: Entries) -> tuple[str, ...]:
    return entry_names("entries", entries)


def _value_of_own_action(agent: Agent, obs: Arrays) -> jax.Array:
    return agent.critic(obs, agent.policy(obs)).min(axis=0)
