"""Copies install_cell.py into each notebook, and strips their outputs.

python notebooks/tidy.py
"""

import json
from pathlib import Path

from jaxenv._util.files import replace_text

FOLDER = Path(__file__).parent


def tidied(path: Path) -> str:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    install, *_ = code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    install["source"] = (FOLDER / "install_cell.py").read_text().rstrip().splitlines(keepends=True)
    for cell in code:
        cell |= {"execution_count": None, "outputs": []}
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for path in FOLDER.glob("*.ipynb"):
        replace_text(path, tidied(path))
