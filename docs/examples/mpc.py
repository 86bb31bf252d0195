"""Sampling model-predictive control (MPPI), which swings a cartpole up with no training."""

import jax
import jax.numpy as jnp

import jaxenv

SAMPLES, HORIZON, NOISE, TEMPERATURE = 64, 30, 0.6, 0.2

env = jaxenv.repeat_action(jaxenv.make("cartpole-swingup"), 4)


def planner(state: jaxenv.State, key: jax.Array, plan: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Tries noisy copies of its plan in the env itself, and moves toward the better ones."""
    plans = jnp.clip(plan + NOISE * jax.random.normal(key, (SAMPLES, *plan.shape)), -1, 1)
    rewards = jax.vmap(lambda actions: jaxenv.step_chunk(env, state, actions)[1].reward)(plans)
    plan = jnp.tensordot(jax.nn.softmax(rewards.sum(axis=1) / TEMPERATURE), plans, 1)
    return plan[0], jnp.roll(plan, -1, axis=0).at[-1].set(0)


# The plan is the policy's memory, so each episode begins with a blank one.
policy, blank = jaxenv.state_policy(planner), jnp.zeros((HORIZON, env.action_size))
scores = jaxenv.evaluate(env, policy, jax.random.key(0), episodes=4, memory=blank)
print(f"mean return {scores.mean_return:.0f} of 1000")
