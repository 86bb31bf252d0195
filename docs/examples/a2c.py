"""Advantage actor-critic as a jaxenv algorithm.

jaxenv train cartpole-classic --algorithm a2c.py:A2C
"""

import jax
import jax.numpy as jnp

import jaxenv
from jaxenv import algorithms as parts


class A2C(jaxenv.Algorithm):
    num_envs: int = 32
    unroll: int = 64  # long enough to see the cart drift off
    discount: float | None = None  # None takes the task's preset
    entropy_bonus: float = 0.001

    def create_agent(self, env: jaxenv.Env, key: jax.Array) -> parts.Agent:
        actor_key, critic_key = jax.random.split(key)
        policy = parts.GaussianPolicy.create(self, env, actor_key)
        return parts.Agent(policy, parts.ValueCritic.create(self, env, critic_key))

    def update(self, env: jaxenv.Env, learner: parts.Learner, step: jax.Array) -> tuple:
        key, rollout_key = jax.random.split(learner.key)
        policy, critic = learner.agent.policy, learner.agent.critic
        envs, rollout = parts.collect(
            jaxenv.autoreset(env), policy, learner.experience, rollout_key, self.unroll
        )
        steps = rollout.steps

        # A return sums rewards up to the end of the episode or the rollout, and then bootstraps.
        def add(later: jax.Array, row: tuple) -> tuple:
            reward, done, value = row
            total = reward + self.discount * jnp.where(done, value, later)
            return total, total

        after = jnp.where(steps.terminated, 0, critic(steps.final_obs))
        _, returns = jax.lax.scan(add, after[-1], (steps.reward, steps.done, after), reverse=True)
        advantage = parts.standardized(returns - critic(steps.obs))
        critic = critic.replace(returns=critic.returns.update(returns))  # the scale of its outputs

        def policy_loss(policy: parts.GaussianPolicy) -> jax.Array:
            log_prob = policy.log_prob(policy.mean(steps.obs), steps.action)
            return -jnp.mean(log_prob * advantage) - self.entropy_bonus * policy.entropy()

        def value_loss(critic: parts.ValueCritic) -> jax.Array:
            return jnp.mean((critic(steps.obs) - returns) ** 2)

        learned, opt_state, losses = {}, {}, {}
        for name, params, loss in (("policy", policy, policy_loss), ("critic", critic, value_loss)):
            losses[f"{name}_loss"], grads = jax.value_and_grad(loss)(params)
            learned[name], opt_state[name] = self.apply_gradients(
                params, grads, learner.opt_state[name], step
            )
        agent = parts.update_normalizers(parts.Agent(**learned), steps.obs)
        return parts.Learner(agent, opt_state, envs, key), rollout, losses
