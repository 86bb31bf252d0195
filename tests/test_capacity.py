"""A batch that memory cannot hold is refused, with a size that does fit."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from toys import KEY, Puck, idle, small

import jaxenv
from jaxenv.cli import main
from jaxenv.parallel import capacity

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

CALLS = {
    "rollout": lambda env, n: jaxenv.rollout(env, idle, KEY, num_envs=n, num_steps=20),
    "evaluate": lambda env, n: jaxenv.evaluate(env, idle, KEY, episodes=n),
    "record": lambda env, n: jaxenv.record(env, idle, KEY, num_envs=n, max_envs=1),
    "train": lambda env, n: jaxenv.train(
        env, small("ppo", num_envs=n), total_steps=1, progress=False, eval_episodes=0
    ),
}


def _suggested(message):
    return int(re.search(r"=([\d_]+) would fit", str(message))[1])


@pytest.mark.parametrize("call", CALLS)
def test_the_suggested_count_is_accepted(call, monkeypatch):
    monkeypatch.setattr(capacity, "_host_bytes", lambda: 2**24)
    env = jaxenv.make(Puck())
    with pytest.raises(MemoryError, match="1_000_000_000 needs at least") as refusal:
        CALLS[call](env, 10**9)
    assert not list(Path().iterdir())
    assert _suggested(refusal.value) > 100
    CALLS[call](env, _suggested(refusal.value))


@pytest.mark.parametrize(
    "config",
    [
        {"algorithm": {"name": "sac", "buffer_size": 1e13}},
        {"algorithm": {"name": "sac", "batch_size": 2**28}},
        {"algorithm": {"name": "grpo", "batch_size": 2**31 - 1}},
        {"algorithm": {"name": "grpo", "num_envs": 2**30}},
        {"eval_episodes": 2**31 - 1},
    ],
)
def test_the_command_refuses_in_one_line_and_makes_no_folder(config, capsys):
    Path("big.json").write_text(json.dumps(config))
    assert main(["train", "humanoid-walk", "--config", "big.json"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert _suggested(line) > 1000
    assert not Path("runs").exists()


def test_the_compiler_is_asked_about_what_shapes_do_not_show(monkeypatch):
    def hungry(obs, key):
        return jnp.sort(jax.random.normal(key, (2**14,)))[:1]

    monkeypatch.setattr(capacity, "_host_bytes", lambda: 2**24)
    env, sizes = jaxenv.make(Puck()), {"num_envs": 2048, "num_steps": 2}
    jaxenv.rollout(env, idle, KEY, **sizes)
    with pytest.raises(MemoryError, match="num_envs=2_048") as refusal:
        jaxenv.rollout(env, hungry, KEY, **sizes)
    assert _suggested(refusal.value) * 4 * 2**14 < 2**24


def test_a_rollout_inside_a_program_may_drop_what_would_not_fit(monkeypatch):
    monkeypatch.setattr(capacity, "_host_bytes", lambda: 2**20)
    env = jaxenv.autoreset(jaxenv.make(Puck()))

    def ends():
        return jaxenv.rollout(env, idle, KEY, num_envs=256, num_steps=200)[1].done.sum()

    with pytest.raises(MemoryError):
        ends()
    assert jax.jit(ends)() >= 256


GROWTH = """
import re, sys, jax, jaxenv
from pathlib import Path
jaxenv.parallel.capacity._host_bytes = lambda: 2**30
env = jaxenv.autoreset(jaxenv.make("cheetah-run", engine=sys.argv[1]))

def peak_after(count):
    policy, key = jaxenv.random_policy(env), jax.random.key(0)
    jax.block_until_ready(jaxenv.rollout(env, policy, key, num_envs=count, num_steps=2))
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

before = peak_after(2)
try:
    peak_after(10**8)
except MemoryError as error:
    print((peak_after(int(re.search(r"=([0-9_]+) would", str(error))[1])) - before) / 2**30)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's peak from /proc")
def test_the_suggested_count_really_fits(engine):
    share = float(subprocess.check_output([sys.executable, "-c", GROWTH, engine]))
    assert 0.05 < share < 1
