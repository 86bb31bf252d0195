"""The package's imports point one way."""

import ast
import graphlib
from pathlib import Path

import jaxenv

ROOT = Path(jaxenv.__file__).parent
# Each may import those before it.
LAYERS = [
    *("_util", "simd", "physics", "core", "render", "sim2real", "robots", "storage", "transforms"),
    *("parallel", "rollouts", "recording", "tasks", "algorithms", "training", "exporting"),
    *("adapters", "datasets", "viewer", "testing", "", "cli", "__main__"),
]


def name_of(path):
    return ".".join(("jaxenv", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    )


PATHS = {name_of(path): path for path in ROOT.rglob("*.py")}


def imports(module):
    """Those inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(PATHS[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in PATHS else node.module for name in inner}
    return found & PATHS.keys() - {module}


GRAPH = {module: imports(module) for module in PATHS}


def layer(module):
    return LAYERS.index([*module.split("."), ""][1])


def test_no_package_imports_a_later_one():
    assert [(a, b) for a in GRAPH for b in GRAPH[a] if layer(b) > layer(a)] == []


def test_no_files_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(PATHS)


def test_the_compiler_imports_nothing_else_of_the_package():
    own = {module for module in GRAPH if module.startswith("jaxenv.simd")}
    assert set().union(*map(GRAPH.get, own)) <= own
