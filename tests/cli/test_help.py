import os
import subprocess
import sys

import pytest
from commands import COMMAND
from typer.main import get_command

from loopwright.cli import app


@pytest.mark.parametrize(
    ("line", "expected_tokens"),
    [("--help", "demo new fit sil generate build hil doctor"), ("hil -h", "loopwright --on Example")],
)
def test_help_imports_nothing_heavy(line, expected_tokens):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "casadi", "jax", "matplotlib", "pandas", "rich", "pydantic"}
    assert all(name in process.stdout for name in expected_tokens.split())


def test_help_is_not_truncated():
    help_text = subprocess.check_output([*COMMAND, "--help"], env=os.environ | {"COLUMNS": "80"}, text=True)
    assert "...\n" not in help_text.partition("Commands:")[2]
    assert "Example:\n    loopwright fit motor.csv" in subprocess.check_output([*COMMAND, "fit", "--help"], text=True)


def test_every_command_has_an_example_and_describes_its_parameters():
    for name, command in get_command(app).commands.items():
        assert f"loopwright {name} " in command.epilog
        assert all(parameter.help for parameter in command.params)
