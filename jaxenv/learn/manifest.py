"""What a robot's own program must know to run an exported policy. See docs/formats.md."""

import itertools
import math
from typing import Any

import jax
import mujoco
import numpy as np

import jaxenv
from jaxenv.core import lifecycle
from jaxenv.core.env import layers_of
from jaxenv.core.state import State
from jaxenv.core.task import Interface, Task
from jaxenv.learn import env_config
from jaxenv.learn.run import Run
from jaxenv.physics.names import names_in_order

FORMAT_VERSION = 1


def describe(run: Run, obs_key: str, state: State) -> dict[str, Any]:
    """`state` is any one state of the run's env."""
    env, task = run.env, run.env.task
    interface, config = task.interface(lifecycle.view(layers_of(env).engine, state)), run.config
    is_wired = _is_described(task, "control")
    return {
        "format_version": FORMAT_VERSION,
        "jaxenv_version": jaxenv.__version__,
        "task": config["task"],
        "training_steps": run.step,
        "control_rate": 1 / env.dt,
        "observation": {
            "name": obs_key,
            "shape": list(env.observation_spec[obs_key].shape),
            "layout": _layout(run, interface) if obs_key == "policy" else None,
            "transforms": [x for x in config["transforms"] if x["name"] != "autoreset"],
        },
        "action": {
            "size": env.action_size,
            "offset": _listed(interface.action_offset) if is_wired else None,
            "scale": _listed(interface.action_scale) if is_wired else None,
        },
        **_actuators(task.model),
        "constants": {name: _listed(value) for name, value in interface.constants.items()},
        "options": env_config.describe(env)["options"],
    }


def _is_described(task: Task, hook: str) -> bool:
    """A class that overrides a hook, and not `interface`, has made the inherited one doubtful."""
    owner = next(x for x in type(task).__mro__ if {hook, "interface"} & vars(x).keys())
    return "interface" in vars(owner)


def _layout(run: Run, interface: Interface) -> list[dict[str, Any]] | None:
    """The parts of one observation, before any stacking."""
    if interface.observation is None or not _is_described(run.env.task, "observe"):
        return None
    sizes = {name: int(np.size(part)) for name, part in interface.observation.items()}
    stacked = math.prod(x.get("count", 1) for x in run.config["transforms"])
    size = run.env.observation_spec["policy"].shape[-1] // stacked
    if sum(sizes.values()) != size:
        raise ValueError(
            f"The parts in {type(run.env.task).__name__}.interface have {sum(sizes.values())} "
            f"values, but its observation has {size}. Make the two agree."
        )
    starts = itertools.accumulate(sizes.values(), initial=0)
    return [
        {"name": x, "start": start, "size": sizes[x]}
        for x, start in zip(sizes, starts, strict=False)
    ]


def _actuators(model: mujoco.MjModel) -> dict[str, list[Any]]:
    """In the order of `ctrl`. What does not apply to an actuator is None."""
    owners = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)
    gain, (_, spring, damper) = model.actuator_gainprm[:, 0], model.actuator_biasprm[:, :3].T
    on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value
    is_pid = model.actuator_gaintype == mujoco.mjtGain.mjGAIN_PID.value
    is_servo = ((gain == -spring) | is_pid) & (spring < 0)

    def where(applies: Any, values: Any) -> list[Any]:
        flags, entries = np.broadcast_to(applies, model.nactuator), _listed(values)
        return [entries[i] if flags[i] else None for i in owners]

    ids = np.where(on_joint, model.actuator_trnid[:, 0], 0)
    joints, dofs = [model.joint(joint).name for joint in ids], model.jnt_dofadr[ids]
    return {
        "actuators": where(True, names_in_order(model, "actuator")),
        "joints": where(on_joint, joints),
        "gear": where(True, model.actuator_gear[model.actuator_outadr, 0]),
        "stiffness": where(is_servo, -spring),
        "damping": where(is_servo, 0 - damper),
        "joint_damping": where(on_joint, model.dof_damping[dofs]),
        "armature": where(on_joint, model.dof_armature[dofs]),
        "force_range": where(model.actuator_forcelimited, model.actuator_forcerange),
    }


def _listed(value: Any) -> Any:
    return None if value is None else np.asarray(jax.device_get(value)).tolist()
