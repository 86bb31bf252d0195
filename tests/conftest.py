import gc
import os
import signal
import time
from pathlib import Path

import jax
import pytest

# A shell's background job begins with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Most of the tests' time is XLA's compiling, which these flags cut to a quarter. Later versions
# may not know them, so CI's newest Python tests the compiler that users get.
_COMPILE_FLAGS = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
)
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", _COMPILE_FLAGS)
# The command would keep programs in the home folder.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
jax.config.update("jax_enable_compilation_cache", False)
# Tracing makes millions of small objects, and lowering a traceback for each operation.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

_DEADLINE = int(os.environ.get("JAXENV_TEST_DEADLINE", 0))  # in seconds since 1970


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """With a deadline each run begins elsewhere, so that no test is always left out."""
    first = _DEADLINE % max(len(items), 1)
    items[:] = items[first:] + items[:first]


def pytest_runtest_setup():
    if _DEADLINE and time.time() > _DEADLINE:
        pytest.skip("NOT RUN: the time was up")


@pytest.fixture
def quick_compiles(request):
    """For tests that compile much and run little."""
    runs_long = request.node.get_closest_marker("runs_long")
    jax.config.update("jax_disable_most_optimizations", not runs_long)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def no_curves(monkeypatch):
    """For short runs, whose plot takes as long as their learning."""
    monkeypatch.setattr("jaxenv.training.log.Log.plot", lambda self: None)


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


@pytest.fixture(params=["mujoco", "simd", pytest.param("mjx", marks=pytest.mark.slow)])
def engine(request):
    return request.param
