"""Schedules: the forms in which a user specifies a function of time, and their values at the control steps."""

import math
import reprlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loopwright.checks import validate_finite, validate_seed
from loopwright.errors import DesignError
from loopwright.immutable import freeze
from loopwright.signals import Array, Signal

# The controller computes in float32.
FLOAT32_MAX = float(np.finfo(np.float32).max)
# A time within this fraction of a period after a sample is rounded to that sample.
SAMPLE_TOLERANCE = 1e-6
_GUST_SINE_COUNT = 48
# In radians per time constant.
_MAX_GUST_FREQUENCY = 50.0


@dataclass(frozen=True)
class Steps:
    """A piecewise constant schedule. `changes` has (time, value) pairs in ascending order of time."""

    changes: tuple[tuple[float, float], ...]

    @cached_property
    def columns(self) -> Array:
        """The times in the first row, and the values in the second."""
        return freeze(np.reshape(self.changes, (-1, 2)).T)

    def __repr__(self) -> str:
        return f"steps({reprlib.repr(dict(self.changes))})"


@dataclass(frozen=True, repr=False)
class TimeSeries(Steps):
    """The samples of a series under a zero-order hold. They may be closer together than the control steps."""

    # An unnamed integer index may be row numbers, as that of a filtered data frame is.
    may_number_rows: bool = False


@dataclass(frozen=True)
class Curve:
    """A vectorised function of time. A sample time above `max_sample_time` would alias it."""

    evaluate_times: Callable[[Array], Array]
    description: str
    max_sample_time: float = math.inf

    def __repr__(self) -> str:
        return self.description

    def __call__(self, time: float) -> float:
        return float(self.evaluate_times(np.array([time], dtype=float))[0])


Schedule = float | Steps | Callable[[float], float] | ArrayLike
ValidatedSchedule = Steps | Callable[[float], float] | Array


def steps(changes: Mapping[float, float]) -> Steps:
    """Create a piecewise constant schedule, which has the signal's nominal value before its first step.

    Parameters
    ----------
    changes : mapping of float to float
        The value, in the signal's unit, from each time in seconds on.

    Returns
    -------
    Steps
        A schedule for a scenario's `reference`, `parameters` or `tunables`.

    Examples
    --------
    >>> scenario = lw.Scenario(lw.plants.dc_motor(), duration=10, reference={"speed": lw.steps({1: 2, 7: -2})})
    """
    if not isinstance(changes, Mapping):
        raise DesignError(f"Give steps as {{time: value}}, such as lw.steps({{1: 2, 7: -2}}), got {changes!r}.")
    pairs = (
        (
            validate_finite(time, "A step's time", DesignError),
            validate_finite(value, f"The step at {time} s", DesignError),
        )
        for time, value in changes.items()
    )
    return Steps(tuple(sorted(pairs)))


def gusts(rms: float, *, mean: float = 0.0, time_constant: float = 2.0, seed: int = 0) -> Curve:
    """Create one component of a turbulent wind, with the longitudinal Dryden spectrum.

    The spectrum is 1 / (1 + (time_constant w)^2), up to w = 50 / time_constant. The values do not depend on the
    control period.

    Parameters
    ----------
    rms : float
        The standard deviation, in the signal's unit.
    mean : float
        The mean, in the signal's unit.
    time_constant : float
        The correlation time, in seconds.
    seed : int
        The random seed. Use a different one for each component.

    Returns
    -------
    Curve
        A function of time in seconds.

    Examples
    --------
    >>> wind = {"wind_x": lw.gusts(0.5, mean=3), "wind_y": lw.gusts(0.5, seed=1)}
    """
    rms = validate_finite(rms, "rms", DesignError)
    mean = validate_finite(mean, "mean", DesignError)
    time_constant = validate_finite(time_constant, "time_constant", DesignError)
    if rms < 0 or time_constant <= 0:
        raise DesignError(f"Gusts need rms >= 0 and time_constant > 0, got {rms:g} and {time_constant:g}.")
    generator = np.random.default_rng(validate_seed(seed))
    # Stratified sampling: each sine represents an equal fraction of the spectrum's power.
    quantiles = (np.arange(_GUST_SINE_COUNT) + generator.random(_GUST_SINE_COUNT)) / _GUST_SINE_COUNT
    frequencies = np.tan(quantiles * np.arctan(_MAX_GUST_FREQUENCY)) / time_constant
    phases = generator.uniform(0, 2 * np.pi, _GUST_SINE_COUNT)
    amplitude = rms * np.sqrt(2 / _GUST_SINE_COUNT)
    description = f"gusts({rms:g} RMS about {mean:g}, time constant {time_constant:g} s)"
    return Curve(partial(_add_sines, mean, amplitude, frequencies, phases), description)


