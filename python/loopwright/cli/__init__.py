"""The `loopwright` command. Each subcommand imports its dependencies when it runs, so that --help is fast."""

from loopwright.cli.application import app
from loopwright.cli.runner import run_commands


def main() -> None:
    run_commands(app, "loopwright")
