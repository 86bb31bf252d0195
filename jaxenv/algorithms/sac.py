"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature and n-step returns."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxenv._util.config import check_count
from jaxenv._util.tree import Struct, select
from jaxenv.algorithms import presets
from jaxenv.algorithms.agents import Agent, Learner, hidden_after
from jaxenv.algorithms.base import Algorithm, Losses
from jaxenv.algorithms.experience import Envs, Rollout, collect
from jaxenv.algorithms.exploration import repeated_noise
from jaxenv.algorithms.networks import Entries, Network, NormalizedNetwork
from jaxenv.algorithms.normalizer import update_normalizers
from jaxenv.algorithms.presets import Preset
from jaxenv.algorithms.replay import Replay, Sample, Step
from jaxenv.algorithms.sac_agent import QCritic, SquashedPolicy
from jaxenv.algorithms.settings import check_counts, check_floats, check_network
from jaxenv.algorithms.symmetry import Symmetry
from jaxenv.core.env import Env
from jaxenv.core.state import Arrays
from jaxenv.core.task import entry_names
from jaxenv.parallel import collectives
from jaxenv.transforms.autoreset import autoreset

_GENERAL = presets.GENERAL | {
    "total_steps": 1_000_000,
    "num_envs": 64,
    "unroll": 16,
    "gradient_steps": 16,
    "batch_size": 256,
    "buffer_size": 300_000,
    "n_step": 3,
    "target_rate": 0.1,
    "initial_temperature": 0.02,
    "target_entropy": -0.5,
    "max_grad_norm": 10.0,
    "hidden": (64, 64),
    "learning_rate": 3e-3,
    "critics": 1,
    "actor_delay": 2,
    "warmup_steps": 10_000,
    "noise_repeat": 16,
    "normalize_actor": True,
    "n_step_entropy": True,
}
_LARGE = {
    "batch_size": 512,
    "buffer_size": 1_000_000,
    "hidden": (256, 256),
    "learning_rate": 1e-3,
    "soap": False,
}
_MOST_ENVS = 128


