import gc
import os
import signal
from pathlib import Path

import jax
import pytest

# A shell's background job begins with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Most of the tests' time is XLA's compiling, and its older code generator takes half as long.
# Later versions may not know the flag, so CI's newest Python tests the generator that users get.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# Tracing makes millions of small objects, and lowering a traceback for each operation.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.fixture
def quick_compiles():
    """For tests that compile much and run little."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _within_the_limit_on_mappings():
    """Each compiled kernel is a few memory mappings, and XLA crashes at Linux's 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=["mujoco", pytest.param("mjx", marks=pytest.mark.slow)])
def engine(request):
    return request.param
