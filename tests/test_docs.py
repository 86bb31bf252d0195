"""The documentation's examples run, and its tables are true."""

import re
import runpy
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import jaxenv
from jaxenv.testing.bench import one_task_per_model

ROOT = Path(__file__).parent.parent
MAKER = runpy.run_path(str(ROOT / "docs" / "make_tasks.py"))
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page):
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "example"})


def test_the_page_of_tasks_is_current():
    assert (ROOT / "docs" / "tasks.md").read_text(encoding="utf-8") == MAKER["page"]()
    pictures = set((ROOT / "docs" / "pictures").iterdir())
    assert pictures == set(map(MAKER["picture_path"], jaxenv.list_tasks()))


@pytest.mark.slow
@pytest.mark.parametrize("name", one_task_per_model())
def test_the_picture_of_each_model_is_current(name, quick_compiles):
    stored = np.asarray(PIL.Image.open(MAKER["picture_path"](name)), float)
    # Sharp edges lose a little to JPEG.
    assert (np.abs(stored - MAKER["picture"](name)).max(axis=-1) > 60).mean() < 0.003
