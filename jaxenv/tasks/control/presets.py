"""Each algorithm's settings for the control suite on a CPU, by patterns of names.

A later match overrides an earlier one.
"""

from typing import Any

Preset = dict[str, Any]

_SMALL: Preset = {"hidden": (64, 64), "learning_rate": 3e-3}
_PPO: Preset = {
    "action_repeat": 2,
    "hidden": (64, 64),
    "unroll": 16,
    "epochs": 2,
    "minibatches": 4,
    "learning_rate": 5e-3,
    "discount": 0.98,
    "gae_lambda": 0.9,
    "entropy_bonus": 0.005,
    "initial_std": 0.8,
}
_RUNNING = _PPO | {"discount": 0.97, "gae_lambda": 0.8, "entropy_bonus": 0.003}
_SWING_UP = _PPO | {
    "action_repeat": 4,
    "unroll": 32,
    "minibatches": 8,
    "learning_rate": 1e-2,
    "discount": 0.99,
    "entropy_bonus": 0.02,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {
        "acrobot-*": _SWING_UP | {"total_steps": 220_000_000, "entropy_bonus": 0.03},
        "acrobot-swingup-sparse": {"total_steps": 20_000_000},
        "ball-in-cup-*": _PPO | {"total_steps": 4_000_000},
        "cartpole-balance*": _PPO | {"total_steps": 1_000_000},
        "cartpole-classic": _PPO | {"total_steps": 500_000, "action_repeat": 1, "discount": 0.99},
        "cartpole-swingup": _SWING_UP
        | {"total_steps": 6_000_000, "learning_rate": 5e-3, "entropy_bonus": 0.01},
        "cartpole-swingup-sparse": _SWING_UP | {"total_steps": 8_000_000},
        "cheetah-*": _PPO | {"total_steps": 12_000_000, "entropy_bonus": 0.01},
        "finger-*": _PPO | {"total_steps": 10_000_000, "entropy_bonus": 0.01},
        "finger-spin": {
            "total_steps": 16_000_000,
            "action_repeat": 1,
            "entropy_bonus": 0.03,
            "initial_std": 1.0,
        },
        "finger-turn-hard": {"total_steps": 30_000_000},
        "fish-*": _PPO | {"total_steps": 5_000_000},
        "fish-swim": {"total_steps": 8_000_000},
        "hopper-*": _PPO | {"total_steps": 15_000_000, "entropy_bonus": 0.015},
        "hopper-stand": {"total_steps": 6_000_000},
        "humanoid-*": _PPO
        | {
            "action_repeat": 1,  # with held actions it learns to leap and sit down, not to walk
            "num_envs": 128,
            "unroll": 32,
            "hidden": (128, 128),
            "learning_rate": 3e-3,
            "entropy_bonus": 0.003,
            "initial_std": 0.6,
            "reward_power": 0.1,  # on the floor the reward is about 1e-12
            "symmetry": True,
        },
        "humanoid-run": {"total_steps": 24_000_000},
        "humanoid-stand": {
            "total_steps": 13_000_000,
            "action_repeat": 2,
            "num_envs": 256,
            "unroll": 16,
            "gae_lambda": 0.85,
            "entropy_bonus": 0.002,
        },
        "humanoid-walk": {"total_steps": 21_000_000},
        "manipulator-*": _PPO | {"total_steps": 1_500_000},
        "pendulum-*": _SWING_UP | {"total_steps": 2_000_000, "action_repeat": 2},
        "point-mass-*": _PPO | {"total_steps": 4_000_000, "entropy_bonus": 0.02},
        "quadruped-*": _RUNNING | {"total_steps": 3_000_000},
        "quadruped-walk": {"total_steps": 6_000_000},
        "reacher-*": _PPO | {"total_steps": 8_000_000, "entropy_bonus": 0.04, "discount": 0.96},
        "swimmer-*": _PPO | {"total_steps": 6_000_000},
        "swimmer-swimmer15": {
            "total_steps": 5_000_000,
            "discount": 0.99,
            "entropy_bonus": 0.002,
            "reward_power": 0.3,  # most targets are too far for the reward to have a slope
        },
        "walker-*": _RUNNING | {"total_steps": 2_000_000},
        "walker-run": {"total_steps": 12_000_000, "entropy_bonus": 0.008},
    },
    "grpo": {
        "cartpole-balance": _SMALL
        | {"total_steps": 2_500_000, "unroll": 300, "discount": 0.995, "initial_std": 0.5},
        "cartpole-classic": _SMALL | {"total_steps": 1_500_000, "discount": 0.998},
    },
    "sac": {
        f"{domain}-*": {"action_repeat": 2, "discount": 0.98}
        for domain in ("cheetah", "finger", "fish", "hopper", "humanoid", "quadruped", "walker")
    },
}
