"""What a robot's own program must know to run an exported policy. See docs/formats.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxenv._util.version import __version__
from jaxenv.core.env import Env
from jaxenv.storage.wiring import wiring_of
from jaxenv.training import env_config, origin
from jaxenv.training.run import Run


def describe(
    env: Env, run: Run | None, entries: Mapping[str, str], memory: Mapping[str, Any]
) -> dict[str, Any]:
    """`entries` are the model's inputs by the entries of `obs`, and `memory` their first values."""
    own = env_config.describe(env)
    config = run.config if run else own
    wiring = origin.trained_wiring(run.folder, env) if run else wiring_of(env)
    layouts = wiring["other_layouts"] | {"policy": wiring["layout"]}
    observations = [
        {
            "name": name,
            "input": tensor,
            "shape": list(env.observation_spec[name].shape),
            "layout": layouts.get(name),
            "transforms": env_config.transforms_of(env, name),
        }
        for name, tensor in entries.items()
    ]
    return {
        # A program written for version 1 can run whatever has one input.
        "format_version": 2 if memory or len(entries) > 1 else 1,
        "jaxenv_version": __version__,
        "task": config["task"],
        "training_steps": run.step if run else None,
        "control_rate": wiring["control_rate"],
        "observation": observations[0] if len(entries) == 1 else None,
        "observations": observations,
        "memory": [
            {"input": name, "output": f"next_{name}", "initial": np.float32(x).tolist()}
            for name, x in memory.items()
        ],
        "action": {"size": env.action_size, "offset": wiring["offset"], "scale": wiring["scale"]},
        **wiring["actuators"],
        "constants": wiring["constants"],
        "options": own["options"] | config["options"],
    }
