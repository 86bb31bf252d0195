"""A Viser server that prints nothing, and is reached only where it was told to listen."""

import contextlib
import socket
from collections.abc import Iterator

import rich
import viser

from jaxenv._util.config import check_count

LOOPBACK = "127.0.0.1"


class _Server(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Viser would open a public tunnel for any page that asks."""


@contextlib.contextmanager
def serving(host: str = LOOPBACK, port: int = 0) -> Iterator[viser.ViserServer]:
    """On `port`, or on any free one if that is taken."""
    port = _free(host, port)
    with _quiet():
        server = _Server(host, port, verbose=False)
    try:
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        yield server
    finally:
        with _quiet():
            server.stop()


def check_address(host: str, port: int) -> None:
    """Viser would wait for ever for an address that it cannot have."""
    if check_count("port", port, least=0) > 65535:
        raise ValueError(f"port must be at most 65535, not {port}.")
    try:
        _listen(host, 0)
    except (OSError, UnicodeError) as error:
        raise ValueError(
            f"Cannot listen on the host {host!r}: {error}. Give an address of this machine."
        ) from None


def _free(host: str, port: int) -> int:
    check_address(host, port)
    try:
        _listen(host, port)
    except OSError:
        return 0
    return port


def _listen(host: str, port: int) -> None:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    socket.create_server(address, family=family).close()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    console = rich.get_console()
    was_quiet, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = was_quiet
