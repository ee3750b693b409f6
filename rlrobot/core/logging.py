"""The logger and console. Both write to standard error; standard output is reserved for data."""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from rich.console import Console

MIN_SIGNIFICANT_DIGITS = 3
MIN_FIXED_POINT, MAX_FIXED_POINT = 1e-3, 1e9


class _FailsafeStream:
    """A text stream that discards its output once the pipe, terminal or file behind it fails."""

    def __init__(self, get_stream: Callable[[], TextIO]) -> None:
        self._get_stream = get_stream

    def write(self, text: str) -> int:
        self._call("write", text)
        return len(text)

    def flush(self) -> None:
        self._call("flush")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get_stream(), name)

    def _call(self, method: str, *arguments: str) -> None:
        if (stream := self._get_stream()) is None:  # the process was started without it
            return
        try:
            getattr(stream, method)(*arguments)
        except OSError:
            redirect_to_null(stream)
        except ValueError:  # the stream is closed, or cannot encode the text
            pass


def _make_failsafe(get_stream: Callable[[], TextIO]) -> TextIO:
    return cast(TextIO, _FailsafeStream(get_stream))


def _get_stderr() -> TextIO:
    """Return the real `sys.stderr`, which rich replaces with a proxy during a progress bar."""
    return getattr(sys.stderr, "rich_proxied_file", sys.stderr)


# Markup is off, so that user text such as a directory named [red] is printed literally.
stderr = Console(file=_make_failsafe(_get_stderr), markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    """Prints each message to standard error, above a progress bar. It never raises an I/O error."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(record.getMessage(), soft_wrap=True)


logger = logging.getLogger("rlrobot")
logger.addHandler(_ConsoleHandler())
logger.setLevel(logging.INFO)
logger.propagate = False


def redirect_to_null(stream: TextIO) -> None:
    """Point a failed stream at the null device, so that Python's flush at exit succeeds."""
    with suppress(OSError, ValueError, AttributeError), open(os.devnull, "w") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def ignore_output_errors() -> Iterator[None]:
    """Suppress I/O errors of `sys.stdout` and `sys.stderr`, such as a closed pipe, in the block."""
    output, errors = sys.stdout, sys.stderr
    with (
        redirect_stdout(_make_failsafe(lambda: output)),
        redirect_stderr(_make_failsafe(lambda: errors)),
    ):
        yield


def format_number(value: float) -> str:
    """Format `value` with at least three significant digits, whatever its magnitude."""
    if not MIN_FIXED_POINT <= abs(value) < MAX_FIXED_POINT:
        return f"{value + 0.0:.{MIN_SIGNIFICANT_DIGITS}g}"  # adding 0.0 turns -0.0 into 0.0
    decimals = MIN_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(value)))
    return f"{value:.{max(decimals, int(abs(value) < 1000))}f}"
