"""The command line's entry point: runs a command, and reports its errors and warnings."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from exactknn._cli.arguments import parse_arguments
from exactknn._runtime.system import is_broken_pipe


def _print_diagnostic(severity: str, message: object) -> None:
    print(f"exactknn: {severity}:", *str(message).splitlines(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    options = parse_arguments(argv)
    # Arrow's default allocator reserves memory up to the process's limit, so the search fails.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not cover a file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="default", category=RuntimeWarning):
            warnings.showwarning = lambda message, *_, **__: _print_diagnostic("warning", message)
            options.pop("run")(**options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if is_broken_pipe(error):  # The reader exited. Redirect, as Python flushes on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        _print_diagnostic(
            "error", f"{error.filename}: {error.strerror}" if error.filename else error
        )
        return 1
    except (ValueError, TypeError, MemoryError, ModuleNotFoundError) as error:
        _print_diagnostic("error", str(error) or "out of memory")
        return 1
    return 0
