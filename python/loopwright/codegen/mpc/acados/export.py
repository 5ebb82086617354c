"""Runs acados' code generator, and caches its output by problem."""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import casadi as ca

from loopwright.acados_install import Acados, ensure_acados
from loopwright.cache import ensure_entry
from loopwright.errors import ToolError
from loopwright.files import get_cache_directory, write_file_atomically
from loopwright.processes import run_process

_WORKER_PATH = Path(__file__).with_name("worker.py")
_CACHE_VERSION = 1
# 0.2.2 writes the dynamics' Hessian, often its largest file, although Gauss-Newton never calls it.
_UNUSED_SUFFIX = "_dyn_disc_phi_fun_jac_hess.c"


def export_solver(job: dict[str, Any]) -> dict[str, str]:
    """Return the C files that acados_template generates for `job`, by relative path."""
    acados = ensure_acados()
    template = (acados.templates / "c_templates_tera/acados_solver.in.c").read_bytes()
    content = json.dumps([_CACHE_VERSION, ca.__version__, job]).encode() + template + _WORKER_PATH.read_bytes()
    entry = get_cache_directory() / "acados" / "solvers" / hashlib.sha256(content).hexdigest()[:24]
    path = entry / "files.json"
    ensure_entry(entry, lambda _: [write_file_atomically(path, json.dumps(_run_worker(acados, job)))])
    return dict(json.loads(path.read_bytes()))


def _run_worker(acados: Acados, job: dict[str, Any]) -> dict[str, str]:
    environment = os.environ | {
        "ACADOS_SOURCE_DIR": str(acados.prefix),
        "ACADOS_PYTHON_INTERFACE_PATH": str(acados.templates),
        "TERA_PATH": str(acados.renderer),
    }
    with tempfile.TemporaryDirectory(prefix="loopwright-") as work_directory:
        (Path(work_directory) / "job.json").write_text(json.dumps(job))
        process = run_process(
            [sys.executable, "-P", _WORKER_PATH],
            cwd=work_directory,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode != 0:
            cause = process.stderr.strip().rpartition("\n")[2][:500]
            raise ToolError(
                f"Generating the solver failed in {acados.origin}: {cause}\n"
                "Loopwright works with acados 0.6.0, and with the build it installs when ACADOS_SOURCE_DIR is unset."
            )
        output = Path(work_directory) / "c_generated_code"
        paths = (path for path in sorted(output.rglob("*.[ch]")) if not path.name.endswith(_UNUSED_SUFFIX))
        return {path.relative_to(output).as_posix(): path.read_text(encoding="utf-8") for path in paths}
