"""The commands that measure and reduce the execution time of a control step."""

from dataclasses import asdict
from typing import Annotated

from typer import Context, Option

import loopwright as lw
from loopwright import design_file
from loopwright.cli.options import (
    DesignArgument,
    JsonOption,
)
from loopwright.files import check_writable


def tune_solver(
    context: Context,
    source: DesignArgument,
    tolerance: Annotated[
        float, Option(help="The allowed relative increase of the closed-loop cost: 0.01 is 1%.")
    ] = 0.01,
    seconds: Annotated[float, Option(help="The time limit of the search, in seconds.")] = 200,
    as_json: JsonOption = False,
) -> None:
    """Find the fastest solver options of equal closed-loop cost.

    They are saved beside the design file, and the other commands then apply them.
    """
    file = design_file.load_design_file(source)
    check_writable(file.tuning_path)
    tuned = lw.tune(file.get_design(tuned=False), file.get_scenarios(), tolerance=tolerance, seconds=seconds)
    path = tuned.tuning.save(file.tuning_path)
    plot_path = tuned.plot(path.with_suffix(".png"))
    fields = {"tuning": path, "plot": plot_path, "settings": asdict(tuned.tuning), "complete": tuned.complete}
    fields |= {"max_cycles": int(tuned.after.cycles.max()), "max_instructions": int(tuned.after.run.ticks.max())}
    context.obj.print_result(fields, f"{tuned}\nWrote {path}, which the other commands now apply, and {plot_path}.")


def profile_design(context: Context, source: DesignArgument, as_json: JsonOption = False) -> None:
    """Estimate where the worst step's cycles go on a Cortex-M4F."""
    file = design_file.load_design_file(source)
    profile = lw.profile(file.get_design(), file.get_scenario())
    fields = {
        "max_cycles": int(profile.cycles.max()),
        "mean_cycles": float(profile.cycles.mean()),
        "worst": profile.worst,
    }
    context.obj.print_result(fields | {"max_instructions": int(profile.run.ticks.max())}, repr(profile))
