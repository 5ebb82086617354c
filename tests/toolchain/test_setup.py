"""`doctor`, the installer and ./run, on a PATH that holds only stubs."""

import io
import os
import shutil
import subprocess

import pytest
from firmware.probe import Probe

from loopwright.errors import ToolError
from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.toolchain import build, check_tools, install_missing

PACKAGES = "gcc libc6-dev gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def sudo_log(tmp_path, monkeypatch):
    """A Debian without tools, whose user is not root. Returns the file in which sudo logs its arguments."""
    calls = tmp_path / "calls"
    write_script(tmp_path / "bin" / "apt-get", "exit 1")
    write_script(tmp_path / "bin" / "sudo", f'echo "$*" >> "{calls}"; echo chatter')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    return calls


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_all_tools_are_installed():
    checks = check_tools()
    assert [check.name for check in checks if check.found] == ["C compiler", "ARM GCC", "newlib", "QEMU"]
    assert all("." in check.version and not check.fix for check in checks)


def test_missing_tools_are_reported_with_a_fix(sudo_log):
    assert not any(check.found for check in check_tools())
    assert check_tools()[-1].fix.endswith("sudo apt-get install -y --no-install-recommends qemu-system-arm")
    with pytest.raises(ToolError, match=r"ARM GCC is missing.*gcc-arm-none-eabi"):
        build(Probe())
    with pytest.raises(ToolError, match=r"C compiler is missing.*libc6-dev"):
        build(Probe(), "sil")


def test_compiler_without_newlib_is_detected(sudo_log):
    write_script(sudo_log.parent / "bin" / "arm-none-eabi-gcc", '[ "$1" = --version ] && echo 12.2')
    with pytest.raises(ToolError, match=r"newlib is missing.*libnewlib-arm-none-eabi"):
        build(Probe())


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_is_installed_without_consent(sudo_log, monkeypatch, capfd, answer):
    monkeypatch.setattr("sys.stdin", Terminal(answer))
    assert len(install_missing()) == 4
    assert not sudo_log.exists()
    assert "qemu-system-arm" in capfd.readouterr().err


@pytest.mark.parametrize(("stdin", "option"), [(Terminal("y\n"), ""), (io.StringIO(), "--non-interactive ")])
def test_installer_runs_apt_and_prints_nothing_to_stdout(sudo_log, monkeypatch, capfd, stdin, option):
    monkeypatch.setattr("sys.stdin", stdin)
    install_missing()
    assert sudo_log.read_text().splitlines() == [
        f"{option}apt-get update",
        f"{option}apt-get install -y --no-install-recommends {PACKAGES}",
    ]
    assert capfd.readouterr().out == ""


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "a checkout"
    root.mkdir()
    for name in ("run", "pyproject.toml"):
        shutil.copy(FIRMWARE_DIRECTORY.parent / name, root)
    return root


def run_script(checkout, *arguments, **options):
    command = [checkout / "run", *arguments]
    return subprocess.run(command, cwd=checkout.parent, capture_output=True, text=True, input="", **options)


def test_run_installs_only_after_a_change_and_preserves_arguments_and_directory(checkout):
    write_script(checkout / ".venv/bin/python", 'echo "python $*"')
    write_script(checkout / ".venv/bin/loopwright", 'printf "%s\\n" "$PWD" "$@"; exit 3')
    first = run_script(checkout, "fit", "my log.csv")
    assert (first.returncode, first.stdout.splitlines()) == (3, [str(checkout.parent), "fit", "my log.csv"])
    assert "pip install" in first.stderr
    assert run_script(checkout, "fit").stderr == ""
    with (checkout / "pyproject.toml").open("a") as file:
        file.write("# changed\n")
    assert "pip install" in run_script(checkout, "fit").stderr


def test_run_test_runs_every_check_and_stops_at_a_failure(checkout):
    write_script(checkout / ".venv/bin/python", 'echo "$*"; [ "$2" != "$FAIL" ]')
    process = run_script(checkout, "test", "a checkout/run::case", "-x")
    assert "[dev]" in process.stderr
    checks = [
        "-m ruff check",
        "-m ruff format --check",
        "-m mypy",
        f"-m pytest -n 2 --dist worksteal -m not slow {checkout}/run::case -x",
    ]
    assert process.stdout.splitlines()[-4:] == checks
    assert run_script(checkout, "test", "--all").stdout.splitlines()[-1].split()[-2:] == ["worksteal", "-m"]
    failed = run_script(checkout, "test", env=os.environ | {"FAIL": "mypy"})
    assert failed.returncode == 1
    assert "pytest" not in failed.stdout


@pytest.mark.parametrize(
    ("python", "fix"),
    [
        ("exit 1", "needs Python 3.11 or later"),
        ('case "$2" in *ensurepip*) exit 1;; *print*) echo 3.12;; esac', "apt-get install python3.12-venv"),
    ],
)
def test_run_reports_the_fix_for_an_unsuitable_python(checkout, tmp_path, python, fix):
    write_script(tmp_path / "bin" / "python3", python)
    for name in ("bash", "dirname", "readlink"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    process = run_script(checkout, "demo", env={"PATH": str(tmp_path / "bin")})
    assert (process.returncode, process.stdout) == (1, "")
    assert fix in process.stderr