def _add_sines(mean: float, amplitude: float, frequencies: Array, phases: Array, times: Array) -> Array:
    sines = (np.sin(frequency * times + phase) for frequency, phase in zip(frequencies, phases, strict=True))
    return mean + amplitude * sum(sines, np.zeros(len(times)))


def find_first_sample(time: float, dt: float) -> float:
    """Return the index of the first sample at or after `time`, as a float because it may be infinite."""
    return max(0.0, float(np.ceil(time / dt - SAMPLE_TOLERANCE)))


def compute_sample_times(step_count: int, dt: float) -> Array:
    """The times are rounded, so that `t >= 0.9` is true at the third sample with dt = 0.3."""
    return np.round(np.arange(step_count) * dt, 12)


def validate_schedule(schedule: Schedule, label: str) -> ValidatedSchedule:
    """Convert a series with a time index to a TimeSeries, and a number or another sequence to a new array."""
    if isinstance(schedule, Steps) or callable(schedule):
        return schedule
    try:
        values = np.atleast_1d(np.array(schedule, dtype=float).squeeze())
    except (TypeError, ValueError, OverflowError):
        raise DesignError(
            f"{label} is {schedule!r:.80}. Give a number, lw.steps({{time: value}}), a function of time, or an array."
        ) from None
    if values.ndim != 1 or not values.size:
        raise DesignError(f"{label} has shape {values.shape}. Give one value per control step, for one signal.")
    for index in np.flatnonzero(~np.isfinite(values)):
        position = f" at index {index}" if values.size > 1 else ""
        raise DesignError(f"{label} must be finite, got {values[index]}{position}.")
    times = _get_time_index(schedule, label)
    if times is None:
        return values
    row_index: Any = getattr(schedule, "index", None)
    may_number_rows = row_index is not None and row_index.name is None and row_index.dtype.kind in "iu"
    return TimeSeries(tuple(zip(times.tolist(), values.tolist(), strict=True)), may_number_rows)


def _get_time_index(series: Any, label: str) -> Array | None:
    """Return the index of a pandas or xarray series in seconds, or None if there is none or it numbers the rows."""
    if hasattr(series, "to_pandas") and hasattr(series, "coords"):
        series = series.squeeze().to_pandas()
    if not hasattr(series, "iloc"):
        return None
    import pandas as pd

    index = series.index
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return None
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        index = index - index[0]
    if isinstance(index, pd.TimedeltaIndex):
        index = index / pd.Timedelta(seconds=1)
    times = index.to_numpy(dtype=float) if pd.api.types.is_any_real_numeric_dtype(index) else np.array([np.nan])
    if len(times) != series.size or not (np.isfinite(times).all() and (np.diff(times) >= 0).all()):
        raise DesignError(
            f"{label} must have an index of ascending times, got {reprlib.repr(series.index.tolist())}. Give seconds, "
            "time differences or dates; or use .to_numpy() for one value per control step."
        )
    return times


def validate_length(
    schedule: ValidatedSchedule, label: str, step_counts: Sequence[float], extra_count: int, dt: float
) -> ValidatedSchedule:
    """An array must have one of `step_counts` values, and up to `extra_count` more. The first count is the run's."""

    def is_valid_length(length: int) -> bool:
        return any(count <= length <= count + extra_count for count in step_counts)

    if isinstance(schedule, TimeSeries):
        times, values = schedule.columns
        if schedule.may_number_rows and is_valid_length(len(values)) and np.ptp(times) == len(times) - 1:
            return values
        if times[0] >= max(step_counts) * dt:
            raise DesignError(
                f"{label} starts at {times[0]:g} s, after the end of the run at {step_counts[0] * dt:g} s. "
                "Give it an index in seconds from the start of the run."
            )
    if not isinstance(schedule, np.ndarray) or len(schedule) == 1 or is_valid_length(len(schedule)):
        return schedule
    last_index = int(step_counts[0]) + extra_count - 1
    # Nothing is lost if the surplus repeats the last value that the run can use.
    if len(schedule) > last_index and not np.ptp(schedule[last_index:]):
        return schedule
    message = f"{label} has {len(schedule):,} values, but the run has {step_counts[0]:,.0f} control steps of {dt:g} s."
    hint = "Give one value per control step, or pandas.Series(values, index=times) with float times in seconds."
    if len(schedule) > step_counts[0]:
        raise DesignError(f"{message} {hint}")
    warnings.warn(f"{message} Its last value is held from {(len(schedule) - 1) * dt:g} s. {hint}", stacklevel=1)
    return np.pad(schedule, (0, int(step_counts[0]) - len(schedule)), mode="edge")


