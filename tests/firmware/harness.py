"""Compiles the application around a generated design, with the fake board and a C file of the tests."""

import subprocess
from pathlib import Path

from compiled import STRICT

import loopwright as lw
from loopwright.files import FIRMWARE_DIRECTORY


def compile_application(design, source_name, directory, *options, compiler="gcc"):
    library = lw.generate(design).write(directory / "design")
    sources = [*library.glob("*.c"), FIRMWARE_DIRECTORY / "boards/port.c", Path(__file__).with_name(source_name)]
    for name in ("app", "boards/fake", *["drivers"] * ("-DLW_STANDALONE" in options)):
        sources += (FIRMWARE_DIRECTORY / name).glob("*.c")
    include_directories = [
        library,
        library / "firmware",
        *(FIRMWARE_DIRECTORY / name for name in ("app", "boards", "drivers")),
    ]
    program = directory / Path(source_name).stem
    command = [compiler, *STRICT, "-Wundef", "-fno-math-errno", '-DLW_BOARD_NAME="fake"', *sources]
    command += [f"-I{path}" for path in include_directories]
    result = subprocess.run([*command, *options, "-lm", "-o", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return program
