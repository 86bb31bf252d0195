"""The `jaxenv` command."""

import os
import sys
from collections.abc import Sequence

from jaxenv.cli.arguments import parser

_USER_ERRORS = (ValueError, TypeError, OSError, RuntimeError, ArithmeticError)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. JAXENV_DEBUG=1 shows errors' tracebacks."""
    arguments = vars(parser().parse_args(argv))
    try:
        arguments.pop("command")(**arguments)
    except KeyboardInterrupt:
        print("jaxenv: interrupted.", file=sys.stderr)
        return 130
    except _USER_ERRORS as error:
        if os.environ.get("JAXENV_DEBUG") == "1":
            raise
        print(f"jaxenv: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    return 0
