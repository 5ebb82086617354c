"""Status messages and progress of long computations, on standard error."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

from loopwright.streams import get_stderr

_INITIAL_DELAY_SECONDS = 2.0
_TERMINAL_INTERVAL_SECONDS = 0.25
_LOG_INTERVAL_SECONDS = 10.0
_IS_SUPPRESSED = ContextVar("is_progress_suppressed", default=False)


@contextmanager
def suppress_progress(condition: bool = True) -> Iterator[None]:
    """If `condition` is true, suppress the status messages and progress of the work that starts in this context."""
    token = _IS_SUPPRESSED.set(condition or _IS_SUPPRESSED.get())
    try:
        yield
    finally:
        _IS_SUPPRESSED.reset(token)


def print_status(message: str) -> None:
    if not _IS_SUPPRESSED.get():
        print(message, file=get_stderr(), flush=True)


class Progress:
    """A rate-limited progress line, overwritten at a terminal. It starts no thread, so real-time loops can use it.

    Work of `total` equal steps calls `show`. Work with named stages calls `show_stage`.
    """

    def __init__(self, title: str, total: int = 1, unit: str = "step") -> None:
        self._title = title
        self._total = total
        self._unit = unit
        self._is_suppressed = _IS_SUPPRESSED.get()
        self._is_terminal = get_stderr().isatty()
        self._start_time = monotonic()
        self._next_update_time = math.inf if self._is_suppressed else self._start_time + _INITIAL_DELAY_SECONDS
        self._line_width = 0
        self._stage = ""
        self._completed_fraction = 0.0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_terminal and self._line_width:
            self._print_line("")

    def show(self, completed_count: int) -> None:
        """Show the step count and the remaining time. Between updates this only reads the clock."""
        now = monotonic()
        if now > self._next_update_time:
            remaining_seconds = (now - self._start_time) * (self._total - completed_count) / max(completed_count, 1)
            step_text = f"{self._unit} {completed_count:,} of {self._total:,}"
            self._print_line(f"{self._title}: {step_text}, {remaining_seconds:.0f} s left")

    def show_stage(self, stage: str, completed_fraction: float) -> None:
        """Show the completed fraction of all the work, which never decreases. A new `stage` is shown immediately."""
        self._completed_fraction = max(completed_fraction, self._completed_fraction)
        if not self._is_suppressed and (stage != self._stage or monotonic() > self._next_update_time):
            self._stage = stage
            self._print_line(f"{self._title} {self._completed_fraction:4.0%} {stage}")

    def _print_line(self, line: str) -> None:
        if self._is_terminal:
            line = line.ljust(self._line_width)
        print(line, end="\r" if self._is_terminal else "\n", file=get_stderr(), flush=True)
        self._line_width = len(line)
        interval = _TERMINAL_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        self._next_update_time = monotonic() + interval
