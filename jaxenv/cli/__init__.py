"""The `jaxenv` command."""

import os
import sys
from collections.abc import Sequence

from jaxenv.cli.arguments import parser
from jaxenv.cli.process import keep_compiled_programs, leave_job, leave_job_soon
from jaxenv.cli.task_files import place_in_task_file

_USER_ERRORS = (
    *(ValueError, TypeError, OSError, RuntimeError, ArithmeticError, MemoryError),
    ImportError,  # of an extra
)
_MOST_CHARACTERS = 800


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. JAXENV_DEBUG=1 shows errors' tracebacks."""
    arguments = vars(parser().parse_args(argv))
    keep_compiled_programs()
    try:
        arguments.pop("command")(**arguments)
    except KeyboardInterrupt as interrupt:
        print("jaxenv: interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        leave_job_soon(130)
        return 130
    except Exception as error:
        place = place_in_task_file(error)
        if os.environ.get("JAXENV_DEBUG") == "1" or not (place or isinstance(error, _USER_ERRORS)):
            leave_job_soon(1)
            raise
        message = f"{place}: {type(error).__name__}: {error}" if place else str(error)
        print(f"jaxenv: error: {_one_line(message)}", file=sys.stderr)
        leave_job(1)
        return 1
    return 0


def _one_line(message: str) -> str:
    """Of a long one, such as a library's, the start has the cause and the end the remedy."""
    line, half = " ".join(message.split()), _MOST_CHARACTERS // 2
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:half]} ... {line[-half:]}"
