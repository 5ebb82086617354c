"""Standard streams whose reader may go away, as `tee` does on Ctrl-C, without failing the work that writes to them."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO, cast

# A closed pipe, a terminal that hung up, and a closed descriptor.
_DISCONNECTED = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


class _TolerantStream:
    """Discards what `stream` can no longer deliver. If it `holds_results`, other errors such as ENOSPC are raised."""

    def __init__(self, stream: TextIO, holds_results: bool) -> None:
        self._stream = stream
        self._holds_results = holds_results

    def write(self, text: str) -> int:
        with self._discard_on_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discard_on_failure():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _discard_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._holds_results and error.errno not in _DISCONNECTED:
                raise
            # Child processes and the flush at exit write to the same descriptor.
            _redirect_to_null(self._stream.fileno())


def get_stderr() -> TextIO:
    """Return standard error as a stream that never raises OSError."""
    return cast(TextIO, _TolerantStream(sys.stderr or _open_missing_stream(2), holds_results=False))


def tolerate_disconnection(stream: TextIO) -> TextIO:
    """Return `stream` in a form that discards its output once its reader has gone."""
    return cast(TextIO, _TolerantStream(stream, holds_results=True))


def protect_standard_streams() -> None:
    """For a command: covers all that it prints, its design file's output included."""
    sys.stdout = tolerate_disconnection(sys.stdout or _open_missing_stream(1))
    sys.stderr = get_stderr()


def _open_missing_stream(descriptor: int) -> TextIO:
    """Python sets a standard stream to None if it starts with that `descriptor` closed."""
    try:
        os.fstat(descriptor)
    except OSError:
        # Otherwise the next file to be opened would get the descriptor, and with it the output of C code.
        _redirect_to_null(descriptor)
    return io.StringIO()


def _redirect_to_null(descriptor: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    if null_descriptor != descriptor:
        os.dup2(null_descriptor, descriptor)
        os.close(null_descriptor)
