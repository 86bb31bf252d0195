"""The policies that ship in the package, each as a run folder with only its best agent."""

from pathlib import Path

from jaxenv._util.checks import check_name
from jaxenv.training.run import Run, load_run

FOLDER = Path(__file__).parents[1] / "policies"


def list_pretrained() -> list[str]:
    """The tasks that ship with a trained policy, sorted."""
    return sorted(path.parent.name for path in FOLDER.glob("*/config.json"))


def load_pretrained(task: str, *, engine: str | None = None) -> Run:
    """The policy that ships for `task`, with the env that it was trained on."""
    return load_run(folder_of(task), engine=engine)


def folder_of(task: str) -> Path:
    check_name("task with a trained policy", task, list_pretrained())
    return FOLDER / task
