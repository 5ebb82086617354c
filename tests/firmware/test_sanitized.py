"""The application and generated controllers under ASan and UBSan, fed seeded random input.

Run as a program, with a directory and libFuzzer's options, it fuzzes the same designs with clang.
"""

import subprocess
import sys
from pathlib import Path

import pytest
from firmware.harness import compile_application
from firmware.test_agreement import create_neural_design

import loopwright as lw
from loopwright.examples import dc_motor
from loopwright.files import FIRMWARE_DIRECTORY

OPTIONS = ["-O0", "-g1", "-fno-sanitize-recover=all", FIRMWARE_DIRECTORY / "boards/posix/stopwatch.c"]
CHECKS = "address,undefined,float-cast-overflow"


def create_fallback_design():
    example = dc_motor.design
    pid = lw.PID(dc_motor.motor, dt=example.dt, track="speed", kp=10, ki=20)
    supervisor = lw.Supervisor(fault_output={"voltage": 1}, envelope={"speed": (-1, 1)}, fallback=pid, ride_through=1)
    return lw.Design(example.controller, example.estimator, supervisor=supervisor)


CASES = {
    "limits, EKF and fallback": (create_fallback_design, []),
    "network": (create_neural_design, []),
    "standalone": (lambda: dc_motor.design, ["-DLW_STANDALONE"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_no_input_makes_the_firmware_unsafe_unresponsive_or_undefined(case, tmp_path):
    create_design, options = CASES[case]
    program = compile_application(
        create_design(), "fuzz_link.c", tmp_path, "-DSEEDED", f"-fsanitize={CHECKS}", *OPTIONS, *options
    )
    result = subprocess.run([program, "150"], capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stderr) == (0, "")
    solves, disarmed, armed, fallback, safe = map(int, result.stdout.split())
    assert min(disarmed, armed, safe) > 100
    assert solves > 100 or case == "standalone"
    assert (fallback > 100) == ("fallback" in case)


if __name__ == "__main__":
    for number, (create_design, options) in enumerate(CASES.values()):
        directory = Path(sys.argv[1]).absolute() / str(number)
        fuzzer = compile_application(
            create_design(),
            "fuzz_link.c",
            directory,
            f"-fsanitize=fuzzer,{CHECKS}",
            *OPTIONS,
            *options,
            compiler="clang",
        )
        subprocess.run([fuzzer, *sys.argv[2:]], cwd=directory, check=True)
