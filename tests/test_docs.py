"""The documentation's examples run, and its tables are true."""

import re
from pathlib import Path

import pytest

import jaxenv

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page):
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("name", jaxenv.list_tasks())
def test_the_table_of_tasks_is_current(name):
    page, env = (ROOT / "docs" / "tasks.md").read_text(encoding="utf-8"), jaxenv.make(name)
    sizes = env.observation_spec["policy"].size, env.action_size, 1 / env.dt, env.episode_length
    assert "| `{}` | {} | {} | {:g} Hz | {} |".format(name, *sizes) in page
    for term, weight in env.task.weights.items():
        assert f"`{term}`" + ("" if weight == 1 else f" | {weight:g} |") in page.replace(
            "\u2212", "-"
        )
