"""The commands for a new installation: demo, new and doctor."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from loopwright.cli.options import JsonOption, ResultsOption
from loopwright.cli.output import RUNS_DIRECTORY
from loopwright.errors import DesignError, suggest_name
from loopwright.examples import EXAMPLES
from loopwright.files import write_file_atomically


def run_demo(context: Context, output: ResultsOption = RUNS_DIRECTORY, as_json: JsonOption = False) -> None:
    """Go from a motor's log to neural MPC on an emulated chip.

    Missing compilers and emulators are installed first.
    """
    from loopwright.cli.demo import run_workflow

    context.obj.print_result(*run_workflow(output))


def copy_example(
    context: Context,
    name: Annotated[str, Argument(metavar="EXAMPLE", help=f"One of: {', '.join(EXAMPLES)}.")] = "dc_motor",
    output: Annotated[Path | None, Option("--output", "-o", help="The new file.  [default: EXAMPLE.py]")] = None,
    as_json: JsonOption = False,
) -> None:
    """Copy an example, as the start of your own design file.

    An existing file is never replaced.
    """
    if name not in EXAMPLES:
        raise DesignError(f"There is no example {name!r}. {suggest_name(name, EXAMPLES)} Name the new file with -o.")
    path = output or Path()
    path = path / f"{name}.py" if path.is_dir() else Path(f"{str(path).removesuffix('.py')}.py")
    if path.exists() or path.is_symlink():
        raise DesignError(f"{path} already exists, and was not changed. Choose another name with -o.")
    write_file_atomically(path, EXAMPLES[name].read_bytes(), replace=False)
    next_command = f"loopwright {'campaign' if name.endswith('_campaign') else 'sil'} {shlex.quote(str(path))}"
    context.obj.print_result({"file": path}, f"Wrote {path}. Edit it, then run: {next_command}")


def check_installation(context: Context, as_json: JsonOption = False) -> None:
    """Check the compilers, QEMU and acados, and print each fix.

    Exits with 1 if a compiler or QEMU is missing.
    """
    from loopwright.toolchain.acados import check_acados
    from loopwright.toolchain.tools import check_tools

    checks = check_tools()
    # acados is installed on first use, so its absence is not a failure.
    is_complete = all(check.found for check in checks)
    checks.append(check_acados())
    name_width = max(len(check.name) for check in checks)
    lines = []
    for check in checks:
        detail = check.version if check.found else f"needed for {check.purpose}. To get it: {check.fix}"
        lines.append(f"{'ok' if check.found else 'MISSING':7}  {check.name:{name_width}}  {detail}")
    context.obj.print_result({"ok": is_complete, "tools": [asdict(check) for check in checks]}, "\n".join(lines))
    raise Exit(0 if is_complete else 1)
