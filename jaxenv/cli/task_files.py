"""Tasks in the user's own files, named as "path/to/file.py:Name". Only a flag may name one."""

import importlib.util
import itertools
import re
import sys
import traceback
from pathlib import Path

from jaxenv._util.checks import check_name
from jaxenv.core.registry import as_task
from jaxenv.core.task import Task

# A name of its own, so that a file called "random.py" shadows nothing.
_MODULE = "jaxenv_task_file_"
_numbers = itertools.count()
_folders: set[Path] = set()


def is_task_file(text: str) -> bool:
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None and not Path(text).is_dir()


def task_if_in_file(source: str) -> Task | None:
    """The task of a FILE.py:NAME, or None for what may be a registered name."""
    if is_task_file(source):
        return load_task(source)
    if source.lower().endswith(".xml") or re.fullmatch(r"[\w./]+:\w+", source):
        raise ValueError(f"{source!r} is no task. Write one in a file, and name it FILE.py:NAME.")
    return None


def load_task(reference: str) -> Task:
    """Runs the file, with its folder last on the search path, and takes the task from it."""
    if not is_task_file(reference):
        raise ValueError(f"Expected a task as FILE.py:NAME, not {reference!r}.")
    file, _, name = reference.rpartition(":") if ".py:" in reference else (reference, "", "")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {file!r}.")
    spec = importlib.util.spec_from_file_location(f"{_MODULE}{next(_numbers)}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    _folders.add(path.parent)
    try:
        spec.loader.exec_module(module)
    except SyntaxError as error:
        raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
    if name not in vars(module):
        tasks = [key for key, found in vars(module).items() if _is_own_task(found, spec.name)]
        if not name and tasks:
            raise ValueError(f"Name the task too, as in {file}:{tasks[-1]}")
        check_name(f"task in {file}:", name, tasks)
    return as_task(vars(module)[name], reference)


def place_in_task_file(error: BaseException) -> str | None:
    """The last line of a task's file or of its neighbours that ran before `error`, if one did."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if Path(frame.f_code.co_filename).parent in _folders
    ]
    return places[-1] if places else None


def _is_own_task(found: object, module: str) -> bool:
    is_class = isinstance(found, type) and issubclass(found, Task) and found.__module__ == module
    return is_class or isinstance(found, Task)
