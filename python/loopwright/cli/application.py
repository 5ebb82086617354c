"""The table of commands. A command's help consists of its function's docstring, its options and its examples here."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from loopwright.cli import bench, campaigns, hardware, learning, onboarding, timing, vision

# The name, function and example arguments of each command, in the order of --help.
_COMMANDS: list[tuple[str, Callable[..., None], list[str]]] = [
    ("demo", onboarding.run_demo, ["-o results"]),
    ("new", onboarding.copy_example, ["cart_pole -o pendulum.py"]),
    ("record", bench.record_log, ["excite.py -o motor.csv", "excite.py -o motor.csv --standalone --port /dev/ttyACM0"]),
    ("fit", learning.fit_model, ["motor.csv --inputs voltage --outputs speed,current --test other.csv -o motor.onnx"]),
    ("assess", learning.assess_model, ["motor.onnx other.csv"]),
    ("fit-pictures", vision.fit_images, ["shots labels.csv --classes part --values x,y --angles turn -o parts.onnx"]),
    ("sil", bench.run_sil, ["dc_motor --set speed=3 --duration 2"]),
    ("campaign", campaigns.run_campaign, ["dc_motor_campaign --runs 200", "dc_motor_campaign --replay 17"]),
    ("generate", hardware.generate_library, ["motor.py -o firmware/controller"]),
    ("build", hardware.build_firmware, ["motor.py --board stm32f405"]),
    ("profile", timing.profile_design, ["dc_motor"]),
    ("tune", timing.tune_solver, ["motor.py --seconds 60"]),
    ("flash", hardware.flash_firmware, ["motor.py --board nucleo-f446re --dry-run"]),
    ("hil", bench.run_hil, ["dc_motor", "motor.py --port /dev/ttyACM0"]),
    ("live", bench.run_live, ["dc_motor"]),
    ("settings", bench.list_settings, ["dc_motor"]),
    ("replay", bench.replay_run, ["motor.py runs/motor-1 --tolerance 0.01"]),
    ("compare", bench.compare_runs, ["runs/motor-1 runs/motor-2"]),
    ("doctor", onboarding.check_installation, ["--json"]),
]


class _CommandGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Typer imports pydantic to check any option, even an absent --version, which doubles the time to show help.
        if args and args[0] in self.commands and args[-1] in ctx.help_option_names:
            self.commands[args[0]].make_context(args[0], args[-1:], parent=ctx)
        return super().parse_args(ctx, args)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"loopwright {version('loopwright')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _create_app() -> typer.Typer:
    application = typer.Typer(
        cls=_CommandGroup,
        callback=_declare_global_options,
        help="From equations or a measured log to a controller on a microcontroller.",
        epilog="Start with `loopwright demo`. For your own plant: `loopwright new`, edit the file, then "
        "`loopwright sil`. `loopwright COMMAND --help` has options and an example.",
        no_args_is_help=True,
        add_completion=False,
        # Rich's help takes three times as long to appear.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, function, examples in _COMMANDS:
        # Click does not rewrap a paragraph that starts with a backspace.
        epilog_lines = ["\b", "Example:", *(f"  loopwright {name} {arguments}" for arguments in examples)]
        application.command(name, epilog="\n".join(epilog_lines))(function)
    return application


app = _create_app()
