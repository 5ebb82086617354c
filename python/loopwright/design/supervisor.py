"""The specification of fault detection and of the response to a fault."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from loopwright.checks import convert_to_name_list, validate_finite, validate_integer, validate_positive
from loopwright.control.controller import Controller
from loopwright.control.tunables.bounds import parse_bounds
from loopwright.errors import DesignError, suggest_name
from loopwright.immutable.specification import Specification
from loopwright.signals import check_names

_RECOVERABLE_FAULTS = ("sensor", "solver", "deadline", "envelope")
_MAX_RIDE_THROUGH = 1000

Ranges = dict[str, tuple[float, float]]


class Supervisor(Specification):
    """Fault detection and the safe state. The supervisor checks every step, and is the only writer of the outputs.

    A fault is latched, and sets the inputs to `fault_output`.

    Parameters
    ----------
    fault_output : mapping of str to float, optional
        For every input, the value that is safe for this plant, in the input's unit. Real hardware requires it.
    envelope : mapping of str to (low, high), optional
        The safe operating range of measured or estimated signals. None leaves a side open.
    sensor_ranges : mapping of str to (low, high), optional
        The plausible range of each sensor. A sample outside it counts as missing. The default is the envelope,
        extended on each side by its width.
    ride_through : int, default 3
        The maximum number of consecutive invalid samples or failed solves that is no fault.
    fallback : PID, LQR, Law or MPC, optional
        A controller that takes over on the faults in `fallback_on`.
    fallback_on : sequence of str, optional
        Any of "sensor", "solver", "deadline" and "envelope". The default is all four.
    recovery_time : float, default 1
        Seconds in which the fallback must bring the plant back into the envelope.
    link_timeout : float, optional
        Seconds for which a board with its own clock runs without a frame from the PC that armed it. The default is
        0.5 s or five periods, whichever is longer. math.inf disables it.
    deadband : mapping of str to float, optional
        How far an input may move without an effect, as under static friction. The default is a tenth of its range.
    unchecked_sensors : sequence of str, optional
        Sensors for which it is no fault to freeze, jump, ignore the inputs or move against the model.

    Examples
    --------
    >>> supervisor = lw.Supervisor(fault_output={"voltage": 0}, envelope={"speed": (-300, 300)})
    >>> supervisor.ride_through
    3
    """

    def __init__(
        self,
        *,
        fault_output: Mapping[str, float] | None = None,
        envelope: Mapping[str, Any] | None = None,
        sensor_ranges: Mapping[str, Any] | None = None,
        ride_through: int = 3,
        fallback: Controller | None = None,
        fallback_on: Sequence[str] = _RECOVERABLE_FAULTS,
        recovery_time: float = 1.0,
        link_timeout: float | None = None,
        deadband: Mapping[str, float] | None = None,
        unchecked_sensors: Sequence[str] = (),
    ) -> None:
        self.fault_output = _parse_input_values(fault_output, "fault_output", validate_finite)
        self.envelope = _parse_ranges(envelope, "envelope")
        self.sensor_ranges = _parse_ranges(sensor_ranges, "sensor_ranges")
        if not isinstance(fallback, Controller | None):
            raise DesignError(f"fallback must be an lw.PID, LQR, Law or MPC, got {type(fallback).__name__}.")
        self.ride_through: int = validate_integer(ride_through, "ride_through", _MAX_RIDE_THROUGH)
        self.fallback: Controller | None = fallback
        self.fallback_on: tuple[str, ...] = tuple(convert_to_name_list(fallback_on, "fallback_on", DesignError))
        for name in self.fallback_on:
            if name not in _RECOVERABLE_FAULTS:
                raise DesignError(f"No fallback can take over on {name!r}. {suggest_name(name, _RECOVERABLE_FAULTS)}")
        self.recovery_time = _validate_duration(recovery_time, "recovery_time")
        self.link_timeout = None if link_timeout is None else _validate_duration(link_timeout, "link_timeout")
        self.deadband = _parse_input_values(deadband, "deadband", validate_positive)
        self.unchecked_sensors = tuple(convert_to_name_list(unchecked_sensors, "unchecked_sensors", DesignError))

    def check_signals(self, dt: float, input_bounds: Ranges, sensed: Sequence[str], estimated: Sequence[str]) -> None:
        """Raise DesignError unless the arguments fit a design with this period and these signals."""
        check_names(self.fault_output, "fault_output", input_bounds, "no input")
        check_names(self.envelope, "envelope", dict.fromkeys([*sensed, *estimated]), "neither measured nor estimated")
        check_names(self.sensor_ranges, "sensor_ranges", sensed, "not measured")
        check_names(self.deadband, "deadband", input_bounds, "no input")
        check_names(self.unchecked_sensors, "unchecked_sensors", sensed, "not measured")
        if self.fault_output:
            self._check_fault_output(input_bounds)
        if self.link_timeout is not None and self.link_timeout < 2 * dt:
            raise DesignError(f"link_timeout must be at least two periods ({2 * dt:g} s), got {self.link_timeout:g}.")

    def _check_fault_output(self, input_bounds: Ranges) -> None:
        for name, (low, high) in input_bounds.items():
            if name not in self.fault_output:
                raise DesignError(f"fault_output lacks {name!r}. Give every input its safe value.")
            if not low <= self.fault_output[name] <= high:
                raise DesignError(
                    f"The fault output of {name!r} is {self.fault_output[name]:g}, outside its bounds of {low:g} to "
                    f"{high:g}. Change fault_output or the bounds."
                )

    def get_plausible_range(self, name: str) -> tuple[float, float]:
        """Return the (low, high) outside which a sample of the sensor `name` counts as missing."""
        low, high = self.envelope.get(name, (-math.inf, math.inf))
        width = high - low
        return self.sensor_ranges.get(name, (low - width, high + width))

    def __repr__(self) -> str:
        fallback = f", fallback={self.fallback!r}" if self.fallback else ""
        return f"Supervisor(fault_output={self.fault_output}, envelope={self.envelope}{fallback})"


def _parse_input_values(values: Any, parameter_name: str, validate: Callable[..., float]) -> dict[str, float]:
    if not isinstance(values, Mapping | None):
        raise DesignError(f'{parameter_name} must be given by input name, as {{"voltage": 1}}, got {values!r}.')
    return {name: validate(value, f"{parameter_name}[{name!r}]", DesignError) for name, value in (values or {}).items()}


def _parse_ranges(ranges: Any, parameter_name: str) -> Ranges:
    bounds = parse_bounds(ranges, parameter_name, list(ranges) if isinstance(ranges, Mapping) else [])
    for name, bound in bounds.items():
        if bound.soft or len(bound.low) > 1:
            raise DesignError(f"{parameter_name}[{name!r}] must be a plain (low, high), with None for an open side.")
    return {name: bound.widest_range for name, bound in bounds.items()}


def _validate_duration(value: Any, parameter_name: str) -> float:
    if not isinstance(value, Real) or not float(value) > 0:
        raise DesignError(f"{parameter_name} must be a number of seconds above zero, or math.inf, got {value!r}.")
    return float(value)
