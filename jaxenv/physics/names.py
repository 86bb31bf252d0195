"""The names of a model's parts."""

import mujoco


def names_in_order(model: mujoco.MjModel, kind: str) -> list[str]:
    """Of a model's parts of one kind ("joint", "camera", ...), with "" for those without one."""
    count = {"joint": "njnt", "camera": "ncam"}.get(kind, f"n{kind}")
    return [getattr(model, kind)(index).name for index in range(getattr(model, count))]


def part_names(model: mujoco.MjModel, kind: str) -> dict[str, int]:
    """The ids of the named parts of one kind, by name."""
    return {name: index for index, name in enumerate(names_in_order(model, kind)) if name}


def numeric(model: mujoco.MjModel, name: str) -> int | None:
    """A count among the model's custom fields."""
    return int(model.numeric(name).data[0]) if name in part_names(model, "numeric") else None
