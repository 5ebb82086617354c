"""Converts a log's time column to seconds, and resamples irregular samples onto a uniform grid."""

import re
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loopwright.errors import DataError, Keyword
from loopwright.signals import Array, Signal

_SECONDS_PER_DAY = 86400.0
_UNIT_ALIASES = {
    1.0: "s sec secs second seconds",
    1e-3: "ms msec millis millisecond milliseconds",
    1e-6: "us µs μs usec micros microsecond microseconds",
    1e-9: "ns nanos nanosecond nanoseconds",
    60.0: "min minute minutes",
    3600.0: "h hr hour hours",
    _SECONDS_PER_DAY: "day days",
}
_SECONDS_PER_UNIT = {alias: seconds for seconds, aliases in _UNIT_ALIASES.items() for alias in aliases.split()}
_TIME_NAME = re.compile(
    r"(?:t|(?:elapsed|date)?[ _]?time(?:[ _]?stamp)?|tout|elapsed|zeit|temps|tiempo)"
    rf"(?:[ _/]*({'|'.join(_SECONDS_PER_UNIT)}))?|(millis|micros|seconds|ms)"
)
# Common sample times of slow loggers. A time with such a step as a fraction of a day may be a serial date.
_LOGGER_STEP_MINUTES = (1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720)
# Timestamps within this fraction of a step of a uniform grid count as being on it.
_GRID_TOLERANCE = 0.1
_MIN_GAP_STEPS = 5.5
# Counters of 16, 24 and 32 bits, raw or divided down to a larger unit.
_COUNTER_PERIODS = sorted(2**bits / divisor for bits in (16, 24, 32) for divisor in (1, 1e3, 1e6))


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name.casefold()))


def convert_to_seconds(values: Array, column: Signal, source: str) -> tuple[Array, list[str]]:
    """Return the seconds since the first sample, using the unit in the column's header or name, and notes."""
    name = column.name
    match = _TIME_NAME.fullmatch(name.casefold())
    unit = column.unit or (match and (match[1] or match[2])) or ""
    elapsed = values - values[0]
    if unit.casefold() in _SECONDS_PER_UNIT:
        return elapsed * _SECONDS_PER_UNIT[unit.casefold()], []
    if unit:
        message = f"The time column of {source} is in {unit!r}. Use s, ms, us, ns, min, h or days, or give "
        raise DataError(message, Keyword("dt"), ".")
    for unit in ("ms", "us", "ns"):
        if 1e9 < values[0] * _SECONDS_PER_UNIT[unit] < 4e9:
            return elapsed * _SECONDS_PER_UNIT[unit], [f"Assumed that {name!r} is Unix time in {unit}."]
    step = np.median(np.diff(values))
    # A spreadsheet counts days since 1900.
    is_date_step = step < 5e-4 or np.isclose(step * _SECONDS_PER_DAY / 60, _LOGGER_STEP_MINUTES, rtol=1e-3).any()
    if 36_000 < values[0] < 60_000 and is_date_step:
        message = (
            f"The time in {source} starts at {values[0]:.10g}, which could be seconds or a spreadsheet's date. "
            f"Label it '{name} [s]' or '{name} [days]', or give "
        )
        raise DataError(message, Keyword("dt"), ".")
    if step >= 1:
        return elapsed, [f"Assumed that {name!r} is in seconds. If it is not, label it '{name} [ms]' or give dt=."]
    return elapsed, []


def unwrap_counter(values: Array) -> tuple[Array, list[str]]:
    """Undo the overflows of a counter. The drop at a board's restart matches no counter period, so it is kept."""
    steps = np.diff(values, prepend=values[0])
    if not (steps < 0).any():
        return values, []
    for period in _COUNTER_PERIODS:
        is_overflow = steps < -period / 2
        if period <= np.ptp(values) or not is_overflow.any():
            continue
        if np.median(steps[is_overflow]) + period <= _MIN_GAP_STEPS * np.median(steps):
            note = f"Unwrapped the time, which overflows every {period:.10g}."
            return values + period * np.cumsum(is_overflow), [note]
    return values, []


