"""Each algorithm's settings for the legged tasks on a CPU, by patterns of names.

A later match overrides an earlier one. "wide" has the networks on a GPU or TPU.
"""

from typing import Any

Preset = dict[str, Any]

_LEGGED: Preset = {
    "unroll": 24,
    "minibatches": 6,
    "discount": 0.97,
    "initial_std": 0.5,
    "entropy_bonus": 0.005,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {
        "*-joystick*": _LEGGED | {"total_steps": 4_000_000},
        "*-joystick-rough": {"total_steps": 6_000_000, "entropy_bonus": 0.01},
        "anymal-joystick": {"total_steps": 3_000_000},
        "go1-joystick": {"total_steps": 3_000_000},
        "go2-joystick": {"hidden": (64, 64), "epochs": 2, "learning_rate": 2e-3},
        "anymal-navigate": _LEGGED | {"total_steps": 6_000_000},
        "go1-stairs": _LEGGED
        | {"total_steps": 10_000_000, "learning_rate": 8e-4, "entropy_bonus": 0.006},
        "g1-*": _LEGGED
        | {
            "total_steps": 10_000_000,
            "learning_rate": 5e-4,
            "initial_std": 0.4,
            "discount": 0.98,
            "entropy_bonus": 0.002,
        },
        "g1-joystick*": {"discount": 0.975, "gae_lambda": 0.9, "initial_std": 0.35},
        "g1-track": {"total_steps": 8_000_000, "initial_std": 0.3},
    },
    "wide": {
        name: {"hidden": (512, 256, 128), "learning_rate": 3e-4}
        for name in ("anymal-*", "g1-*", "go1-*", "go2-*")
    },
}