class _OptState(Struct):
    target: QCritic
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
        critics: how many independent critics there are. The least of their values counts.
        actor_delay: the critic's gradient steps for each of the actor's.
        warmup_steps: env steps before the first gradient step that is kept.
        noise_repeat: the most steps for which a draw of the actions' noise is kept, up to `unroll`.
        normalize_actor: whether the actor normalises each layer, as the critic does.
        n_step_entropy: whether a target counts the entropy of all its steps, or only of the last.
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
    critics: int | None = None
    actor_delay: int | None = None
    warmup_steps: int | None = None
    noise_repeat: int | None = None
    normalize_actor: bool | None = None
    n_step_entropy: bool | None = None
    critic: nn.Module | None = None
    critic_obs: Entries | None = None

    preset_name: ClassVar = "sac"
    network_settings: ClassVar = (
        *Algorithm.network_settings,
        *("critic", "critic_obs", "critics", "normalize_actor"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(self, "gradient_steps", "batch_size", "buffer_size", "n_step")
        check_counts(self, "critics", "actor_delay", "noise_repeat")
        check_count("warmup_steps", self.warmup_steps or 0, least=0)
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

    def defaults(self, env: Env, given: Mapping[str, Any]) -> Preset:
        settings = super().defaults(env, given)
        steps = self.gradient_steps or settings["gradient_steps"]
        settings["actor_delay"] = math.gcd(settings["actor_delay"], steps)
        total = given.get("total_steps", settings["total_steps"])
        if given.get("warmup_steps", 0) >= total:
            raise ValueError(
                f"warmup_steps must be under the run's {total:,} steps, to learn at all."
            )
        return settings | {"warmup_steps": min(settings["warmup_steps"], total // 20)}

    def check(self: Any, env: Env) -> None:
        super().check(env)
        if self.gradient_steps % self.actor_delay:
            raise ValueError(
                f"actor_delay ({self.actor_delay}) must divide gradient_steps "
                f"({self.gradient_steps}). Change one of the two."
            )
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
        actor_key, *critic_keys = jax.random.split(key, 1 + self.critics)
        of_actor = of_critic = None
        if self.symmetry:
            of_actor, of_critic = (Symmetry.of(env, x) for x in (self.actor_obs, self.critic_obs))
            of_actor = of_actor.with_outputs(of_actor.action, of_actor.action.unsigned())
        hidden = hidden_after(self, self.actor)
        actor = Network(hidden, 2 * env.action_size, 0.01, self.normalize_actor, encoder=self.actor)
        head = NormalizedNetwork.create(actor, self.actor_obs, env, actor_key, symmetry=of_actor)
        critic = Network(self.hidden, 1, layer_norm=True, encoder=self.critic)
        heads = tuple(
            NormalizedNetwork.create(
                critic, self.critic_obs, env, key, takes_action=True, symmetry=of_critic
            )
            for key in critic_keys
        )
        return Agent(SquashedPolicy(head), QCritic(heads))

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
        key, rollout_key, noise_key, learn_key = jax.random.split(learner.key, 4)
        agent, envs = learner.agent, learner.experience["envs"]
        shape = self.unroll, self.num_envs, env.action_size
        noise = repeated_noise(noise_key, shape, self.noise_repeat)
        envs, rollout = collect(
            autoreset(env), agent.policy, envs, rollout_key, self.unroll, noise=noise
        )

        steps = rollout.steps
        obs, final_obs = self._read(steps.obs), self._read(steps.final_obs)
        replay = learner.experience["replay"].add(
            Step(obs, steps.action, steps.reward, final_obs, steps.terminated, steps.done)
        )
        agent, target = update_normalizers((agent, learner.opt_state.target), steps.obs)
        carry = agent, learner.opt_state.replace(target=target)

        learned, losses = self._learn(step, carry, replay, collectives.own_key(learn_key))
        agent, opt_state = select(step >= self.warmup_steps, learned, carry)
        return Learner(agent, opt_state, {"envs": envs, "replay": replay}, key), rollout, losses

    def critic_step(
        self: Any, step: jax.Array, agent: Agent, state: _OptState, batch: Sample, key: jax.Array
    ) -> tuple[tuple[Agent, _OptState], Losses]:
        """One gradient step of the critic, which its target follows."""
        action, log_prob = agent.policy.sample(batch.final_obs, key)
        bonus = -jnp.exp(state.log_temperature) * log_prob
        value = state.target(batch.final_obs, action).min(axis=0)
        targets = batch.reward + batch.bootstrap * (value + bonus)
        if self.n_step_entropy:  # which the last step's stands for
            targets += batch.between * bonus

        def value_loss(critic: QCritic) -> jax.Array:
            return optax.l2_loss(critic(batch.obs, batch.action) - targets).mean()

        loss, grads = jax.value_and_grad(value_loss)(agent.critic)
        critic, own = self.apply_gradients(
            agent.critic, grads, state.optimizers["critic"], step, loss
        )
        target = optax.incremental_update(critic, state.target, self.target_rate)
        state = state.replace(target=target, optimizers=state.optimizers | {"critic": own})
        return (agent.replace(critic=critic), state), {"value_loss": loss}

    def actor_step(
        self: Any, step: jax.Array, agent: Agent, state: _OptState, obs: Arrays, key: jax.Array
    ) -> tuple[tuple[Agent, _OptState], Losses]:
        """One gradient step of the actor and the temperature."""
        temperature, optimizers = jnp.exp(state.log_temperature), dict(state.optimizers)

        def policy_loss(policy: SquashedPolicy) -> tuple[jax.Array, jax.Array]:
            action, log_prob = policy.sample(obs, key)
            value = agent.critic(obs, action).min(axis=0)
            return (temperature * log_prob - value).mean(), -log_prob.mean() / action.shape[-1]

        (loss, entropy), grads = jax.value_and_grad(policy_loss, has_aux=True)(agent.policy)
        policy, optimizers["policy"] = self.apply_gradients(
            agent.policy, grads, optimizers["policy"], step, loss
        )
        log_temperature, optimizers["temperature"] = self._for_temperature.apply_gradients(
            state.log_temperature, entropy - self.target_entropy, optimizers["temperature"], step
        )
        losses = {"policy_loss": loss, "entropy": entropy, "temperature": temperature}
        state = _OptState(state.target, log_temperature, optimizers)
        return (agent.replace(policy=policy), state), losses

    def _learn(
        self: Any, step: jax.Array, carry: Any, replay: Replay, key: jax.Array
    ) -> tuple[Any, Losses]:
        def learn(carry: Any, inputs: Any) -> tuple[Any, Losses]:
            batches, keys = inputs
            carry, of_critic = jax.lax.scan(
                lambda carry, x: self.critic_step(step, *carry, *x), carry, (batches, keys[1:])
            )
            obs = jax.tree.map(lambda x: x[-1], batches.obs)
            carry, of_actor = self.actor_step(step, *carry, obs, keys[0])
            return carry, of_critic | of_actor

        (sample_key, noise_key), delay = jax.random.split(key), self.actor_delay
        shape = (
            self.gradient_steps // delay,
            delay,
            collectives.share(self.batch_size, "batch_size"),
        )
        batches = replay.sample(sample_key, shape, self.n_step, self.discount)
        return jax.lax.scan(
            learn, carry, (batches, jax.random.split(noise_key, (shape[0], delay + 1)))
        )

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