def parse_timestamps(column: pd.Series) -> Array:
    """Return the seconds since the first date-time or time of day, with NaN for a cell that is neither."""
    if column.dtype.kind in "mM":
        return _compute_elapsed_seconds(column)
    text = column.astype("string").str.strip().str.replace(r",(?<=:\d\d,)(?=\d)", ".", regex=True)
    if re.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d*)?", str(text.iloc[0])):
        return _parse_times_of_day(text)
    iso_seconds = _parse_dates(text, format="ISO8601")
    if not np.isnan(iso_seconds).any():
        return iso_seconds
    candidates = [iso_seconds, _parse_dates(text, dayfirst=False), _parse_dates(text, dayfirst=True)]
    if np.isnan(candidates).any(axis=1).all():
        candidates.append(_parse_dates(text, format="mixed"))
    # Day and month are distinguishable only where the date changes, and there the wrong order jumps by a month.
    return min(candidates, key=lambda seconds: (np.isnan(seconds).sum(), np.abs(np.nan_to_num(seconds)).max()))


def _parse_times_of_day(text: pd.Series) -> Array:
    text = text.str.replace(r"^(\d+:\d\d\.\d*)$", r"0:\1", regex=True)
    text = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    seconds = _compute_elapsed_seconds(pd.to_timedelta(text, errors="coerce"))
    is_new_day = np.diff(seconds, prepend=0) < -_SECONDS_PER_DAY / 2
    return seconds + _SECONDS_PER_DAY * np.cumsum(is_new_day)


def _parse_dates(text: pd.Series, **options: object) -> Array:
    with warnings.catch_warnings(action="ignore"):
        return _compute_elapsed_seconds(pd.to_datetime(text, errors="coerce", utc=True, **options))


def _compute_elapsed_seconds(timestamps: pd.Series) -> Array:
    return (timestamps - timestamps.iloc[0]).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)


def find_segments(time: Array) -> tuple[float, list[slice]]:
    """Return the sample time of increasing timestamps, and the row ranges between their gaps."""
    steps = np.diff(time)
    median_step = np.median(steps)
    is_gap = steps > _MIN_GAP_STEPS * median_step
    boundaries = [0, *(np.flatnonzero(is_gap) + 1).tolist(), len(time)]
    segments = [slice(start, stop) for start, stop in pairwise(boundaries)]
    dt = float(steps[~is_gap].mean())
    # Lost samples lengthen the mean step, so prefer the regular steps if they are the majority.
    is_regular = np.abs(steps - median_step) < _GRID_TOLERANCE * median_step
    if is_regular.mean() > 0.8 and not all(is_uniform(time[rows], dt) for rows in segments):
        dt = float(steps[is_regular].mean())
    return float(f"{dt:.7g}"), segments


def is_covered(time: Array, query_times: Array, dt: float) -> NDArray[np.bool_]:
    """Return which `query_times` lie between samples of `time`, and not in what is a gap at the sample time `dt`."""
    edges = np.concatenate([[-np.inf], time, [np.inf]])
    previous_times = edges[np.searchsorted(edges, query_times, side="right") - 1]
    next_times = edges[np.searchsorted(edges, query_times)]
    return next_times - previous_times <= _MIN_GAP_STEPS * dt


def is_uniform(time: Array, dt: float) -> bool:
    offsets = time - time[0] - dt * np.arange(len(time))
    return bool(np.ptp(offsets) <= 2 * _GRID_TOLERANCE * dt + 1e-6 * (time[-1] - time[0]))


def resample_segment(time: Array, inputs: Array, outputs: Array, dt: float) -> tuple[Array, Array]:
    """Return the zero-order-hold inputs averaged over each step of `dt`, and the outputs interpolated at its start."""
    if is_uniform(time, dt):
        return inputs, outputs
    grid = time[0] + dt * np.arange(int((time[-1] - time[0]) / dt + _GRID_TOLERANCE) + 2)
    edges = np.append(time, grid[-1] + dt)
    integrals = np.cumsum(np.vstack([0 * inputs[0], inputs * np.diff(edges)[:, None]]), axis=0)
    return (
        np.column_stack([np.diff(np.interp(grid, edges, integral)) / dt for integral in integrals.T]),
        np.column_stack([np.interp(grid[:-1], time, column) for column in outputs.T]),
    )
