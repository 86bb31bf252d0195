"""Proximal policy optimisation (Schulman et al., 2017)."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxenv._util.config import check_count
from jaxenv.algorithms.agents import Agent, GaussianPolicy, Learner, ValueCritic
from jaxenv.algorithms.base import Losses
from jaxenv.algorithms.experience import Rollout, collect, for_each_env, shortened
from jaxenv.algorithms.exploration import white_noise
from jaxenv.algorithms.networks import Entries
from jaxenv.algorithms.normalizer import update_normalizers
from jaxenv.algorithms.on_policy import OnPolicy
from jaxenv.algorithms.presets import Preset, name_for
from jaxenv.algorithms.settings import check_floats, check_network
from jaxenv.algorithms.surrogate import Minibatch, clipped_loss
from jaxenv.algorithms.symmetry import is_symmetric
from jaxenv.core.env import Env
from jaxenv.core.task import entry_names
from jaxenv.parallel import collectives
from jaxenv.rollouts.rollout import Transitions
from jaxenv.transforms.autoreset import autoreset

_RETURN_MEMORY = 50  # updates over which the scale of returns is averaged
_RATE_RANGE = (0.01, 3.0)  # of the factor that adapts to the KL divergence


class PPO(OnPolicy):
    """Proximal policy optimisation. A setting that is left as None comes from the task's preset.

    It has the settings of `Algorithm` too.

    Attributes:
        epochs: passes over each rollout.
        minibatches: gradient steps per pass; must divide `num_envs * unroll`, and for a recurrent
            policy `num_envs`.
        recurrent: "gru" or "lstm" gives the actor a memory, and also a critic that reads the same
            entries. Gradients flow back through `unroll` steps.
        memory_size: the width of that memory; by default 64.
        discount: the discount per control step.
        gae_lambda: the decay of generalised advantage estimation.
        clip: how far the probability ratio may leave 1 and still be rewarded.
        entropy_bonus: the weight of the policy's entropy.
        initial_std: the standard deviation of the first actions.
        target_kl: the KL divergence per update to which the actor's rate adapts; 0 for none. It
            falls with the learning rate.
        rescale_values: whether the critic's last layer makes up for each change of its statistics.
        reward_power: the power to which rewards are raised at first, with their signs kept. Below
            1 it magnifies tiny rewards. It rises to 1 over the middle third of `decay_steps`.
        max_episode_steps: training's episodes are truncated after this many steps, so that starts
            get more practice; 0 for no such limit. Evaluations keep the task's length.
        critic: a Flax module in place of the critic's hidden layers, as `actor` is for the actor.
        critic_obs: the critic's entry or entries: "critic" where there is one, else the actor's.
    """

    discount: float | None = None
    gae_lambda: float | None = None
    clip: float | None = None
    entropy_bonus: float | None = None
    initial_std: float | None = None
    target_kl: float | None = None
    rescale_values: bool | None = None
    reward_power: float | None = None
    max_episode_steps: int | None = None
    critic: nn.Module | None = None
    critic_obs: Entries | None = None

    network_settings: ClassVar = (*OnPolicy.network_settings, "critic", "critic_obs")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_floats(self, "discount", "gae_lambda", least=0, most=1)
        check_floats(self, "reward_power", least=0.01, most=1)
        check_floats(self, "target_kl", least=0)
        check_count("max_episode_steps", self.max_episode_steps or 0, least=0)
        check_floats(self, "clip", "initial_std")
        check_floats(self, "entropy_bonus", least=-math.inf)
        check_network(self, "critic", "critic_obs")

    @property
    def uses_hidden(self) -> bool:
        return self.actor is None or self.critic is None or bool(self.recurrent)

    def defaults(self, env: Env, given: Mapping[str, Any]) -> Preset:
        settings = super().defaults(env, given)
        entries = [given.get(name, settings[name]) for name in ("actor_obs", "critic_obs")]
        wanted = self.preset(name_for(env.task), is_from_pixels=False).get("symmetry", False)
        if wanted and "symmetry" not in given:
            settings["symmetry"] = all(is_symmetric(env, x) for x in entries)
        return settings | ({"target_kl": 0.0, "reward_power": 1.0} if self.optimizer else {})

    def check(self, env: Env) -> None:
        super().check(env)
        if self.optimizer and self.reward_power != 1:
            raise ValueError("reward_power needs decay_steps: leave out it or optimizer.")

    def create_agent(self, env: Env, key: jax.Array) -> Agent:
        actor_key, critic_key = jax.random.split(key)
        memory: Any = {"recurrent": self.recurrent, "memory_size": self.memory_size}
        policy = GaussianPolicy.create(self, env, actor_key, std=self.initial_std, **memory)
        own, theirs = (set(entry_names("obs", x)) for x in (self.critic_obs, self.actor_obs))
        memory = memory if own == theirs else {}  # else it is privileged
        critic = ValueCritic.create(
            self, env, critic_key, entries=self.critic_obs, module=self.critic, **memory
        )
        return Agent(policy, critic)

    def init(self: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
        learner = super().init(shortened(env, self.max_episode_steps), agent, key)
        # A critic from another run has seen rewards that this run has not met yet.
        known = agent.critic.returns
        returns = jnp.where(known.count > 0, known.mean + known.std * jnp.array([-3, 3]), 0)
        memory = for_each_env(agent.critic.initial_memory, learner.experience.state)
        return learner.replace(
            opt_state=learner.opt_state
            | {"reward_range": (1 - self.discount) * returns, "rate": jnp.ones(())},
            experience=learner.experience.replace(critic_memory=memory),
        )

    def update(
        self: Any, env: Env, learner: Learner, step: jax.Array
    ) -> tuple[Learner, Rollout, Losses]:
        key, rollout_key, noise_key, shuffle_key = jax.random.split(learner.key, 4)
        policy, critic, start = learner.agent.policy, learner.agent.critic, learner.experience
        shape = self.unroll, self.num_envs, env.action_size
        noise = white_noise(noise_key, shape)
        envs, rollout = collect(
            autoreset(shortened(env, self.max_episode_steps)),
            policy,
            start,
            rollout_key,
            self.unroll,
            noise=noise,
        )

        steps = rollout.steps.replace(reward=self._raised(rollout.steps.reward, step))
        values, memories = critic.unroll(steps.obs, start.critic_memory, steps.done)
        final_values = critic.unroll(steps.final_obs, memories)[0]
        if memories is not None:
            envs = envs.replace(critic_memory=jnp.where(steps.done[-1, :, None], 0, memories[-1]))
        advantage = advantages(steps, values, final_values, self.discount, self.gae_lambda)

        seen = jnp.hstack([0, learner.opt_state["reward_range"], steps.reward.ravel()])
        seen = collectives.joined(jnp.array([seen.min(), seen.max()]), axis=0)
        reward_range = jnp.array([seen.min(), seen.max()])
        # No step trains on a final observation, so its value could run away with the rest.
        targets = jnp.clip(values + advantage, *reward_range / jnp.maximum(1 - self.discount, 1e-6))
        returns = critic.returns.update(targets, _RETURN_MEMORY * self.steps_per_update)

        log_prob = policy.log_prob(steps.action - policy.std * noise, steps.action)
        batch = Minibatch(steps.obs, steps.action, log_prob, collectives.standardized(advantage))
        critic = (
            critic.rescaled(returns) if self.rescale_values else critic.replace(returns=returns)
        )
        (agent, opt_state), losses = self.scan_minibatches(
            functools.partial(self._learn, step),
            (Agent(policy, critic), learner.opt_state | {"reward_range": reward_range}),
            (batch, returns.standardize(targets)),
            (start.memory, start.critic_memory),
            steps.done,
            shuffle_key,
        )
        # A subclass's own `policy_loss` may have none, and before the first step it is zero.
        if "kl" not in losses or self.epochs * self.minibatches == 1:
            mean = agent.policy.mean.unroll(steps.obs, start.memory, steps.done)[0]
            losses["kl"] = clipped_loss(agent.policy, mean, self, batch)[1]["kl"]
        opt_state["rate"] = self._adapted(opt_state["rate"], losses["kl"], step)
        # Only now, so that the update saw the observations as the rollout's policy did.
        return Learner(update_normalizers(agent, steps.obs), opt_state, envs, key), rollout, losses

    def policy_loss(
        self, policy: GaussianPolicy, batch: Minibatch, memory: Any, done: Any
    ) -> tuple[jax.Array, Losses]:
        """The actor's loss on a minibatch, and values to log."""
        return clipped_loss(policy, policy.mean.unroll(batch.obs, memory, done)[0], self, batch)

    def value_loss(
        self, critic: ValueCritic, batch: Minibatch, targets: jax.Array, memory: Any, done: Any
    ) -> jax.Array:
        """The critic's loss on a minibatch, for standardised `targets`."""
        return optax.l2_loss(critic.head.unroll(batch.obs, memory, done)[0][..., 0], targets).mean()

    def _raised(self: Any, reward: jax.Array, step: jax.Array) -> jax.Array:
        power = self.reward_power ** jnp.clip(3 * self.decay(step) - 1, 0, 1)
        return jnp.where(power == 1, reward, jnp.sign(reward) * jnp.abs(reward) ** power)

    def _adapted(self: Any, rate: jax.Array, kl: jax.Array, step: jax.Array) -> jax.Array:
        """The factor on the actor's learning rate, after an update with those divergences."""
        room = self.target_kl * self.decay(step) / jnp.maximum(collectives.mean(kl.mean()), 1e-12)
        adapted = jnp.clip(rate * jnp.clip(room, 0.5, 2) ** 0.25, *_RATE_RANGE)
        return jnp.where(self.target_kl > 0, adapted, 1)

    def _learn(
        self, step: jax.Array, carry: Any, minibatch: Any, memories: Any, done: Any
    ) -> tuple[Any, Losses]:
        """Actor and critic descend apart, lest a surprised critic shrink the actor's step."""
        (agent, opt_state), (batch, targets), (memory, critic_memory) = carry, minibatch, memories
        (loss, losses), grads = jax.value_and_grad(self.policy_loss, has_aux=True)(
            agent.policy, batch, memory, done
        )
        policy, for_policy = self.apply_gradients(
            agent.policy, grads, opt_state["policy"], step, loss, opt_state["rate"]
        )
        loss, grads = jax.value_and_grad(self.value_loss)(
            agent.critic, batch, targets, critic_memory, done
        )
        critic, for_critic = self.apply_gradients(
            agent.critic, grads, opt_state["critic"], step, loss
        )
        opt_state = opt_state | {"policy": for_policy, "critic": for_critic}
        return (Agent(policy, critic), opt_state), losses | {"value_loss": loss}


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
