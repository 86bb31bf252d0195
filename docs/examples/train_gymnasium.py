"""Learns cartpole-balance through Gymnasium's vector API, and records it with RecordVideo.

Gymnasium has no learner, so this is the cross-entropy method on a linear policy.
"""

import argparse

import gymnasium
import numpy as np

import jaxenv.adapters.gymnasium  # noqa: F401 (registers the tasks)

TASK = "jaxenv/cartpole-balance-v0"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--generations", type=int, default=12)
options = parser.parse_args()

# Short episodes keep training near the upright pole. The score is over whole ones.
envs = gymnasium.make_vec(TASK, num_envs=128, episode_length=250)
random = np.random.default_rng(0)
mean, spread = np.zeros(envs.single_observation_space.shape), 2.0
for generation in range(options.generations):
    weights = random.normal(mean, spread, envs.observation_space.shape)
    (obs, _), returns, done = envs.reset(seed=generation), 0.0, False
    while not np.all(done):
        obs, reward, terminated, truncated, _ = envs.step(np.sum(weights * obs, 1, keepdims=True))
        returns, done = returns + reward, terminated | truncated
    elite = weights[np.argsort(returns)[-16:]]
    mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.01

env = gymnasium.make(TASK, render_mode="rgb_array", render_options={"width": 160, "height": 120})
env = gymnasium.wrappers.RecordVideo(env, "videos", disable_logger=True)
(obs, _), total, done = env.reset(seed=10**6), 0.0, False
while not done:
    obs, reward, terminated, truncated, _ = env.step(np.array([mean @ obs]))
    total, done = total + reward, terminated or truncated
env.close()
print(f"Return: {total:.0f}")
