"""Holding Ctrl-C back until work is in a state to be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """A first Ctrl-C sets the event, and is raised when the block ends. A second is not held."""
    pressed = threading.Event()
    is_ours_to_take = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_ours_to_take or threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def hold(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Also in place of an error: a terminal's Ctrl-C stops ffmpeg too, which then fails.
        if pressed.is_set():
            raise KeyboardInterrupt
