"""The documentation's examples run, and its tables are true."""

import re
import runpy
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from registry import one_task_per_model

import jaxenv

ROOT = Path(__file__).parent.parent
MAKER = runpy.run_path(str(ROOT / "docs" / "make_tasks.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in PAGES
    if page.name != "own-robot.md"  # its blocks are files, which test_own_tasks.py runs
    and (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page):
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "example"})


@pytest.mark.slow
def test_the_page_of_tasks_is_current():
    assert (ROOT / "docs" / "tasks.md").read_text(encoding="utf-8") == MAKER["page"]()
    pictures = set((ROOT / "docs" / "pictures").iterdir())
    assert pictures == set(map(MAKER["picture_path"], jaxenv.list_tasks()))


@pytest.mark.parametrize("name", ["api", "features"])
def test_a_generated_page_is_current(name):
    page = runpy.run_path(str(ROOT / "docs" / f"make_{name}.py"))["page"]()
    assert (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


@pytest.mark.slow
@pytest.mark.parametrize("name", one_task_per_model())
def test_the_picture_of_each_model_is_current(name, quick_compiles):
    stored = np.asarray(PIL.Image.open(MAKER["picture_path"](name)), float)
    # Sharp edges lose a little to JPEG.
    assert (np.abs(stored - MAKER["picture"](name)).max(axis=-1) > 60).mean() < 0.003
