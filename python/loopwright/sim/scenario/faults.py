"""Faults that a scenario injects into a sensor, an actuator or the firmware."""

from dataclasses import dataclass

from loopwright.checks import validate_finite
from loopwright.errors import DesignError, suggest_name
from loopwright.protocol import Phase
from loopwright.schedules.base import find_first_sample

_FIRMWARE_FAULTS = ("solver", "deadline", "link", "cpu", "watchdog")
_PHASES = tuple(phase.name.lower() for phase in Phase)


@dataclass(frozen=True)
class _IntervalFault:
    signal: str
    start: float
    end: float | None = None

    def __post_init__(self) -> None:
        start = _validate_time(self.start, self)
        if self.end is not None and _validate_time(self.end, self) <= start:
            raise DesignError(f"{self!r} must end after it starts. Omit end for a permanent fault.")

    def find_steps(self, step_count: int, dt: float, min_count: int = 1) -> slice:
        """Return the indices of the affected steps, of which there are at least `min_count`."""
        start = find_fault_step(self.start, step_count, dt)
        if self.end is None:
            return slice(start, step_count)
        return slice(start, max(start + min_count, find_fault_step(self.end, step_count, dt)))


@dataclass(frozen=True)
class Missing(_IntervalFault):
    """A dropout fault: a sensor reads NaN, or an actuator receives no command and holds its last value.

    Parameters
    ----------
    signal : str
        A state or output for its sensor, an input for its actuator, or "camera".
    start : float
        The start of the fault, in seconds.
    end : float, optional
        Its end, in seconds. By default the fault is permanent.

    Examples
    --------
    >>> scenario = lw.Scenario(lw.plants.dc_motor(), duration=5, faults=[lw.Missing("speed", start=2, end=3)])
    """


@dataclass(frozen=True)
class Stuck(_IntervalFault):
    """A stuck-at fault of a sensor or an actuator.

    Parameters
    ----------
    signal : str
        A state or output for its sensor, an input for its actuator, or "camera".
    start : float
        The start of the fault, in seconds.
    end : float, optional
        Its end, in seconds. By default the fault is permanent.
    value : float, optional
        The constant value, in the signal's unit. By default it is the last one before the fault.

    Examples
    --------
    >>> scenario = lw.Scenario(lw.plants.dc_motor(), duration=5, faults=[lw.Stuck("speed", start=2, value=0)])
    """

    value: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None:
            validate_finite(self.value, f"The value of {self!r}", DesignError)


@dataclass(frozen=True)
class Spike:
    """An outlier in one sample of a sensor's reading or an actuator's command.

    Parameters
    ----------
    signal : str
        A state or output for its sensor, or an input for its actuator.
    time : float
        The time of the sample, in seconds.
    size : float
        The added value, in the signal's unit.

    Examples
    --------
    >>> scenario = lw.Scenario(lw.plants.dc_motor(), duration=5, faults=[lw.Spike("speed", time=2, size=5)])
    """

    signal: str
    time: float
    size: float

    def __post_init__(self) -> None:
        _validate_time(self.time, self)
        validate_finite(self.size, f"The size of {self!r}", DesignError)


@dataclass(frozen=True)
class Inject:
    """Fault injection into the firmware, in one control step.

    Parameters
    ----------
    fault : {"solver", "deadline", "link", "cpu", "watchdog"}
        The kind of fault.
    time : float
        The time of the step, in seconds.
    phase : {"sense", "control", "output"}
        The phase of the step after which the fault occurs.

    Examples
    --------
    >>> scenario = lw.Scenario(lw.plants.dc_motor(), duration=5, faults=[lw.Inject("deadline", time=2)])
    """

    fault: str
    time: float
    phase: str = "control"

    def __post_init__(self) -> None:
        _validate_time(self.time, self)
        for label, value, choices in (("fault", self.fault, _FIRMWARE_FAULTS), ("phase", self.phase, _PHASES)):
            if str(value).lower() not in choices:
                raise DesignError(f"{value!r} is not a {label} for injection. {suggest_name(value, choices)}")


SignalFault = Missing | Stuck | Spike
AnyFault = SignalFault | Inject


def find_fault_step(time: float, step_count: int, dt: float) -> int:
    """Return the index of the first step at or after `time`, or `step_count` if the run ends before it."""
    return int(min(find_first_sample(time, dt), step_count))


def _validate_time(value: float, fault: object) -> float:
    if validate_finite(value, f"Each time in {fault!r}", DesignError) < 0:
        raise DesignError(f"Each time in {fault!r} must be at least 0 s, got {value!r}.")
    return float(value)
