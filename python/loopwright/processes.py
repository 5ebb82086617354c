"""Runs external programs so that they do not outlive this process, however it ends."""

import os
import subprocess
from collections.abc import Sequence
from typing import Any

# The watchdog leads the program's process group. Its input ends when Python does, even on SIGKILL.
_WATCHDOG_COMMAND = ["/bin/sh", "-c", "read -r line; kill -TERM 0"]


def run_process(command: Sequence[Any], **options: Any) -> subprocess.CompletedProcess[Any]:
    """Run `command` as `subprocess.run`, without input. Terminate the program and its descendants on exit."""
    if os.name != "posix":
        return subprocess.run(command, stdin=subprocess.DEVNULL, **options)
    with subprocess.Popen(_WATCHDOG_COMMAND, stdin=subprocess.PIPE, process_group=0) as watchdog:
        try:
            return subprocess.run(command, stdin=subprocess.DEVNULL, process_group=watchdog.pid, **options)
        finally:
            # Closing the pipe is not enough: a forked copy of Python may hold it open.
            watchdog.communicate(b"\n")
