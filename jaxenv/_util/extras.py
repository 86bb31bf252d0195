"""Packages that only some features need."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    """For a block of imports, whose failure then names the extra that has the packages."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f'{feature} needs an extra: pip install "jaxenv[{extra}]" ({error}).'
        ) from error
