"""The specification of a closed-loop test: the plant, references, disturbances, sensors, actuators and faults."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from loopwright.checks import to_ordered_list, validate_finite, validate_mapping, validate_positive, validate_seed
from loopwright.errors import DesignError
from loopwright.immutable import Immutable
from loopwright.model import Model
from loopwright.schedules.base import Schedule, ValidatedSchedule, find_first_sample, validate_length, validate_schedule
from loopwright.signals import Signal, Variables, check_names
from loopwright.sim.plant.base import ModelPlant, Plant
from loopwright.sim.scenario.expectations import validate_expectations
from loopwright.sim.scenario.faults import AnyFault, SignalFault

CAMERA = "camera"
# One scenario serves designs with different horizons, so a reference may be longer than the run by this fraction.
_PREVIEW_FRACTION = 0.1
_NON_NEGATIVE_IMPERFECTIONS = ("noise", "resolution", "delay", "lag", "dropout", "sample_time")
_IMPERFECTIONS = (*_NON_NEGATIVE_IMPERFECTIONS, "bias", "saturation")


class Schedules(NamedTuple):
    """A scenario's schedules, with each array's length validated for one control period."""

    reference: Mapping[str, ValidatedSchedule]
    parameters: Mapping[str, ValidatedSchedule]
    tunables: Mapping[str, ValidatedSchedule]


class Scenario(Immutable):
    """A closed-loop test case: a plant with its references, disturbances, sensors, actuators and faults.

    It is immutable, and is matched to a design by the names of its signals. A schedule is a number, `lw.steps`, a
    function of time in seconds, a pandas Series indexed by time, or an array with one value per control step. In the
    arguments from `noise` to `sample_time`, a state or output names its sensor, and an input its actuator. Values are
    in the signal's unit unless another is specified.

    Parameters
    ----------
    plant : Model or ExternalPlant
        The simulated plant, which may differ from the controller's model.
    duration : float
        The length of the run in seconds, rounded up to whole control steps.
    reference : mapping of str to schedule, optional
        The setpoints. Other references have their nominal values.
    parameters : mapping of str to schedule, optional
        The plant's parameters, which also change between samples.
    tunables : mapping of str to schedule, optional
        The controller's parameters, weights, bounds and gains.
    initial : mapping of str to float, optional
        The plant's initial state. Other states start at their nominal values.
    noise : mapping of str to float, optional
        The standard deviation of additive Gaussian noise.
    bias : mapping of str to float, optional
        A constant offset.
    saturation : mapping of str to (float, float), optional
        The range (low, high), with None for an open side.
    resolution : mapping of str to float, optional
        The quantisation step.
    delay : mapping of str to float, optional
        The dead time, in seconds.
    lag : mapping of str to float, optional
        The time constant of a first-order lag, in seconds.
    dropout : mapping of str to float, optional
        The probability of losing each sample.
    sample_time : mapping of str to float, optional
        The interval between samples, in seconds.
    faults : sequence of Stuck, Missing, Spike and Inject
        The injected faults.
    picture : callable, optional
        `picture(v, random)` renders the camera image from the plant's signals and parameters, and a NumPy generator.
        In `delay`, `dropout`, `sample_time` and `faults`, that sensor is named "camera".
    preview : bool
        Whether the controller receives the references one horizon ahead.
    seed : int
        The random seed of the noise and the dropouts.
    substeps : int
        The minimum number of integration steps per control period. Error control adds more.
    expect : mapping of str to str, optional
        The expected outcome of each check of `run.result`: "pass" (the default), "fail" or "any". For "faults" it
        may be the cause of the supervisor's trip, such as "envelope".

    Examples
    --------
    >>> scenario = lw.Scenario(
    ...     lw.plants.dc_motor(), duration=10, reference={"speed": lw.steps({1: 2})}, noise={"speed": 0.02}
    ... )
    >>> loaded = scenario.replace(parameters={"load": 0.2})
    """

    def __init__(
        self,
        plant: Model | Plant,
        *,
        duration: float,
        reference: Mapping[str, Schedule] | None = None,
        parameters: Mapping[str, Schedule] | None = None,
        tunables: Mapping[str, Schedule] | None = None,
        initial: Mapping[str, float] | None = None,
        noise: Mapping[str, float] | None = None,
        bias: Mapping[str, float] | None = None,
        saturation: Mapping[str, tuple[float | None, float | None]] | None = None,
        resolution: Mapping[str, float] | None = None,
        delay: Mapping[str, float] | None = None,
        lag: Mapping[str, float] | None = None,
        dropout: Mapping[str, float] | None = None,
        sample_time: Mapping[str, float] | None = None,
        faults: Sequence[AnyFault] = (),
        picture: Callable[[Variables, Any], Any] | None = None,
        preview: bool = True,
        seed: int = 0,
        substeps: int = 1,
        expect: Mapping[str, str] | None = None,
    ) -> None:
        self._plant_argument = plant
        self.substeps = substeps
        self.plant: Plant = ModelPlant(plant, substeps) if isinstance(plant, Model) else plant
        if not isinstance(self.plant, Plant):
            raise DesignError(
                "plant must be an lw.Model, such as lw.plants.dc_motor(), or an lw.ExternalPlant, "
                f"got {type(plant).__name__}."
            )
        self.duration = validate_positive(duration, "duration", DesignError)
        # This duration, and those of the scenarios from which `replace` derived this one.
        self._durations = frozenset([self.duration])
        if picture is not None and not callable(picture):
            raise DesignError(f"picture must be a function such as lambda v, random: ..., got {picture!r:.60}.")
        self.picture = picture
        self.preview = bool(preview)
        self.seed = validate_seed(seed)
        self.reference = _validate_schedules(reference, "reference")
        self.parameters = _validate_schedules(parameters, "parameters")
        self.tunables = _validate_schedules(tunables, "tunables")
        self.initial = _validate_numbers(initial, "initial")
        self.noise = _validate_numbers(noise, "noise")
        self.bias = _validate_numbers(bias, "bias")
        self.saturation = {
            name: _validate_range(name, interval)
            for name, interval in validate_mapping(saturation, "saturation").items()
        }
        self.resolution = _validate_numbers(resolution, "resolution")
        self.delay = _validate_numbers(delay, "delay")
        self.lag = _validate_numbers(lag, "lag")
        self.dropout = _validate_numbers(dropout, "dropout")
        self.sample_time = _validate_numbers(sample_time, "sample_time")
        self.faults = _validate_faults(faults)
        self.expect = validate_expectations(expect)
        self._validate_names()
        self._validate_signs()

    def replace(self, **changes: Any) -> "Scenario":
        """Return a scenario with some arguments replaced. A new `duration` truncates or extends the arrays."""
        arguments = {name: getattr(self, name) for name in inspect.signature(Scenario).parameters}
        arguments["plant"] = self._plant_argument
        return Scenario._create(Scenario._initialize_derived, self._durations, arguments | changes)

    def _initialize_derived(self, earlier_durations: frozenset[float], arguments: dict[str, Any]) -> None:
        Scenario.__init__(self, **arguments)
        self._durations |= earlier_durations

    def get_delay(self, name: str) -> float:
        """Return the dead time of a sensor or an actuator in seconds, including that of the plant's model."""
        model = self._plant_argument
        delay = self.delay.get(name, 0)
        if isinstance(model, Model) and any(signal.name == name for signal in model.inputs):
            return model.delay + delay
        return delay

    def is_imperfect(self, name: str) -> bool:
        """Return whether the sensor or actuator has an imperfection or a fault."""
        return bool(self.get_delay(name)) or any(name in names for names in self._list_channel_names().values())

    def fit_schedules(self, dt: float, preview_count: int) -> Schedules:
        """Return the schedules for the period `dt`. An array may also cover the final time and the preview."""
        step_counts = [max(1, find_first_sample(duration, dt)) for duration in (self.duration, *self._durations)]

        def fit_arrays(
            schedules: Mapping[str, ValidatedSchedule], role: str, extra_count: int
        ) -> dict[str, ValidatedSchedule]:
            return {
                name: validate_length(schedule, f"{role}[{name!r}]", step_counts, extra_count + 1, dt)
                for name, schedule in schedules.items()
            }

        return Schedules(
            fit_arrays(self.reference, "reference", max(preview_count, int(_PREVIEW_FRACTION * max(step_counts)))),
            fit_arrays(self.parameters, "parameters", preview_count),
            fit_arrays(self.tunables, "tunables", preview_count),
        )

    def __repr__(self) -> str:
        parts = [f"{self.plant.name!r}, {self.duration:g} s"]
        for role in ("reference", "parameters", "tunables", "initial", *_IMPERFECTIONS, "faults"):
            if entries := getattr(self, role):
                parts.append(f"{role}: {', '.join(map(str, entries))}")
        return f"Scenario({'; '.join(parts)})"

    def _list_channel_names(self) -> dict[str, list[str]]:
        """Return the sensors and actuators that each argument names."""
        channel_names = {role: list(getattr(self, role)) for role in _IMPERFECTIONS}
        return channel_names | {"faults": [fault.signal for fault in self.faults if isinstance(fault, SignalFault)]}

    def _validate_names(self) -> None:
        check_names(self.parameters, "parameters", self.plant.parameters, "no parameter of the plant")
        check_names(self.initial, "initial", self.plant.signals, "no state of the plant")
        channels = (*self.plant.signals, *self.plant.inputs, *([Signal(CAMERA)] if self.picture else []))
        for role, names in self._list_channel_names().items():
            check_names(names, role, channels, "no state, output or input of the plant")

    def _validate_signs(self) -> None:
        for role in _NON_NEGATIVE_IMPERFECTIONS:
            for name, value in getattr(self, role).items():
                if value < 0 or (role == "dropout" and value > 1):
                    allowed = "a probability from 0 to 1" if role == "dropout" else "zero or more"
                    raise DesignError(f"{role}[{name!r}] must be {allowed}, got {value:g}.")


def _validate_schedules(schedules: Any, role: str) -> dict[str, ValidatedSchedule]:
    return {
        name: validate_schedule(schedule, f"{role}[{name!r}]")
        for name, schedule in validate_mapping(schedules, role).items()
    }


def _validate_numbers(values: Any, role: str) -> dict[str, float]:
    return {
        name: validate_finite(value, f"{role}[{name!r}]", DesignError)
        for name, value in validate_mapping(values, role).items()
    }


def _validate_range(name: str, interval: Any) -> tuple[float, float]:
    try:
        low, high = to_ordered_list(interval)
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise DesignError(f"saturation[{name!r}] must be (low, high), with None for an open side, got {interval!r}.")
    return low, high


def _validate_faults(value: Any) -> tuple[AnyFault, ...]:
    faults = tuple(value) if isinstance(value, list | tuple) else (value,)
    for fault in faults:
        if not isinstance(fault, AnyFault):
            raise DesignError(f'faults must be a list such as [lw.Stuck("speed", start=2, end=3)], got {fault!r:.80}.')
    return faults
