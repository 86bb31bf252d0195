"""Learns cartpole-balance with RSL-RL's PPO."""

import argparse

import torch
from rsl_rl.runners import OnPolicyRunner

import jaxenv
from jaxenv.adapters.rsl_rl import RslRlVecEnv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--iterations", type=int, default=50)
options = parser.parse_args()

network = {"class_name": "MLPModel", "hidden_dims": [64, 64], "obs_normalization": True}
noise = {"class_name": "GaussianDistribution", "init_std": 0.7}
settings = {
    "num_steps_per_env": 64,
    "save_interval": 100,
    "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
    "actor": network | {"distribution_cfg": noise},
    "critic": dict(network),
    "algorithm": {
        "class_name": "PPO",
        "entropy_coef": 0.002,
        "num_mini_batches": 8,
        "schedule": "fixed",
        "use_clipped_value_loss": False,  # its clip of 0.2 is too small for returns near 100
    },
}

torch.manual_seed(0)
# Short episodes keep training near the upright pole. The score is over whole ones.
env = RslRlVecEnv(jaxenv.make("cartpole-balance", episode_length=250), num_envs=128)
runner = OnPolicyRunner(env, settings, log_dir="runs/rsl_rl", device=str(env.device))
runner.learn(options.iterations, init_at_random_ep_len=True)

policy, env = runner.get_inference_policy(), RslRlVecEnv("cartpole-balance", num_envs=128, seed=1)
obs, returns = env.get_observations(), torch.zeros(env.num_envs, device=env.device)
with torch.inference_mode():
    for _ in range(env.max_episode_length):
        obs, reward, _, _ = env.step(policy(obs))
        returns += reward
print(f"Return: {returns.mean():.0f}")
