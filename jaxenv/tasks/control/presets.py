"""Each algorithm's settings for the control suite on a CPU, by patterns of names.

A later match overrides an earlier one.
"""

from typing import Any

Preset = dict[str, Any]

_SMALL: Preset = {"hidden": (64, 64), "learning_rate": 3e-3}
_PPO_SMALL = _SMALL | {"num_envs": 128, "unroll": 64}
_SWING_UP = _PPO_SMALL | {
    "discount": 0.995,
    "gae_lambda": 0.97,
    "entropy_bonus": 0.005,
    "initial_std": 0.8,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {
        "acrobot-*": _SWING_UP | {"total_steps": 12_000_000},
        "ball-in-cup-*": _PPO_SMALL | {"total_steps": 6_000_000},
        "cartpole-balance*": _PPO_SMALL | {"total_steps": 1_000_000},
        "cartpole-classic": _PPO_SMALL | {"total_steps": 500_000},
        "cartpole-swingup*": _SWING_UP | {"total_steps": 2_000_000},
        # Once the pole is up, late steps only let the cart drift from the middle.
        "cartpole-swingup": {"discount": 0.998, "decay_steps": 1_200_000},
        "cartpole-swingup-sparse": {"total_steps": 12_000_000, "initial_std": 1.2},
        "cheetah-*": {"total_steps": 8_000_000},
        "finger-*": _PPO_SMALL | {"total_steps": 10_000_000},
        "fish-*": {"total_steps": 5_000_000},
        "hopper-*": {"total_steps": 8_000_000},
        "humanoid-*": {"total_steps": 3_000_000, "discount": 0.98},
        "manipulator-*": {"total_steps": 3_000_000},
        "pendulum-*": _SWING_UP | {"total_steps": 16_000_000},
        "point-mass-*": _PPO_SMALL | {"total_steps": 10_000_000},
        "quadruped-*": {"total_steps": 3_000_000, "discount": 0.98},
        "reacher-*": _PPO_SMALL | {"total_steps": 16_000_000, "discount": 0.98},
        "swimmer-*": {"total_steps": 3_000_000},
        "walker-*": {"total_steps": 4_000_000, "discount": 0.98},
        "walker-stand": {"total_steps": 3_000_000},
        "walker-run": {"total_steps": 8_000_000},
    },
    "grpo": {
        "cartpole-balance": _SMALL
        | {"total_steps": 2_500_000, "unroll": 300, "discount": 0.995, "initial_std": 0.5},
        "cartpole-classic": _SMALL | {"total_steps": 1_500_000, "discount": 0.998},
    },
    "sac": {
        "ball-in-cup-*": {"total_steps": 500_000},
        "finger-*": {"discount": 0.98},
        "fish-*": {"total_steps": 700_000},
        "humanoid-*": {"total_steps": 450_000, "discount": 0.98},
        "manipulator-*": {"total_steps": 500_000},
        "quadruped-*": {"total_steps": 600_000, "discount": 0.98},
        "swimmer-*": {"total_steps": 600_000},
        "swimmer-swimmer15": {"total_steps": 400_000},
        "walker-*": {"total_steps": 600_000, "decay_steps": 800_000, "discount": 0.98},
        "walker-walk": {"total_steps": 1_000_000, "decay_steps": 1_400_000, "gradient_steps": 128},
    },
}
