"""The benchmarks run and report. Their speeds are not judged here."""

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


@pytest.mark.slow
def test_the_proof_of_a_device_passes_at_small_sizes():
    subprocess.run(
        [sys.executable, SPEED.with_name("accelerator.py"), "--small", "--out", "out"], check=True
    )
    checks = json.loads(Path("out/results.json").read_text())["checks"]
    assert [check["failure"] for check in checks] == [None] * 8
    assert Path("out/table.md").read_text().count("| ok |") == 8