def warn_unsampled_pulses(
    schedule: ValidatedSchedule | None, signal: Signal, label: str, dt: float, duration: float, sample_name: str
) -> None:
    """Warn of a pulse of lw.steps that lies between two samples, `dt` apart, of something that is not continuous."""
    if type(schedule) is not Steps:
        return
    times, values = schedule.columns
    samples = np.ceil(np.clip(times, -dt, duration + dt) / dt - SAMPLE_TOLERANCE)
    previous_values = np.r_[signal.nominal, values[:-1]][:-1]
    is_pulse = (values[:-1] != previous_values) & (values[:-1] != values[1:])
    is_lost = is_pulse & (samples[:-1] == samples[1:]) & (times[:-1] > 0) & (times[:-1] < duration)
    for index in np.flatnonzero(is_lost)[:1]:
        warnings.warn(
            f"{label} is {values[index]:g} from {times[index]:g} to {times[index + 1]:g} s, between two {sample_name}, "
            f"so that value has no effect. Make it last at least {dt:g} s.",
            stacklevel=1,
        )


def tabulate_schedules(
    schedules: Mapping[str, ValidatedSchedule], signals: Sequence[Signal], role: str, step_count: int, dt: float
) -> Array:
    """Return one row per step and one column per signal. A signal without a schedule has its nominal value."""
    table = np.tile(np.array([signal.nominal for signal in signals]), (step_count, 1))
    times = compute_sample_times(step_count, dt)
    for column, signal in zip(table.T, signals, strict=True):
        schedule = schedules.get(signal.name)
        label = f"{role}[{signal.name!r}]"
        if isinstance(schedule, Curve) and dt > schedule.max_sample_time * (1 + SAMPLE_TOLERANCE):
            raise DesignError(
                f"{label} is {schedule!r}, which a control period of {dt:g} s would alias. Lower the signal's "
                f"frequency, or make dt at most {schedule.max_sample_time:.3g} s."
            )
        column[:] = sample_schedule(schedule, signal, label, dt, times)
    return table


def sample_schedule(schedule: ValidatedSchedule | None, signal: Signal, label: str, dt: float, times: Array) -> Array:
    """Return the values at `times`. `dt` is the spacing of an array, and sets the rounding of a step's time."""
    if schedule is None:
        values = np.full(len(times), signal.nominal)
    elif isinstance(schedule, Steps):
        step_times, step_values = schedule.columns
        indices = np.searchsorted(step_times, times + SAMPLE_TOLERANCE * dt, side="right")
        values = np.r_[signal.nominal, step_values][indices]
    elif isinstance(schedule, np.ndarray):
        values = schedule[np.minimum(np.rint(times / dt).astype(int), len(schedule) - 1)]
    elif isinstance(schedule, Curve):
        values = np.broadcast_to(schedule.evaluate_times(times), times.shape)
    else:
        values = _evaluate_function(schedule, times, label)
    for index in np.flatnonzero(~(np.abs(values) <= FLOAT32_MAX)):
        raise DesignError(f"{label} is {values[index]:g} at {times[index]:g} s. It must be finite in float32.")
    return values


def _evaluate_function(function: Callable[[float], float], times: Array, label: str) -> Array:
    values = []
    time = 0.0
    try:
        for time in times.tolist():
            values.append(float(function(time)))
    except Exception as error:
        raise DesignError(
            f"{label} returned no number at {time:g} s ({type(error).__name__}: {error}). It must take a time in "
            "seconds and return one number; a previewed reference is read up to one horizon past the end."
        ) from error
    return np.array(values)
