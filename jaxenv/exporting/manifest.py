"""What a robot's own program must know to run an exported policy. See docs/formats.md."""

from typing import Any

from jaxenv._util.version import __version__
from jaxenv.training import env_config, origin
from jaxenv.training.run import Run

FORMAT_VERSION = 1


def describe(run: Run, obs_key: str) -> dict[str, Any]:
    env, config, wiring = run.env, run.config, origin.trained_wiring(run.folder, run.env)
    return {
        "format_version": FORMAT_VERSION,
        "jaxenv_version": __version__,
        "task": config["task"],
        "training_steps": run.step,
        "control_rate": wiring["control_rate"],
        "observation": {
            "name": obs_key,
            "shape": list(env.observation_spec[obs_key].shape),
            "layout": wiring["layout"] if obs_key == "policy" else None,
            "transforms": [x for x in config["transforms"] if x["name"] != "autoreset"],
        },
        "action": {"size": env.action_size, "offset": wiring["offset"], "scale": wiring["scale"]},
        **wiring["actuators"],
        "constants": wiring["constants"],
        "options": env_config.describe(env)["options"] | config["options"],
    }
