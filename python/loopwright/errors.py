"""Loopwright's exceptions and warnings. Each message names the cause and the remedy."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Keyword:
    """A parameter's name as a part of an error message: `dt=` in Python, and `--dt` on the command line."""

    name: str

    def __str__(self) -> str:
        return f"{self.name}="


class LoopwrightError(Exception):
    """Base class of the errors that the user can correct. The command line prints them without a traceback.

    Parameters
    ----------
    *args
        The parts of the message, which are concatenated.

    Examples
    --------
    >>> try:
    ...     lw.read_log("missing.csv")
    ... except lw.LoopwrightError as error:
    ...     message = str(error)
    """

    def __str__(self) -> str:
        return "".join(map(str, self.args))


class ModelError(LoopwrightError, ValueError):
    """A model or a model file is invalid, or cannot run on a microcontroller."""


class DesignError(LoopwrightError, ValueError):
    """A controller, estimator, design or scenario is invalid."""


class SizeError(DesignError):
    """The firmware needs more flash or RAM than the board has."""


class DataError(LoopwrightError, ValueError):
    """A log cannot be read, or is unsuitable for identification or training."""


class ToolError(LoopwrightError):
    """A compiler, emulator or library is missing or has failed."""


class LinkError(LoopwrightError):
    """The firmware does not respond, or runs another design or protocol version."""


class SimulationError(LoopwrightError):
    """A closed-loop simulation cannot continue, for example because the plant diverged.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> design = lw.Design(lw.PID(motor, dt=0.01, track="speed", kp=2))
    >>> try:
    ...     run = lw.simulate(design, lw.Scenario(motor, duration=1))
    ... except lw.SimulationError as error:
    ...     print(error)
    """


class UntunedWarning(UserWarning):
    """A design is used without the tuning that the commands apply to its file. Under pytest it is an error."""


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """Return the end of an error message about an unknown `name`: the closest of `choices`, then all of them."""
    valid_names = list(choices)
    if not valid_names:
        return "There are none to choose from."
    names_by_key = {choice.lower(): choice for choice in valid_names}
    query = str(name).lower()
    # "kp" is too short to be a close match for "pid.kp", but it is one of its components.
    matches = get_close_matches(query, names_by_key, n=1) or [key for key in names_by_key if query in key.split(".")]
    suggestion = f"Did you mean {names_by_key[matches[0]]!r}? " if matches else ""
    return f"{suggestion}Choose from: {', '.join(valid_names)}."
