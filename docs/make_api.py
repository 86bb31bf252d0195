"""Writes api.md from the signatures and docstrings of all that is public.

python docs/make_api.py
"""

import ast
import dataclasses
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxenv import Task
from jaxenv._util.files import replace_text

ROOT = Path(__file__).parent.parent
MODULES = (
    "jaxenv",
    "jaxenv.algorithms",
    "jaxenv.sim2real",
    "jaxenv.robots",
    "jaxenv.testing",
    "jaxenv.adapters",
    *(f"jaxenv.adapters.{name}" for name in ("gymnasium", "rsl_rl", "skrl", "brax")),
    "jaxenv.tasks",
)
HEAD = """# API reference

What is listed here is public. Each entry has the first paragraph of its docstring; `help()` and the
linked source add each argument's meaning, shape and unit. Every task has the fields of `Task` too.
`python docs/make_api.py` writes this page.
"""

Definition = ast.FunctionDef | ast.ClassDef


def parsed(module: str) -> tuple[Path, ast.Module]:
    """Read and not imported, since the adapters need their extras."""
    path = Path(*module.split("."))
    path = path / "__init__.py" if (ROOT / path).is_dir() else path.with_suffix(".py")
    return path, ast.parse((ROOT / path).read_text(encoding="utf-8"))


def public_names(module: str) -> list[str]:
    assignments = (node for node in parsed(module)[1].body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(x.value) for x in assignments if "__all__" in ast.unparse(x))


def definition(module: str, name: str) -> tuple[Path, Definition] | None:
    path, tree = parsed(module)
    for node in tree.body:
        if isinstance(node, Definition) and node.name == name:
            return path, node
    found = getattr(importlib.import_module(module), name)
    home = getattr(found, "__module__", None) if callable(found) else None
    return definition(home, name) if home in sys.modules else None


def summary(node: Definition) -> str:
    return " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())


def call(function: ast.FunctionDef) -> str:
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return ""
    arguments = function.args
    arguments.args = [x for x in arguments.args if x.arg not in ("self", "cls")]
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"({ast.unparse(arguments)})"


def field_names(path: Path, name: str) -> list[str]:
    found = getattr(importlib.import_module(".".join(path.with_suffix("").parts)), name)
    common = () if found is Task or not issubclass(found, Task) else Task.__dataclass_fields__
    return [x.name for x in dataclasses.fields(found) if x.name[0] != "_" and x.name not in common]


def entry(path: Path, node: Definition) -> Iterator[str]:
    name = f"[`{node.name}`](../{path.as_posix()})"
    if isinstance(node, ast.FunctionDef):
        yield f"- {name}`{call(node)}`: {summary(node)}"
        return
    functions = (x for x in node.body if isinstance(x, ast.FunctionDef))
    methods = {x.name: x for x in functions if ".setter" not in ast.unparse(x)}
    arguments = f"`{call(methods['__init__'])}`" if "__init__" in methods else ""
    yield f"- {name}{arguments}: {summary(node)}"
    if not arguments and (fields := field_names(path, node.name)):
        yield f"  - Fields: `{'`, `'.join(fields)}`."
    for name, method in methods.items():
        is_override = path.parts[1] == "algorithms" and not summary(method)
        if name[0] != "_" and path.parts[1] != "tasks" and not is_override:
            yield f"  - `{name}{call(method)}`: {summary(method)}".removesuffix(": ")


def page() -> str:
    lines = [HEAD.rstrip()]
    for module in MODULES:
        lines += ["", f"## `{module}`", ""]
        found = {name: definition(module, name) for name in public_names(module)}
        lines += [line for place in found.values() if place for line in entry(*place)]
        if others := [f"`{name}`" for name, place in found.items() if not place]:
            lines.append(f"- Also: {', '.join(others)}.")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    replace_text(ROOT / "docs" / "api.md", page())
