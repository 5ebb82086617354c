"""Python, pytest and the commands get the same firmware from a design file, or say that they do not."""

import importlib
import sys
from pathlib import Path

import pytest
from commands import run_command

import loopwright as lw
from loopwright.errors import UntunedWarning
from loopwright.examples import EXAMPLES, dc_motor
from loopwright.tuning.fingerprint import compute_digests
from loopwright.tuning.settings import Tuning

TUNING = Tuning(
    "", "as stated", (1, 3, 16), 200_000, 2, 0.003, 0.1, False, specification=compute_digests(dc_motor.design)
)


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def module(monkeypatch):
    Path("my_motor.py").write_text(EXAMPLES["dc_motor"].read_text())
    TUNING.save("my_motor.tuning.toml")
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("my_motor")
    del sys.modules["my_motor"]


def test_load_design_matches_the_commands(module):
    built = int(run_command("generate", "my_motor.py")[0]["hash"], 16)
    untuned = lw.generate(dc_motor.design).hash
    for source in ("my_motor.py", module):
        assert lw.generate(lw.load_design(source)).hash == built != untuned
        assert lw.generate(lw.load_design(source, tuned=False)).hash == untuned


def test_an_imported_design_that_lacks_its_tuning_fails_a_test_and_warns_a_script(module):
    with pytest.raises(UntunedWarning, match=r"my_motor\.tuning\.toml.*lw\.load_design"):
        lw.simulate(module.design, module.scenario)
    with pytest.warns(UntunedWarning):
        assert lw.generate(module.design).hash == lw.generate(dc_motor.design).hash


def test_tuning_of_an_example_is_in_the_current_directory():
    TUNING.save("dc_motor.tuning.toml")
    assert lw.load_design("dc_motor").controller.grid == TUNING.grid


def test_a_file_beside_a_mistyped_name_is_suggested(module):
    with pytest.raises(lw.LoopwrightError, match=r"Did you mean 'my_motor\.py'"):
        lw.load_design("my_motor")


@pytest.mark.parametrize(
    ("content", "message"),
    [("x = 1".encode("utf-16-le"), "not UTF-8"), ("x = '°'".encode("latin-1"), "not UTF-8"), (b"x = = 1", "line 1")],
)
def test_encoding_error_is_distinguished_from_a_syntax_error(content, message):
    Path("invalid.py").write_bytes(content)
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.load_design("invalid.py")
