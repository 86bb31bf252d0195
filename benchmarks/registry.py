"""The tasks that tests and benchmarks of the physics run over."""

from jaxenv import list_tasks, make


def one_task_per_model() -> list[str]:
    """Registered names, without those whose compiled physics would be an earlier one's."""
    return sorted({make(name).task._attachment: name for name in list_tasks()[::-1]}.values())
