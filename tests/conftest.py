import signal

import jax
import pytest

# A shell's background job begins with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=["mujoco", pytest.param("mjx", marks=pytest.mark.slow)])
def engine(request):
    return request.param
