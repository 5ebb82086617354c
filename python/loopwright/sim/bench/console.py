"""The command interpreter of a running bench, for typed or piped commands."""

from collections.abc import Iterable, Iterator
from typing import TextIO

from loopwright.control.tunables.settings import Tunable
from loopwright.errors import DesignError
from loopwright.sim.bench.interactive import Bench

HELP = "Commands: list [TEXT], NAME, NAME = VALUE, arm, disarm (or Esc), clear, inject FAULT, wait SECONDS, quit"
# A limit of this magnitude is that of float32, and is not shown.
_UNLIMITED = 1e38


class Console:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.is_finished = False

    def execute_command(self, line: str) -> list[str]:
        """Return the lines of the response."""
        bench = self._bench
        line = line.strip()
        command, _, argument = line.partition(" ")
        command = command.lower()
        argument = argument.strip()
        if "=" in line and line not in bench.settings:
            name, value = parse_assignment(line)
            bench.set(name, value)
            return [f"Set {describe_setting(bench.settings[name], bench.get(name))}"]
        if not argument and command in ("arm", "disarm", "clear"):
            getattr(bench, command)()
            return [f"Now {bench.state}."]
        if command == "inject" and argument:
            bench.inject(*argument.split(maxsplit=1))
            return [f"Injected: {argument}."]
        if not argument and command in ("quit", "exit", "help", ""):
            self.is_finished = command in ("quit", "exit")
            return [] if self.is_finished else [HELP]
        if command == "list":
            matches = [name for name in bench.settings if argument.lower() in name.lower()]
            lines = [describe_setting(bench.settings[name], bench.get_scheduled_value(name)) for name in matches]
            return lines or [f"No name contains {argument!r}."]
        if command == "wait":
            self.is_finished = not bench.advance(_parse_number(argument, "wait"))
            return [f"At {bench.time:g} s: {bench.state}"]
        value = bench.get(line)
        return [describe_setting(bench.settings[line], value)]

    def execute_script(self, script: Iterable[str]) -> Iterator[str]:
        """Execute each line and yield its response, then run the scenario to its end."""
        for line_number, line in enumerate(script, 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                yield from self.execute_command(line)
            except DesignError as error:
                raise DesignError(f"Line {line_number} of the commands: {error}") from None
            if self.is_finished:
                return
        self._bench.advance()


def read_script(stream: TextIO) -> list[str]:
    """Return the lines of piped commands. Standard input keeps a byte order mark, and does not split at a bare CR."""
    return stream.read().removeprefix("\ufeff").splitlines()


def parse_assignment(text: str) -> tuple[str, float]:
    name, separator, value = text.rpartition("=")
    if not separator:
        raise DesignError(f"A setting must be NAME=VALUE, such as weight.speed=50, got {text!r}.")
    return name.strip(), _parse_number(value, name.strip())


def describe_setting(setting: Tunable, value: float) -> str:
    limits = (("from", setting.least), ("up to", setting.most))
    limit_text = " ".join(f"{prefix} {limit:g}" for prefix, limit in limits if abs(limit) < _UNLIMITED)
    text = f"{setting.name} = {value:.7g} {setting.unit}".rstrip()
    return f"{text}   ({limit_text})" if limit_text else text


def _parse_number(text: str, label: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise DesignError(f"{label} needs a number, such as 0.5, got {text.strip()!r}.") from None
