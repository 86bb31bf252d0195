"""The user's own tasks and algorithms, as "path/to/file.py:Name". Only a flag may name one."""

import importlib.util
import itertools
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from jaxenv._util.checks import check_name, shown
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
    return as_task(_load(reference, "task", Task), reference)


def load_algorithm(reference: str) -> Any:
    """An `Algorithm`, or its class with every setting at its default."""
    from jaxenv.algorithms.base import Algorithm

    found = _load(reference, "algorithm", Algorithm)
    found = found() if isinstance(found, type) and issubclass(found, Algorithm) else found
    if not isinstance(found, Algorithm):
        raise TypeError(f"{reference} must be a jaxenv.Algorithm or its class, not {shown(found)}.")
    return found


def _load(reference: str, what: str, kind: type) -> Any:
    """Runs the file, with its folder last on the search path, and takes the name from it."""
    if not is_task_file(reference):
        raise ValueError(f"Expected the {what} as FILE.py:NAME, not {reference!r}.")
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
        names = [key for key, found in vars(module).items() if _is_own(found, kind, spec.name)]
        if not name and names:
            raise ValueError(f"Name the {what} too, as in {file}:{names[-1]}")
        check_name(f"{what} in {file}:", name, names)
    return vars(module)[name]


def place_in_task_file(error: BaseException) -> str | None:
    """The last line of a task's file or of its neighbours that ran before `error`, if one did."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if Path(frame.f_code.co_filename).parent in _folders
    ]
    return places[-1] if places else None


def _is_own(found: object, kind: type, module: str) -> bool:
    is_class = isinstance(found, type) and issubclass(found, kind) and found.__module__ == module
    return is_class or isinstance(found, kind)
