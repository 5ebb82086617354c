"""Compiles qemu_plugin.c for the installed QEMU."""

import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from loopwright.cache import ensure_entry
from loopwright.errors import ToolError
from loopwright.files import get_cache_directory, write_file_atomically
from loopwright.toolchain import tools

_SOURCE = Path(__file__).with_name("qemu_plugin.c")
# (first QEMU release, plugin API version), newest first. Each of these releases refuses the version before it.
_API_VERSIONS = (((11, 1), 7), ((9, 0), 2), ((0, 0), 1))


def get_compiler_options(version_text: str, platform: str) -> list[str]:
    """Return the options for the QEMU that printed `version_text`, where `platform` is a value of `sys.platform`."""
    match = re.search(r"version (\d+)\.(\d+)", version_text)
    if match is None:
        raise ToolError(f"QEMU's --version output has no version number: {version_text[:200]!r}. Use QEMU 7 to 11.")
    release = (int(match[1]), int(match[2]))
    api_version = next(version for first_release, version in _API_VERSIONS if release >= first_release)
    options = ["-O2", "-shared", "-fPIC", f"-DPLUGIN_VERSION={api_version}"]
    if platform == "darwin":
        # The plugin's imports are resolved against the QEMU executable when it is loaded.
        options += ["-undefined", "dynamic_lookup"]
    return options


def build_plugin() -> Path:
    """Return the path of the plugin in the cache, compiling it if it is missing."""
    qemu = subprocess.run(
        [tools.require_tool(tools.EMULATOR), "--version"], capture_output=True, text=True, check=False
    )
    options = get_compiler_options(qemu.stdout, sys.platform)
    digest = hashlib.sha256(_SOURCE.read_bytes() + " ".join(options).encode()).hexdigest()

    def compile_plugin(directory: Path) -> list[Path]:
        with tempfile.TemporaryDirectory(prefix="loopwright-") as build_directory:
            output_path = Path(build_directory) / "plugin.so"
            command = [tools.require_tool(tools.HOST_COMPILER), *options, str(_SOURCE), "-o", str(output_path)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode:
                raise ToolError(f"The cycle counter for QEMU could not be compiled: {result.stderr[-500:]}")
            return [write_file_atomically(directory / "plugin.so", output_path.read_bytes())]

    return ensure_entry(get_cache_directory() / "plugins" / digest[:16], compile_plugin) / "plugin.so"
