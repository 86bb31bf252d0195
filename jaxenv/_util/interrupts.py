"""Holding Ctrl-C and SIGTERM back until work is in a state to be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Hold(threading.Event):
    """A signal handler that notes the first signal, and `gives_way` to a Ctrl-C after it."""

    is_terminated, gives_way = False, True

    def __call__(self, number: int, _frame: object) -> None:
        self.is_terminated |= number == signal.SIGTERM
        if self.is_set() and self.gives_way and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.set()


@contextlib.contextmanager
def deferred_interrupt(*others: signal.Signals) -> Iterator[Hold]:
    """A first Ctrl-C sets the event, and takes effect when the outermost such block ends.

    So does SIGTERM if it is among `others`. A signal with a handler of the user's is left alone.
    """
    hold, is_main_thread = Hold(), threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, *others):
            if is_main_thread and signal.getsignal(number) is _DEFAULT_HANDLERS[number]:
                stack.callback(signal.signal, number, signal.signal(number, hold))
        yield hold
    if hold.is_terminated:
        signal.raise_signal(signal.SIGTERM)
    if hold.is_set():
        raise KeyboardInterrupt


class _Terminated(BaseException):
    pass


def _unwind(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM ends the process as ever, but only once the block has cleaned up."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    try:
        signal.signal(signal.SIGTERM, _unwind)
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_IGN:
            signal.raise_signal(signal.SIGTERM)
