"""`--set KEY=VALUE`: a config file's keys on the command line, with dots between the levels."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jaxenv._util.checks import shown
from jaxenv.core.task import Task
from jaxenv.training import run_config
from jaxenv.training.config_file import MOST_LEVELS, read_value
from jaxenv.training.env_config import plain_options

Assignments = list[tuple[list[str], Any]]

_WORKED_OUT = ("format_version", "jaxenv_version", "observations", "action_size", "needs_code")


def parse(texts: Sequence[str] | None) -> Assignments:
    """Each one's path and value, once the config file's checks have passed."""
    assignments = []
    for text in texts or ():
        key, equals, value = text.partition("=")
        path = [part.strip() for part in key.split(".")]
        if not (equals and all(path) and value.strip()) or len(path) > MOST_LEVELS:
            raise ValueError(
                f"--set takes KEY=VALUE, such as algorithm.learning_rate=3e-4, not {shown(text)}."
            )
        if path[0] in _WORKED_OUT:
            raise ValueError(f"A run works out its own {path[0]}, so --set cannot give that.")
        assignments.append((path, read_value(f"The value of --set {key[:100]}", value)))
    run_config.checked("--set", applied({}, assignments))
    return assignments


def applied(config: Mapping[str, Any], assignments: Assignments, task: Task | None = None) -> Any:
    """A changed copy. One entry of an option of `task` changes alone, and the others stay."""
    changed = copy.deepcopy(dict(config))
    for (*tables, key), value in assignments:
        if tables[:1] == ["options"] and len(tables) > 1 and task and tables[1] != "weights":
            own = plain_options(task).get(tables[1], {})
            changed["options"] = {tables[1]: own} | changed.get("options", {})
        table = changed
        for name in tables:
            if name == "algorithm" and isinstance(table.get(name), str):
                table[name] = {"name": table[name]}
            if table.get(name) is None or isinstance(table[name], bool):
                table[name] = {}
            if not isinstance(table := table[name], dict):
                raise ValueError(f"--set cannot look into {name}, which is no table. Set it whole.")
        if key == "algorithm" and not tables and isinstance(value, str):  # as the flag does
            value = (table[key] if isinstance(table.get(key), dict) else {}) | {"name": value}
        table[key] = value
    return changed


def check_keys(assignments: Assignments, command: str, usable: Collection[str]) -> None:
    for (key, *_), _ in assignments:
        if key not in usable:
            raise ValueError(f"{key} has no effect on {command}. Set only {', '.join(usable)}.")


def with_flags(config: Mapping[str, Any], assignments: Assignments, flags: Any) -> dict[str, Any]:
    """The flags that were given go on top of the config, and may not contradict a --set."""
    given = {name: value for name, value in flags.items() if value is not None}
    for path, value in assignments:
        if len(path) == 1 and given.get(path[0], value) != value:
            raise ValueError(f"{path[0]} is given both by a flag and by --set. Leave one out.")
    return {name: x for name, x in config.items() if x is not None} | given
