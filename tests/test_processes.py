"""No process that Loopwright starts outlives it."""

import os
import select
import signal
import subprocess
import sys

import pytest

from loopwright.processes import run_process

# Every descendant inherits standard output, so the pipe ends only once all of them have exited.
BUILD_PROGRAM = """
import signal
from loopwright.processes import run_process
signal.signal(signal.SIGINT, signal.default_int_handler)
run_process(["sh", "-c", "sleep 100 & echo started; wait"])
"""
CAMPAIGN_PROGRAM = """
import time
import loopwright as lw
model = lw.Model.from_matrices(-1, 1)

def create_scenario(case):
    if case.number == 1:
        print("started", flush=True)
        time.sleep(100)
    return lw.Scenario(model, duration=3)

lw.Campaign(lw.Design(lw.OpenLoop(model, dt=1)), create_scenario).run(1000, workers=2)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "signal_number"),
    [(BUILD_PROGRAM, signal.SIGKILL), (BUILD_PROGRAM, signal.SIGINT), (CAMPAIGN_PROGRAM, signal.SIGKILL)],
    ids=["killed build", "interrupted build", "killed campaign"],
)
def test_descendants_exit_with_their_parent(program, signal_number):
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal_number)
        assert select.select([process.stdout], [], [], 60)[0]
        assert os.read(process.stdout.fileno(), 1) == b""


def test_run_process_returns_the_output_and_exit_code():
    result = run_process(["sh", "-c", "cat; echo done; exit 3"], capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("done\n", 3)
