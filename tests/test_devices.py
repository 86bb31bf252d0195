"""Envs split over devices and processes. JAX fixes its devices at its start, so each test is a
new process: `on_devices.py` with four virtual ones, or the command as two tasks of a SLURM job."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jaxenv
from jaxenv.cli import main

HERE = Path(__file__).parent
CONFIG = {
    "task": "cartpole-classic",
    "options": {"episode_length": 100},
    # The run's length depends on timing, so its score must settle and not swing as at the preset.
    "algorithm": {"num_envs": 32, "unroll": 32, "minibatches": 4, "hidden": [32], "epochs": 4}
    | {"learning_rate": 1e-3, "target_kl": 0.0, "gae_lambda": 0.95},
    "eval_video": {"width": 64, "height": 48, "every_steps": 10**9},
    "eval_every_steps": 10_240,
    "checkpoint_every_steps": 5120,
}


def _devices(count):
    return os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["simd", "mujoco", "mjx"])
def test_four_virtual_devices(engine):
    command = [sys.executable, "-m", "pytest", HERE / "on_devices.py", "-qm", "", "-k", engine]
    done = subprocess.run(command, env=_devices(4), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--devices", "64"], "devices is 64, but JAX finds"),
        (["--devices", "some"], "expected a count or 'all'"),
    ],
)
def test_devices_that_are_not_there_are_refused(flags, message, capsys):
    try:
        status = main(["train", "cartpole-classic", *flags])
    except SystemExit as exit_:
        status = exit_.code
    assert status
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.fixture
def job():
    """Starts Python twice, as `srun` would on this machine."""
    started = []

    def start(*arguments, devices=2):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        shared = _devices(devices) | {
            "JAX_COORDINATOR_ADDRESS": address,
            "JAX_COORDINATOR_BIND_ADDRESS": address,
            "SLURM_JOB_ID": "1",
            "SLURM_STEP_NODELIST": "127.0.0.1",
            "SLURM_NTASKS": "2",
        }
        for rank in "01":
            env = shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen([sys.executable, *arguments], env=env, **pipes))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def _wait_for_a_checkpoint(processes, after=0):
    deadline = time.monotonic() + 300
    while (step := _saved_step()) <= after:
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return step


def _saved_step():
    return max((int(x.name[7:]) for x in Path("run/checkpoints").glob("resume_*")), default=0)


RESUME = """
import jax, jaxenv, numpy, sys
jax.distributed.initialize()
rows = []
run = jaxenv.resume("run", total_steps=int(sys.argv[1]), callback=rows.append)
numpy.savez(f"process{jax.process_index()}", len(rows), *jax.tree.leaves((run.policy, run.value)))
try:
    jaxenv.train(run.env, jaxenv.PPO(num_envs=4), out="run", devices="all")
except FileExistsError as error:
    print(error)
"""


@pytest.mark.slow
def test_two_processes_learn_as_one_and_resume_after_a_kill_and_a_ctrl_c(job):
    Path("config.json").write_text(json.dumps(CONFIG))
    train = ("-m", "jaxenv", "train", "--distributed", "--steps", "1e9")
    first, second = job(*train, "--config", "config.json", "--out", "run", devices=1)
    _wait_for_a_checkpoint([first, second])
    second.kill()
    assert "jaxenv: error:" in first.communicate(timeout=90)[1]
    assert first.returncode == 1

    step = _saved_step()
    first, second = job(*train, "--resume", "run")
    _wait_for_a_checkpoint([first, second], after=step)
    second.send_signal(signal.SIGINT)
    assert "--resume run --distributed" in first.communicate(timeout=90)[1]
    assert "step" not in second.communicate(timeout=90)[1]
    assert first.returncode == second.returncode == 130

    total = _saved_step() + 122_880
    for process in job("-c", RESUME, str(total), devices=1):
        printed, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        assert "'run' is not empty" in printed  # which only the first process found out
    (rows, *weights), (no_rows, *replicas) = (np.load(f"process{i}.npz").values() for i in "01")
    assert rows > 0 == no_rows
    for weight, replica in zip(weights, replicas, strict=True):
        np.testing.assert_array_equal(weight, replica)
    metrics = jaxenv.load_run("run").metrics
    steps = [row["step"] for row in metrics]
    assert steps == sorted(set(steps))
    assert steps[-1] == total
    assert metrics[-1]["eval/length"] > 90  # a random policy lasts about 25 steps
    assert len(list(Path("run/videos").iterdir())) == 1

    alone = jaxenv.resume("run", devices=1, total_steps=total + 1024, progress=False)
    assert alone.metrics[-1]["eval/length"] > 90


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mujoco", "mjx"])  # the test above is on simd
def test_two_processes_train_on_the_other_engines(job, engine):
    algorithm = {"num_envs": 4, "unroll": 8, "minibatches": 1, "epochs": 1, "hidden": [8]}
    config = {"task": "pendulum-swingup", "algorithm": algorithm, "eval_episodes": 0, "out": "run"}
    Path("config.json").write_text(json.dumps(config))
    flags = "--config", "config.json", "--steps", "64", "--engine", engine, "--distributed"
    for process in job("-m", "jaxenv", "train", *flags, devices=1):
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
    assert jaxenv.load_run("run").step == 64


STUCK = """
import pathlib, time, jax, jaxenv

class Stuck(type(jaxenv.make("cartpole-classic").task)):
    def scene(self):
        pathlib.Path(f"joined{jax.process_index()}").touch()
        time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_process_that_is_told_to_stop_does_not_wait_for_the_other(job, sent, status):
    Path("stuck.py").write_text(STUCK)
    _, second = job("-m", "jaxenv", "train", "stuck.py:Stuck", "--distributed", devices=1)
    deadline = time.monotonic() + 120
    while not Path("joined1").exists():
        assert second.poll() is None, second.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.1)
    second.send_signal(sent)
    assert second.wait(timeout=90) == status


def test_distributed_outside_a_job_says_how_to_start_one():
    env = {k: x for k, x in _devices(1).items() if not k.startswith(("SLURM", "OMPI", "KUBE"))}
    command = [sys.executable, "-m", "jaxenv", "train", "cartpole-classic", "--distributed"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, list(Path().iterdir())) == (1, [])
    assert "srun" in line
