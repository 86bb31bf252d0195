import runpy
import subprocess
import types
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
TINY = "PICTURE = {'width': 160, 'height': 120}\n"
FEW = "num_envs=16, unroll=12, hidden=(16,)"

# By notebook: small sizes, what must hold at its end, and its counts of videos and plots.
TRIALS = {
    "1_tour": ("NUM_ENVS, NUM_STEPS = 8, 50", "episode.length == 50 and done.any()", 1, 2),
    "2_quadruped": (
        f"ALGORITHM, TOTAL_STEPS, EPISODE_LENGTH = jaxenv.PPO({FEW}), 384, 30",
        "(folder / 'policy.onnx').exists()",
        *(1, 2),
    ),
    "3_grpo_and_ppo": (
        f"ALGORITHMS = dict(PPO=jaxenv.PPO({FEW}), GRPO=jaxenv.GRPO({FEW}, batch_size=64))\n"
        "TOTAL_STEPS, EPISODE_LENGTH = 384, 50",
        "advantages.any() and runs['GRPO'].step == runs['PPO'].step",
        *(2, 2),
    ),
    "4_own_task": (
        "NUM_WEIGHTS, ITERATIONS = 2, 100",
        "abs(places[0, -1] - env.reset(key).buffers.goal) < 0.1 < abs(swings[0]).max() "
        "> 2 * abs(swings[1]).max()",
        *(2, 2),
    ),
}


def test_the_notebooks_share_the_install_cell_and_hold_no_outputs():
    tidied = runpy.run_path(str(FOLDER / "tidy.py"))["tidied"]
    assert [path.stem for path in NOTEBOOKS] == list(TRIALS)
    for path in NOTEBOOKS:
        assert path.read_text(encoding="utf-8") == tidied(path), "Run python notebooks/tidy.py"


@pytest.mark.parametrize(
    ("installed", "has_gpu", "extras", "pins"),
    [
        ({"jax": "0.11.0", "jaxlib": "0.11.0"}, True, "", ["jax==0.11.0", "jaxlib==0.11.0"]),
        ({"jax": "0.7.2", "jaxlib": "0.7.2"}, True, ",cuda", []),
        ({}, False, "", []),
        (
            {"numpy": "2.1.3", "pillow": "9.0", "numba": "0.61"},
            False,
            "",
            ["numpy==2.1.3", "numba"],
        ),
    ],
)
def test_the_install_cell_leaves_what_is_loaded_alone(
    installed, has_gpu, extras, pins, monkeypatch
):
    def distributions(name):
        return [types.SimpleNamespace(version=installed[name])] if name in installed else []

    commands = []
    monkeypatch.setattr(metadata, "distributions", distributions)
    monkeypatch.setattr("shutil.which", lambda name: has_gpu)
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command[5:]))
    monkeypatch.delenv("TPU_ACCELERATOR_TYPE", raising=False)
    monkeypatch.chdir(FOLDER)
    source = runpy.run_path("install_cell.py")["SOURCE"] or ROOT.resolve().as_uri()
    assert commands == [[f"jaxenv[export,viewer{extras}] @ {source}", *pins]]


@pytest.mark.parametrize("upload", ["jaxenv-1.0-py3-none-any.whl", "main/jaxenv/py.typed"])
def test_the_install_cell_finds_an_uploaded_wheel_or_a_clone(upload):
    source = runpy.run_path(str(FOLDER / "install_cell.py"))["source"]
    with pytest.raises(SystemExit, match="Upload"):
        source()
    Path(upload).parent.mkdir(parents=True, exist_ok=True)
    Path(upload).touch()
    assert source() == Path(upload.split("/")[0]).absolute().as_uri()


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run(path):
    import nbclient
    import nbformat

    sizes, claim, videos, plots = TRIALS[path.stem]
    notebook = nbformat.read(path, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    parameters.source += f"\n{TINY}{sizes}"
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {claim}"))
    nbclient.execute(notebook)
    shown = [x.get("data", {}) for cell in notebook.cells for x in cell.get("outputs", ())]
    pages = [data.get("text/html", "") for data in shown]
    assert sum("<video" in page or "<iframe" in page for page in pages) == videos
    assert sum("image/png" in data for data in shown) == plots
