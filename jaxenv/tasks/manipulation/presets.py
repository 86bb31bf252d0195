"""Each algorithm's settings for manipulation on a CPU, by patterns of names.

A later match overrides an earlier one. "wide" has the networks on a GPU or TPU.
"""

from typing import Any

Preset = dict[str, Any]

_MANIPULATION: Preset = {
    "total_steps": 5_000_000,
    "unroll": 20,
    "minibatches": 5,
    "discount": 0.96,
    "gae_lambda": 0.9,
    "initial_std": 0.5,
    "entropy_bonus": 0.005,
    "soap": False,
    "target_kl": 0.0,
    "rescale_values": False,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {
        "panda-*": _MANIPULATION,
        "panda-cabinet": {"total_steps": 2_000_000},
        "rm65-*": _MANIPULATION,
        "rm65-bounce": {
            "discount": 0.985,
            "unroll": 50,
            "initial_std": 0.25,
            "total_steps": 4_000_000,
        },
        "rm65-cabinet": {"discount": 0.975, "total_steps": 3_000_000},
        "shadow-*": _MANIPULATION | {"hidden": (256, 128), "learning_rate": 5e-4},
        "stewart-*": _MANIPULATION
        | {"hidden": (64, 64), "learning_rate": 3e-3, "total_steps": 1_000_000},
    },
    "wide": {
        name: {"hidden": (512, 256, 128), "learning_rate": 3e-4}
        for name in ("panda-*", "rm65-*", "shadow-*")
    },
}
