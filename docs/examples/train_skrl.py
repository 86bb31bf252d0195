"""Learns cartpole-balance with skrl's PPO, in JAX or in torch."""

import argparse
import importlib

import jaxenv
from jaxenv.adapters.skrl import SkrlEnv, use_final_observations

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--framework", choices=("jax", "torch"), default="jax")
parser.add_argument("--iterations", type=int, default=50)
options = parser.parse_args()


def network(reads: str) -> list[dict[str, object]]:
    return [{"name": "net", "input": reads, "layers": [64, 64], "activations": "tanh"}]


settings = {
    "seed": 0,
    "models": {
        "separate": True,
        "policy": {
            "class": "GaussianMixin",
            "initial_log_std": -0.4,
            "network": network("OBSERVATIONS"),
            "output": "ACTIONS",
        },
        "value": {"class": "DeterministicMixin", "network": network("STATES"), "output": "ONE"},
    },
    "memory": {"class": "RandomMemory", "memory_size": -1},
    "agent": {
        "class": "PPO",
        "rollouts": 64,
        "learning_epochs": 4,
        "mini_batches": 8,
        "time_limit_bootstrap": True,
        "observation_preprocessor": "RunningStandardScaler",
        "state_preprocessor": "RunningStandardScaler",
        "value_preprocessor": "RunningStandardScaler",
        "experiment": {"directory": "runs", "experiment_name": f"skrl_{options.framework}"},
    },
    "trainer": {
        "class": "SequentialTrainer",
        "timesteps": 64 * options.iterations,
        "headless": True,
    },
}

# Short episodes keep training near the upright pole. The score is over whole ones.
short = jaxenv.make("cartpole-balance", episode_length=250)
env = SkrlEnv(short, num_envs=128, framework=options.framework)
runner = importlib.import_module(f"skrl.utils.runner.{options.framework}").Runner(env, settings)
use_final_observations(runner.agent)
runner.run("train")

env = SkrlEnv("cartpole-balance", num_envs=128, framework=options.framework)
(obs, _), returns = env.reset(), 0.0
for _ in range(1000):
    _, outputs = runner.agent.act(obs, env.state(), timestep=0, timesteps=0)
    obs, reward, *_ = env.step(outputs["mean_actions"])
    returns += reward
print(f"Return: {float(returns.mean()):.0f}")
