"""PPO on one page, in a loop of its own that is built on `jaxenv.rollout`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxenv

ENVS, STEPS, UPDATES, EPOCHS, DISCOUNT, DECAY = 128, 64, 60, 16, 0.99, 0.95

env = jaxenv.autoreset(jaxenv.make("cartpole-classic"))
actor = nn.Sequential([nn.Dense(64), nn.tanh, nn.Dense(env.action_size)])
critic = nn.Sequential([nn.Dense(64), nn.tanh, nn.Dense(1), lambda x: x[..., 0] / (1 - DISCOUNT)])
optimizer = optax.adam(3e-3)


def log_prob(params: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
    mean, std = actor.apply(params["actor"], obs), jnp.exp(params["log_std"])
    return jax.scipy.stats.norm.logpdf(action, mean, std).sum(axis=-1)


def loss(params: Any, steps: jaxenv.Transitions, advantage: jax.Array, target: jax.Array) -> Any:
    obs = steps.obs["policy"]
    ratio = jnp.exp(log_prob(params, obs, steps.action) - steps.extras["log_prob"])
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.8, 1.2) * advantage)
    return jnp.mean((critic.apply(params["critic"], obs) - target) ** 2 - gain)


@jax.jit
def update(params: Any, opt_state: Any, state: jaxenv.State, key: jax.Array) -> tuple:
    def policy(obs: Any, key: jax.Array) -> tuple:
        noise = jnp.exp(params["log_std"]) * jax.random.normal(key, (env.action_size,))
        action = actor.apply(params["actor"], obs["policy"]) + noise
        return action, {"log_prob": log_prob(params, obs["policy"], action)}

    state, steps = jaxenv.rollout(env, policy, key, state=state, num_steps=STEPS)

    # A time-out bootstraps from the observation before the reset, and a termination does not.
    value = critic.apply(params["critic"], steps.obs["policy"])
    after = jnp.where(
        steps.terminated, 0, critic.apply(params["critic"], steps.final_obs["policy"])
    )
    rows = steps.reward + DISCOUNT * after - value, DISCOUNT * DECAY * ~steps.done
    _, advantage = jax.lax.scan(
        lambda later, row: (row[0] + row[1] * later,) * 2, jnp.zeros(ENVS), rows, reverse=True
    )
    batch = steps, jax.nn.standardize(advantage, axis=(0, 1)), value + advantage

    def epoch(carry: tuple, _: None) -> tuple:
        changes, opt_state = optimizer.update(jax.grad(loss)(carry[0], *batch), carry[1])
        return (optax.apply_updates(carry[0], changes), opt_state), None

    return *jax.lax.scan(epoch, (params, opt_state), length=EPOCHS)[0], state


actor_key, critic_key, reset_key, *keys = jax.random.split(jax.random.key(0), 3 + UPDATES)
state = jax.vmap(env.reset)(jax.random.split(reset_key, ENVS))
params = {
    "actor": actor.init(actor_key, state.obs["policy"]),
    "critic": critic.init(critic_key, state.obs["policy"]),
    "log_std": jnp.full(env.action_size, -0.5, jnp.float32),
}
opt_state = optimizer.init(params)
for key in keys:
    params, opt_state, state = update(params, opt_state, state, key)

scores = jaxenv.evaluate(env, lambda obs, key: actor.apply(params["actor"], obs["policy"]), keys[0])
print(f"mean return {scores.mean_return:.0f} of {env.episode_length}")
