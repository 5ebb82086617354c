"""Runs a command in the test's own process, which saves a second or two of imports."""

import json
import os
import signal
import sys
import tempfile
import warnings
from contextlib import ExitStack
from unittest import mock

from loopwright import cli

COMMAND = [sys.executable, "-m", "loopwright"]


def run_command(*arguments, code=0, piped="", env=()):
    """Return the JSON object and standard error, and assert the exit `code`. Restores the process's state."""
    with ExitStack() as stack:
        stdin_file, stdout_file, stderr_file = (
            stack.enter_context(tempfile.TemporaryFile("w+", 1, "utf-8")) for _ in range(3)
        )
        stdin_file.write(piped)
        stdin_file.seek(0)
        for descriptor, file in ((1, stdout_file), (2, stderr_file)):
            saved_descriptor = os.dup(descriptor)
            stack.callback(os.close, saved_descriptor)
            stack.callback(os.dup2, saved_descriptor, descriptor)
            os.dup2(file.fileno(), descriptor)
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, signal_number, signal.getsignal(signal_number))
        argv = ["loopwright", *map(str, arguments), "--json"]
        streams = {"stdin": stdin_file, "stdout": stdout_file, "stderr": stderr_file}
        stack.enter_context(mock.patch.multiple(sys, argv=argv, path=list(sys.path), **streams))
        stack.enter_context(mock.patch.object(warnings, "formatwarning"))
        stack.enter_context(mock.patch.dict(os.environ, env))
        try:
            cli.main()
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
        for file in (stdout_file, stderr_file):
            file.seek(0)
        stdout_text = stdout_file.read()
        stderr_text = stderr_file.read()
    assert exit_code == code, stderr_text
    return json.loads(stdout_text), stderr_text
