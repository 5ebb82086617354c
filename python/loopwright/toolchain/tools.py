"""Finds and installs the system's compilers and emulator."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import ToolError


@dataclass(frozen=True)
class Tool:
    """`program` succeeds with `probe_arguments` only if the tool is complete. `install_advice` applies without apt."""

    name: str
    purpose: str
    program: str
    packages: tuple[str, ...]
    install_advice: str
    probe_arguments: tuple[str, ...] = ("--version",)


_COMPILE_PROBE = ("-include", "math.h", "-E", "-dM", "-x", "c", os.devnull)
_ARM_DOWNLOAD = "Install the Arm GNU Toolchain (arm-none-eabi) and put it on PATH"
HOST_COMPILER = Tool(
    "C compiler", "SIL and the host firmware", "cc", ("gcc", "libc6-dev"), "Install GCC or Clang as cc", _COMPILE_PROBE
)
ARM_COMPILER = Tool("ARM GCC", "firmware for a chip", "arm-none-eabi-gcc", ("gcc-arm-none-eabi",), _ARM_DOWNLOAD)
NEWLIB = Tool(
    "newlib", "firmware for a chip", "arm-none-eabi-gcc", ("libnewlib-arm-none-eabi",), _ARM_DOWNLOAD, _COMPILE_PROBE
)
EMULATOR = Tool("QEMU", "emulated chips", "qemu-system-arm", ("qemu-system-arm",), "Install QEMU and put it on PATH")
TOOLS = (HOST_COMPILER, ARM_COMPILER, NEWLIB, EMULATOR)
_APT_INSTALL = ("apt-get", "install", "-y", "--no-install-recommends")


@dataclass(frozen=True)
class ToolCheck:
    """One line of `doctor`. `fix` is empty if the tool is installed, and `version` if it is not."""

    name: str
    purpose: str
    found: bool
    version: str
    fix: str

    @property
    def advice(self) -> str:
        return f"{self.name} is missing; it is needed for {self.purpose}. To get it: {self.fix}"


def _try_command(*command: str) -> str | None:
    """Return the standard output of `command`, or None if it fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def _create_apt_commands(tools: Iterable[Tool]) -> list[list[str]]:
    return [["apt-get", "update"], [*_APT_INSTALL, *(package for tool in tools for package in tool.packages)]]


def _describe_missing_tool(tool: Tool) -> ToolCheck:
    fix = tool.install_advice
    if shutil.which("apt-get"):
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        fix = " && ".join(shlex.join(sudo + command) for command in _create_apt_commands([tool]))
    return ToolCheck(tool.name, tool.purpose, False, "", fix)


def _check_tool(tool: Tool) -> ToolCheck:
    output = _try_command(tool.program, *tool.probe_arguments)
    if output is None:
        return _describe_missing_tool(tool)
    if tool is NEWLIB:
        version = output.partition('#define _NEWLIB_VERSION "')[2].partition('"')[0]
    else:
        version = (_try_command(tool.program, "--version") or "").partition("\n")[0]
    return ToolCheck(tool.name, tool.purpose, True, version, "")


def check_tools() -> list[ToolCheck]:
    """Return the state of every system tool. CMake and Ninja are not included: they are Python packages."""
    return [_check_tool(tool) for tool in TOOLS]


def require_tool(tool: Tool) -> str:
    """Return the path of the tool's program, or raise ToolError with installation advice."""
    path = shutil.which(tool.program)
    if path is None:
        raise ToolError(_describe_missing_tool(tool).advice)
    return str(Path(path).absolute())


def identify_compiler(tool: Tool) -> str:
    """Return the compiler's path and predefined macros, which identify its version, C library and target CPU."""
    path = require_tool(tool)
    native_macros = _try_command(path, "-march=native", *tool.probe_arguments) if tool is HOST_COMPILER else None
    macros = native_macros or _try_command(path, *tool.probe_arguments)
    if macros is None:
        raise ToolError(_describe_missing_tool(tool).advice)
    return path + macros


def describe_arm_compiler() -> str:
    """Return the compiler and the optimisation level for which an image's stack bound holds."""
    version = _try_command(ARM_COMPILER.program, "-dumpversion") or ""
    return f"{ARM_COMPILER.name} {version.strip()} at -O2"


def install_missing() -> list[ToolCheck]:
    """Install the missing tools with apt-get, asking before sudo at a terminal. Return those still missing."""
    missing_tools = [tool for tool in TOOLS if _try_command(tool.program, *tool.probe_arguments) is None]
    if missing_tools and shutil.which("apt-get"):
        packages = ", ".join(package for tool in missing_tools for package in tool.packages)
        print(f"Loopwright needs the system packages {packages}.", file=sys.stderr, flush=True)
        prefix = _request_root_prefix()
        if prefix is not None:
            for command in _create_apt_commands(missing_tools):
                print(f"Running: {shlex.join(prefix + command)}", file=sys.stderr, flush=True)
                # An update that fails on one source still leaves the others usable. Standard output is for results.
                environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
                subprocess.run(prefix + command, stdin=subprocess.DEVNULL, stdout=2, env=environment, check=False)
    return [check for check in map(_check_tool, missing_tools) if not check.found]


def _request_root_prefix() -> list[str] | None:
    """Return the prefix that runs a command as root, or None if that is impossible or the user declines."""
    if os.geteuid() == 0:
        return []
    if not shutil.which("sudo"):
        return None
    if not sys.stdin.isatty():
        return ["sudo", "--non-interactive"]
    print("Install them with sudo apt-get? [y/N] ", end="", file=sys.stderr, flush=True)
    return ["sudo"] if sys.stdin.readline().strip().lower() in ("y", "yes") else None
