"""Each algorithm's settings for the legged tasks on a CPU, by patterns of names.

A later match overrides an earlier one. "wide" has the networks on a GPU or TPU.
"""

from typing import Any

Preset = dict[str, Any]

_LEGGED: Preset = {
    "hidden": (64, 64),
    "unroll": 16,
    "epochs": 2,
    "minibatches": 4,
    "learning_rate": 4e-3,
    "discount": 0.97,
    "gae_lambda": 0.85,
    "initial_std": 0.5,
    "entropy_bonus": 0.01,
    "symmetry": True,
}
_G1 = _LEGGED | {
    "hidden": (128, 128),
    "learning_rate": 2e-3,
    "discount": 0.98,
    "gae_lambda": 0.9,
    "initial_std": 0.4,
    "entropy_bonus": 0.002,
}
# Most falls follow the start, which whole episodes practise too seldom.
_BIPED = _G1 | {"max_episode_steps": 350}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {
        "*-joystick*": _LEGGED | {"total_steps": 4_000_000},
        "*-joystick-rough": {"total_steps": 8_000_000},
        "anymal-navigate": _LEGGED | {"total_steps": 4_000_000},
        "go1-joystick*": {"discount": 0.98, "entropy_bonus": 0.011},
        "go1-joystick": {"total_steps": 12_000_000, "hidden": (128, 64), "entropy_bonus": 0.006},
        "go1-stairs": _LEGGED
        | {"total_steps": 14_000_000, "discount": 0.975, "entropy_bonus": 0.008},
        "go2-getup": _LEGGED | {"total_steps": 6_000_000, "discount": 0.98, "initial_std": 0.4},
        "go2-handstand": _LEGGED | {"total_steps": 8_000_000, "discount": 0.98, "initial_std": 0.2},
        "go2-joystick-mixed": {
            "total_steps": 36_000_000,
            "hidden": (128, 64),
            "discount": 0.975,
            "entropy_bonus": 0.008,
            "max_episode_steps": 300,
        },
        "biped-joystick*": _BIPED | {"total_steps": 30_000_000},
        "g1-joystick": _BIPED
        | {"total_steps": 90_000_000, "discount": 0.99, "unroll": 32, "minibatches": 8},
        "g1-joystick-rough": _BIPED | {"total_steps": 50_000_000},
        "g1-track": _G1 | {"total_steps": 10_000_000, "initial_std": 0.3, "symmetry": False},
    },
    "wide": {
        name: {"hidden": (512, 256, 128), "learning_rate": 3e-4}
        for name in ("anymal-*", "biped-*", "g1-*", "go1-*", "go2-*")
    },
}
