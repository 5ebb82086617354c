"""Runs a command line: sets up the streams and signals, and converts exceptions to messages and exit codes."""

import errno
import io
import signal
import sys
import warnings

import typer

from loopwright import design_file
from loopwright.cli.output import INTERRUPTED_EXIT_CODE, Output
from loopwright.errors import Keyword, LoopwrightError
from loopwright.interrupts import STOP_SIGNALS, interruptible
from loopwright.streams import protect_standard_streams

_ADVICE_BY_ERRNO = {
    errno.ENOSPC: "Free disk space, or write elsewhere with -o.",
    errno.EROFS: "Write elsewhere with -o.",
    errno.EEXIST: "-o must be a directory, not a file.",
}


def run_commands(app: typer.Typer, program_name: str) -> None:
    """Run the command in `sys.argv`, with an Output as its context's `obj`."""
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A signal name that the console cannot encode must not fail a command whose work is complete.
        sys.stdout.reconfigure(errors="backslashreplace")
    protect_standard_streams()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    output = Output(as_json="--json" in arguments and not {"--help", "-h"} & set(arguments))
    # So that a terminated run saves its partial results, as after Ctrl-C.
    for signal_number in STOP_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    try:
        interruptible(app.__call__)(arguments, prog_name=program_name, obj=output)
    except KeyboardInterrupt:
        output.exit_with_error("Interrupted.", INTERRUPTED_EXIT_CODE)
    except SystemExit as system_exit:
        if system_exit.code == INTERRUPTED_EXIT_CODE:
            output.exit_with_error("Interrupted.", INTERRUPTED_EXIT_CODE)
        if system_exit.code and not output.has_result:
            output.print_result({"error": "The command line is invalid; see standard error."})
        raise
    except Exception as error:
        message = design_file.format_error_with_line(error) or _describe_error(error)
        if message is None:
            output.print_result({"error": f"Internal error in Loopwright: {error!r}"})
            raise
        output.exit_with_error(message)


def _describe_error(error: Exception) -> str | None:
    """Return the message for the user, or None for an internal error, which needs its traceback."""
    if isinstance(error, LoopwrightError):
        return "".join(f"--{part.name}" if isinstance(part, Keyword) else str(part) for part in error.args)
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Shorten the run or the log."
    if isinstance(error, OSError) and error.strerror:
        prefix = f"{error.filename}: " if error.filename else ""
        return f"{prefix}{error.strerror}. {_ADVICE_BY_ERRNO.get(error.errno or 0, '')}".rstrip()
    return str(error) if isinstance(error, OSError) else None
