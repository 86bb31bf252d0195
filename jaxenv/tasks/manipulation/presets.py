"""Each algorithm's settings for manipulation on a CPU, by patterns of names.

A later match overrides an earlier one. "wide" has the networks on a GPU or TPU.
"""

from typing import Any

Preset = dict[str, Any]

_ARM: Preset = {
    "total_steps": 3_000_000,
    "hidden": (64, 64),
    "unroll": 16,
    "epochs": 2,
    "minibatches": 4,
    "learning_rate": 4e-3,
    "discount": 0.96,
    "gae_lambda": 0.85,
    "initial_std": 0.5,
    "entropy_bonus": 0.015,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {
        "panda-*": _ARM,
        "panda-cabinet": {"total_steps": 2_000_000},
        "panda-lift": {"total_steps": 4_000_000},
        "panda-push": {
            "total_steps": 12_000_000,
            "hidden": (128, 128),
            "learning_rate": 3e-3,
            "discount": 0.98,
            "gae_lambda": 0.9,
            "entropy_bonus": 0.01,
        },
        "panda-reach": {"total_steps": 1_500_000, "entropy_bonus": 0.005},
        "rm65-*": _ARM,
        "rm65-bounce": {
            "discount": 0.985,
            "gae_lambda": 0.9,
            "unroll": 32,
            "initial_std": 0.25,
            "entropy_bonus": 0.005,
            "total_steps": 4_000_000,
        },
        "rm65-cabinet": {"discount": 0.975},
        "rm65-peg": {"total_steps": 5_000_000},
        "shadow-*": _ARM
        | {
            "total_steps": 16_000_000,
            "num_envs": 512,
            "hidden": (128, 128),
            "learning_rate": 2e-3,
            "discount": 0.98,
            "entropy_bonus": 0.002,
        },
        "stewart-*": _ARM | {"total_steps": 2_000_000, "entropy_bonus": 0.001, "initial_std": 0.3},
    },
    "wide": {
        name: {"hidden": (512, 256, 128), "learning_rate": 3e-4}
        for name in ("panda-*", "rm65-*", "shadow-*")
    },
}
