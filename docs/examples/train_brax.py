"""Learns cartpole-balance with Brax's PPO, called as MuJoCo Playground's scripts call it."""

import argparse
import functools

import jax
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo

from jaxenv.adapters.brax import BraxEnv, wrap_for_brax_training

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000)
options = parser.parse_args()

env = BraxEnv("cartpole-balance")
make_policy, params, _ = ppo.train(
    environment=env,
    wrap_env_fn=wrap_for_brax_training,
    episode_length=250,  # keeps training near the upright pole; the score is over a whole episode
    num_timesteps=options.steps,
    num_envs=128,
    batch_size=32,
    num_minibatches=8,
    unroll_length=32,
    num_updates_per_batch=4,
    learning_rate=3e-3,
    reward_scaling=0.1,
    clipping_epsilon=0.2,
    max_grad_norm=1.0,
    discounting=0.99,
    entropy_cost=2e-3,
    normalize_observations=True,
    network_factory=functools.partial(
        networks.make_ppo_networks,
        policy_hidden_layer_sizes=(64, 64),
        value_hidden_layer_sizes=(64, 64),
        activation=jax.nn.tanh,
    ),
    num_evals=5,
    num_eval_envs=16,
    progress_fn=lambda step, metrics: print(step, metrics["eval/episode_reward"]),
)

policy, step = jax.jit(make_policy(params, deterministic=True)), jax.jit(env.step)
key = jax.random.PRNGKey(1)
state, total = jax.jit(env.reset)(key), 0.0
for _ in range(env.episode_length):
    state = step(state, policy(state.obs, key)[0])
    total += state.reward
print(f"Return: {total:.0f}")
