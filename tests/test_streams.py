"""A closed standard stream loses no result."""

import json
import os
import subprocess
import sys

import pytest
from commands import COMMAND

from loopwright.progress import Progress, print_status


def open_broken_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    return os.fdopen(write_descriptor, "w")


def report_stage():
    with Progress("Work") as progress:
        progress.show_stage("Half done", 0.5)


@pytest.mark.parametrize("write_progress", [lambda: print_status("Working."), report_stage])
def test_progress_survives_a_broken_pipe(write_progress, monkeypatch):
    with open_broken_pipe() as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        write_progress()
        assert os.path.samestat(os.fstat(stream.fileno()), os.stat(os.devnull))  # noqa: PTH116


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["", ">&- 2>&-", "--json", "--json 2>&-"])
def test_command_finishes_with_closed_streams(tmp_path, redirection):
    (tmp_path / "commands.py").write_text(
        """
import json, pathlib, sys, typer
from loopwright.cli import run_commands
app = typer.Typer()
@app.command()
def run_work(context: typer.Context, as_json: bool = typer.Option(False, "--json")):
    print("to stdout", flush=True)
    print("to stderr", file=sys.stderr, flush=True)
    pathlib.Path("result.json").write_text("42")
    context.obj.print_result({"result": 42}, "Done.")
run_commands(app, "test")
"""
    )
    with open_broken_pipe() as stream:
        command = ["sh", "-c", f'exec "$0" commands.py {redirection}', COMMAND[0]]
        assert subprocess.run(command, cwd=tmp_path, stdout=stream, stderr=stream).returncode == 0
    assert json.loads((tmp_path / "result.json").read_text()) == 42
