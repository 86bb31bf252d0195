"""A name for each value of an action and of an observation, for people and for datasets."""

from jaxenv.core.env import Env
from jaxenv.physics.names import names_in_order


def action_names(env: Env) -> list[str]:
    """The actuators', where there is a value for each."""
    names = names_in_order(env.task.model, "actuator")
    if len(names) != env.action_size or getattr(env.task, "actions", None) == "tool":
        names = [""] * env.action_size
    return [name or f"action.{index}" for index, name in enumerate(names)]


def observation_names(env: Env, entry: str) -> list[str]:
    """As "up.2", or as "joint_positions.elbow" for a part with a value for each joint."""
    names = [f"{entry}.{index}" for index in range(env.observation_spec[entry].size)]
    joints = getattr(getattr(env.task, "robot", None), "joint_names", ())
    for part, place in env.observation_layout[entry].items():
        size = place.stop - place.start
        is_by_joint = part.startswith("joint_") and size == len(joints)
        names[place] = [f"{part}.{label}" for label in (joints if is_by_joint else range(size))]
    return names
