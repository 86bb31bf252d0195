"""Settings of the whole process, which a command may make and a library must not."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

import jax

_MOST_CACHED_BYTES = 2**30
_SECONDS_TO_MISS_A_PROCESS = 30
_SECONDS_TO_LEAVE_TOGETHER = 10


def keep_compiled_programs() -> None:
    """Turns JAX's persistent cache on, unless the user has placed it or turned it off."""
    config: Any = jax.config
    if config.jax_compilation_cache_dir is not None or not config.jax_enable_compilation_cache:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxenv", "xla")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # what it holds is run
    except (OSError, RuntimeError):
        return
    if os.access(folder, os.W_OK):
        config.update("jax_compilation_cache_dir", str(folder))
        if config.jax_compilation_cache_max_size < 0:
            config.update("jax_compilation_cache_max_size", _MOST_CACHED_BYTES)


def join_job() -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_SECONDS_TO_MISS_A_PROCESS)
    except ValueError as error:
        raise ValueError(
            f"--distributed found no job to join: {error} Start the command with srun or mpirun, "
            "or on every host of a TPU slice. For one machine's devices use --devices all."
        ) from error


def leave_job(status: int) -> None:
    """Exits at once if in a job. At a usual exit JAX waits minutes for processes that are gone."""
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def leave_job_soon(status: int) -> None:
    """Allows a usual exit, which only works if the other processes are leaving too."""
    if jax.distributed.is_initialized():
        timer = threading.Timer(_SECONDS_TO_LEAVE_TOGETHER, leave_job, [status])
        timer.daemon = True
        timer.start()
