"""Holding Ctrl-C back until work is in a state to be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class _Hold(threading.Event):
    """A signal handler that notes the first Ctrl-C, and raises on the second."""

    def __call__(self, *_: object) -> None:
        if self.is_set():
            raise KeyboardInterrupt
        self.set()


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """A first Ctrl-C sets the event, and is raised when the outermost such block ends."""
    handler, hold = signal.getsignal(signal.SIGINT), _Hold()
    is_main_thread = threading.current_thread() is threading.main_thread()
    if handler is not signal.default_int_handler or not is_main_thread:
        yield hold
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield hold
    finally:
        signal.signal(signal.SIGINT, handler)
    if hold.is_set():
        raise KeyboardInterrupt
