"""PPO's settings and step budget for each task, on a CPU and on an accelerator."""

from typing import Any

from jaxenv.physics.engine import default_platform

Preset = dict[str, Any]

_DEFAULT: Preset = {
    "total_steps": 4_000_000,
    "num_envs": 256,
    "unroll": 32,
    "epochs": 4,
    "minibatches": 8,
    "learning_rate": 1e-3,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "clip": 0.2,
    "entropy_bonus": 0.002,
    "max_grad_norm": 1.0,
    "initial_std": 0.7,
    "hidden": (128, 128),
}
_CARTPOLE: Preset = {"num_envs": 128, "unroll": 64, "hidden": (64, 64), "learning_rate": 3e-3}
_WALKER: Preset = {"discount": 0.98}

_CPU: dict[str, Preset] = {
    "cartpole-balance": _CARTPOLE | {"total_steps": 1_000_000},
    "cartpole-classic": _CARTPOLE | {"total_steps": 500_000},
    "cartpole-swingup": _CARTPOLE
    | {
        "total_steps": 2_000_000,
        "discount": 0.995,
        "gae_lambda": 0.97,
        "entropy_bonus": 0.005,
        "initial_std": 0.8,
    },
    "cheetah-run": {"total_steps": 10_000_000},
    "walker-stand": _WALKER | {"total_steps": 3_000_000},
    "walker-walk": _WALKER | {"total_steps": 4_000_000},
    "walker-run": _WALKER | {"total_steps": 8_000_000},
    "go2-joystick": {
        "total_steps": 4_000_000,
        "unroll": 24,
        "minibatches": 6,
        "discount": 0.97,
        "initial_std": 0.5,
        "entropy_bonus": 0.005,
    },
}

# An accelerator steps thousands of envs in the time of a few. With as many updates as on a CPU,
# each from a larger batch, the other settings carry over.
_ACCELERATOR_SCALE = 16


def preset(task: str) -> Preset:
    """The settings for a task's name on the current device; general ones for an unknown name."""
    settings = _DEFAULT | _CPU.get(task, {})
    if default_platform() == "cpu":
        return settings
    return settings | {
        name: _ACCELERATOR_SCALE * settings[name] for name in ("num_envs", "total_steps")
    }
