"""Columns that have no sample in some rows, because their sensor is slower than the log or loses samples."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loopwright.errors import DataError
from loopwright.signals import Array

FORMAT_PREFIX = "loopwright log format "
# A log without this last column has version 1, in which every row is complete.
FORMAT_HEADER = f"{FORMAT_PREFIX}2"
# The key in `DataFrame.attrs` that means the same as that column.
ALLOWS_MISSING_SAMPLES = "allows_missing_samples"

Mask = NDArray[np.bool_]
_MIN_SAMPLE_COUNT = 8
# In multiples of a column's mean sample interval.
_MAX_GAP = 10
_MAX_REGRESSION_ROWS = 20_000
_RIDGE_FACTORS = np.logspace(-9, 3, 25)


def remove_format_column(frame: pd.DataFrame, source: str) -> tuple[pd.DataFrame, bool]:
    """Return `frame` without the column that states its format version, and whether it allows missing samples."""
    headers = [header for header in frame.columns if str(header).lower().startswith(FORMAT_PREFIX)]
    for header in headers:
        if header.lower() != FORMAT_HEADER:
            raise DataError(f"{source} has the unsupported {header}. Upgrade Loopwright to read it.")
    return frame.drop(columns=headers), bool(headers or frame.attrs.get(ALLOWS_MISSING_SAMPLES))


def is_subsampled(has_sample: Mask) -> bool:
    """Return whether the samples come at a regular interval of more than one row, unlike cells that were lost."""
    intervals = np.diff(np.flatnonzero(has_sample))
    if len(intervals) < _MIN_SAMPLE_COUNT:
        return False
    return bool(np.mean(intervals > 1) >= 0.25 and np.mean(np.abs(intervals - np.median(intervals)) <= 1) >= 0.9)


def split_and_fill(time: Array, inputs: Array, outputs: Array) -> list[tuple[Array, Array, Array]]:
    """Return (time, inputs, outputs) without NaN for each segment between long gaps in a column."""
    segments = _find_segments(~np.isnan(np.column_stack([inputs, outputs])))
    return [(time[rows], *_fill_segment(time[rows], inputs[rows], outputs[rows])) for rows in segments]


def _find_segments(has_sample: Mask) -> list[slice]:
    """Return the row ranges in which no column of `has_sample` has a long gap."""
    is_covered = np.ones(len(has_sample), dtype=bool)
    for column in has_sample.T:
        indices = np.flatnonzero(column)
        if len(indices) < 2:
            return []
        edges = np.r_[-1, indices, len(column)]
        intervals = np.sort(np.diff(indices))
        # The longest intervals are the candidates for gaps, so they do not count towards the mean.
        mean_interval = intervals[: max(1, int(0.95 * len(intervals)))].mean()
        for gap_index in np.flatnonzero(np.diff(edges) > _MAX_GAP * mean_interval):
            is_covered[edges[gap_index] + 1 : edges[gap_index + 1]] = False
    boundaries = np.flatnonzero(np.diff(is_covered, prepend=False, append=False)).reshape(-1, 2)
    segments = [slice(start, stop) for start, stop in boundaries.tolist()]
    return [rows for rows in segments if has_sample[rows].any(axis=0).all()]


def _fill_segment(time: Array, inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Replace each NaN: inputs hold their last sample, and outputs are estimated from the complete signals."""
    inputs = np.column_stack([_hold_samples(column) for column in inputs.T])
    is_complete = ~np.isnan(outputs).any(axis=0)
    regressors = np.column_stack([inputs, outputs[:, is_complete]])
    outputs = outputs.copy()
    for index in np.flatnonzero(~is_complete):
        outputs[:, index] = _estimate_output(time, outputs[:, index], regressors)
    return inputs, outputs


def _hold_samples(values: Array) -> Array:
    indices = np.flatnonzero(~np.isnan(values))
    return values[indices[np.maximum(np.searchsorted(indices, np.arange(len(values)), side="right") - 1, 0)]]


def _estimate_output(time: Array, values: Array, regressors: Array) -> Array:
    """Return a linear response to `regressors`, plus the interpolated residual. The samples themselves are kept.

    Interpolating `values` alone would remove the response to inputs that change between samples, and a model that
    is fitted to the result would be too slow.
    """
    indices = np.flatnonzero(~np.isnan(values))
    response = np.zeros(len(values))
    if len(indices) >= _MIN_SAMPLE_COUNT:
        features = _filter_regressors(regressors, np.diff(indices).mean())
        training_rows = indices[:_MAX_REGRESSION_ROWS]
        errors = _compute_interpolation_errors(
            time[training_rows], np.column_stack([features[training_rows], values[training_rows]])
        )
        response = features @ _solve_ridge_regression(errors[:, :-1], errors[:, -1])
    estimate = response + np.interp(time, time[indices], (values - response)[indices])
    return np.where(np.isnan(values), estimate, values)


def _filter_regressors(regressors: Array, sample_interval: float) -> Array:
    """Return the standardised regressors, and first-order lags of them of up to 8 times `sample_interval` rows."""
    # Imported here because it takes half a second, and complete logs do not need it.
    from scipy.signal import lfilter

    scaled = (regressors - regressors[0]) / np.maximum(regressors.std(axis=0), np.finfo(float).tiny)
    poles = [0.0, *np.exp(-1 / np.geomspace(1, 8 * sample_interval, 7))]
    return np.column_stack([scaled, *(lfilter([0, 1 - pole], [1, -pole], scaled, axis=0) for pole in poles)])


def _compute_interpolation_errors(time: Array, samples: Array) -> Array:
    """Return the distance of each inner row from the line between its neighbours."""
    fraction = ((time[1:-1] - time[:-2]) / (time[2:] - time[:-2]))[:, None]
    return samples[1:-1] - (1 - fraction) * samples[:-2] - fraction * samples[2:]


def _solve_ridge_regression(features: Array, targets: Array) -> Array:
    """Return the coefficients under the ridge penalty that generalised cross-validation selects."""
    left, singular_values, right = np.linalg.svd(features, full_matrices=False)
    penalties = _RIDGE_FACTORS[:, None] * singular_values[0] ** 2 + np.finfo(float).tiny
    gains = singular_values / (singular_values**2 + penalties)
    projections = left.T @ targets
    residuals = targets - (gains * singular_values * projections) @ left.T
    # Interpolation errors are correlated, so each coefficient is charged two degrees of freedom.
    degrees_of_freedom = np.maximum(len(targets) - 2 * (gains * singular_values).sum(axis=1), 1e-9)
    best_index = np.argmin((residuals**2).sum(axis=1) / degrees_of_freedom**2)
    return right.T @ (gains[best_index] * projections)
