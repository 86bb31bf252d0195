"""The speed benchmark runs and reports. Its figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

SPEED = Path(__file__).parent.parent / "benchmarks" / "speed.py"


@pytest.mark.slow
def test_the_speed_benchmark_writes_its_report_and_overwrites_none():
    command = [sys.executable, SPEED, "cartpole-balance", "--only", "mujoco", "bare-mujoco"]
    command += ["--batches", "256", "--seconds", "0.1", "--out", "out"]
    subprocess.run(command, check=True)
    results = json.loads(Path("out/results.json").read_text())
    ours, bare = (row["steps_per_second"] for row in results["sweep"])
    assert f"| `cartpole-balance` | {ours / bare:.2f} |" in Path("out/table.md").read_text()
    assert (results["format_version"], PIL.Image.open("out/speed.png").format) == (1, "PNG")
    assert "out exists" in subprocess.run(command, capture_output=True, text=True).stderr
