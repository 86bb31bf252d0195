"""Each algorithm's settings and step budget for each task, on a CPU and on an accelerator."""

import fnmatch
import math
from typing import Any

from jaxenv.physics.engine import default_platform

Preset = dict[str, Any]

_ON_POLICY: Preset = {
    "learning_rate": 1e-3,
    "discount": 0.99,
    "clip": 0.2,
    "entropy_bonus": 0.002,
    "max_grad_norm": 1.0,
    "initial_std": 0.7,
    "hidden": (128, 128),
}
_GENERAL: dict[str, Preset] = {
    "ppo": _ON_POLICY
    | {
        "total_steps": 4_000_000,
        "num_envs": 256,
        "unroll": 32,
        "epochs": 4,
        "minibatches": 8,
        "gae_lambda": 0.95,
    },
    "grpo": _ON_POLICY
    | {
        "total_steps": 10_000_000,
        "num_envs": 64,
        "group_size": 8,
        "advantage": "returns_to_go",
        "gradient_steps": 32,
        "batch_size": 1024,
        "kl_weight": 0.0,
    },
    "sac": {
        "total_steps": 1_000_000,
        "num_envs": 32,
        "unroll": 32,
        "gradient_steps": 64,
        "batch_size": 256,
        "buffer_size": 500_000,
        "n_step": 3,
        "learning_rate": 1e-3,
        "discount": 0.99,
        "target_rate": 0.01,
        "initial_temperature": 0.1,
        "target_entropy": -0.3,
        "max_grad_norm": 10.0,
        "hidden": (128, 128),
    },
}

_SMALL: Preset = {"hidden": (64, 64), "learning_rate": 3e-3}
_PPO_SMALL = _SMALL | {"num_envs": 128, "unroll": 64}
_SWING_UP = _PPO_SMALL | {
    "discount": 0.995,
    "gae_lambda": 0.97,
    "entropy_bonus": 0.005,
    "initial_std": 0.8,
}
_LEGGED: Preset = {
    "unroll": 24,
    "minibatches": 6,
    "discount": 0.97,
    "initial_std": 0.5,
    "entropy_bonus": 0.005,
}
_MANIPULATION: Preset = {
    "total_steps": 5_000_000,
    "unroll": 20,
    "minibatches": 5,
    "discount": 0.96,
    "gae_lambda": 0.9,
    "initial_std": 0.5,
    "entropy_bonus": 0.005,
}

# By patterns of tasks' names. A later match overrides an earlier one.
_BY_TASK: dict[str, dict[str, Preset]] = {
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
        "stewart-*": _MANIPULATION | _SMALL | {"total_steps": 1_000_000},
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

_FROM_PIXELS: dict[str, Preset] = {
    "ppo": {
        "total_steps": 600_000,
        "num_envs": 64,
        "unroll": 32,
        "epochs": 3,
        "minibatches": 8,
        "learning_rate": 1e-3,
        "hidden": (128,),
    },
    "grpo": {"num_envs": 16, "batch_size": 256, "learning_rate": 5e-4, "hidden": (128,)},
}

_MOST_GROWTH = 16  # of the envs and the steps on an accelerator, which makes 2,048 or 4,096 envs
_ROBOTS = ("anymal-", "g1-", "go1-", "go2-", "panda-", "rm65-", "shadow-")


def preset(
    algorithm: str, task: str, is_from_pixels: bool = False, given: Preset | None = None
) -> Preset:
    """The settings for a task's name on the current device; general ones if nothing matches.

    Args:
        given: those that the user has chosen, "total_steps" among them, which others follow.
    """
    settings = dict(_GENERAL[algorithm])
    for pattern, changes in _BY_TASK[algorithm].items():
        settings |= changes if fnmatch.fnmatchcase(task, pattern) else {}
    if is_from_pixels:
        settings |= _FROM_PIXELS.get(algorithm, {})
    settings = {"decay_steps": settings["total_steps"]} | settings
    # Pictures fill an accelerator's memory, so their batches do not grow.
    if default_platform() == "cpu" or is_from_pixels:
        return settings
    return settings | _grown(algorithm, task, settings, given or {})


def _grown(algorithm: str, task: str, small: Preset, given: Preset) -> Preset:
    """Toward MuJoCo Playground's recipes, as far as the user's steps and envs leave room."""
    room = [given[x] / small[x] for x in ("total_steps", "num_envs") if x in given]
    growth = 2 ** int(math.log2(max(1, min([_MOST_GROWTH, *room]))))
    is_large = growth >= 4
    grown = {name: growth * small[name] for name in ("total_steps", "num_envs")}
    length = (grown | given)["total_steps"] / small["total_steps"]
    grown["decay_steps"] = round(small["decay_steps"] * min(max(1, length), _MOST_GROWTH))
    if algorithm == "sac":
        if is_large:
            grown |= {"batch_size": 512, "buffer_size": 1_000_000, "hidden": (256, 256)}
        grown["num_envs"] = min(grown["num_envs"], 128)
    elif is_large and task.startswith(_ROBOTS):
        grown |= {"hidden": (512, 256, 128), "learning_rate": 3e-4}
    elif is_large:
        grown |= {"hidden": (128, 128), "learning_rate": 1e-3}

    sizes = small | grown | given
    steps = sizes["num_envs"] * sizes.get("unroll", 1)
    envs = math.ceil(sizes["num_envs"] / small["num_envs"])  # times as many as on a CPU
    if algorithm == "sac":  # as many gradient steps for each sample as on a CPU
        ratio = small["gradient_steps"] / (small["num_envs"] * small["unroll"])
        grown["gradient_steps"] = math.ceil(ratio * steps)
        grown["buffer_size"] = max(sizes["buffer_size"], steps)
    elif algorithm == "ppo" and envs >= 4:
        grown |= {"epochs": 4, "minibatches": math.gcd(32, steps)}
    elif algorithm == "ppo":
        grown["minibatches"] = math.gcd(envs * small["minibatches"], steps)
    else:
        grown["gradient_steps"] = envs * small["gradient_steps"]
    return grown
