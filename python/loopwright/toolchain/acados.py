"""acados as a dependency of the build."""

from loopwright.acados_install import ensure_acados, find_acados
from loopwright.errors import ToolError
from loopwright.toolchain.tools import ToolCheck


def cmake_options() -> list[str]:
    """Return the options with which CMake builds a design on the acados back end."""
    return [f"-DACADOS_INSTALL_DIR={ensure_acados().prefix}"]


def check_acados() -> ToolCheck:
    """Return the state of acados for `doctor`, without installing it."""
    fix = "it installs itself when backend='acados' is first used; or set ACADOS_SOURCE_DIR to your own build"
    try:
        acados = find_acados()
    except ToolError as error:
        acados = None
        fix = str(error)
    version = acados.origin if acados else ""
    return ToolCheck("acados", "the acados back end", bool(acados), version, "" if acados else fix)
