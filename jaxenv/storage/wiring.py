"""How a policy is wired to its robot: the part of an export's manifest that comes from the env."""

from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np

from jaxenv._util.tree import is_key
from jaxenv.core import lifecycle
from jaxenv.core.env import Env, layers_of, observation_parts
from jaxenv.core.layout import Part, is_described
from jaxenv.core.state import State
from jaxenv.physics.names import names_in_order
from jaxenv.storage.facts import difference, names_difference

Wiring = dict[str, Any]


def wiring_of(env: Env) -> Wiring:
    """What the task leaves open is None."""
    task, key = env.task, jax.random.key(0)
    found: dict[str, Any] = {}

    def ask(state: State) -> dict[str, Any]:
        """Notes the answers, and returns those that are yet to be computed."""
        interface = task.interface(lifecycle.view(layers_of(env).engine, state))
        action = {"offset": interface.action_offset, "scale": interface.action_scale}
        found.update(action if is_described(task, "control") else dict.fromkeys(action))
        found.update({f"constants/{name}": x for name, x in interface.constants.items()})
        return {name: x for name, x in found.items() if _is_traced(x)}

    try:  # traced, so that the observation's parts need no compile
        traced = jax.jit(ask).trace(jax.eval_shape(env.reset, key))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # the hook need not allow that
        ask(env.reset(key))
    else:
        if traced.out_info:
            found |= traced.lower().compile()(jax.tree.map(_blank, traced.args_info[0][0]))
    found = {name: _listed(x) for name, x in found.items()}
    layouts = {entry: _layout(parts) for entry, parts in observation_parts(env).items()}
    return {
        "control_rate": 1 / env.dt,
        "layout": layouts.pop("policy", None),
        "other_layouts": layouts,
        **{name: found.pop(name) for name in ("offset", "scale")},
        "actuators": _actuators(task.model),
        "constants": {name.removeprefix("constants/"): x for name, x in found.items()},
    }


def wiring_differences(stored: Wiring, found: Wiring) -> Iterator[str]:
    """A task may describe more later on. The rate and the actuators are among the model's facts."""
    if stored["layout"] and found["layout"] and stored["layout"] != found["layout"]:
        old, new = ({f"{x['name']} ({x['size']})": x for x in w["layout"]} for w in (stored, found))
        yield names_difference("observation's parts", old, new)
    for name in ("offset", "scale"):
        if stored[name] is not None and found[name] is not None:
            yield from difference(f"the action's {name}", stored[name], found[name])
    for name, value in stored["constants"].items():
        yield from difference(name, value, found["constants"].get(name, value))


def _blank(like: Any) -> Any:
    return jax.random.key(0) if is_key(like) else np.zeros(like.shape, like.dtype)


def _is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _layout(parts: list[Part]) -> list[dict[str, Any]] | None:
    return [part._asdict() for part in parts] if any(part.name for part in parts) else None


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
