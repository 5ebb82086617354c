"""A measured log: named columns with units, on a time axis."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import pairwise

import numpy as np
import pandas as pd

from loopwright.checks import validate_finite, validate_positive
from loopwright.errors import DataError, Keyword
from loopwright.logs import clock, missing_samples
from loopwright.logs.cells import split_label
from loopwright.logs.columns import MAX_MAGNITUDE, NamedColumns
from loopwright.logs.missing_samples import Mask
from loopwright.signals import Array, Signal, get_names

_MAX_INTERPOLATED_RUN = 4
_SELECT_EXAMPLE = '{"voltage": "Supply", "current [A]": ("Current", 1e-3)}'


class Log(NamedColumns):
    """Columns that are sampled at a fixed interval. `read_log` constructs it.

    A column is validated when it is used, so text or blanks in other columns are harmless. The column of a slower
    sensor is NaN between its samples.

    Attributes
    ----------
    dt : float
        The sample time, in s.
    time : ndarray
        The time of each row since the first, in s.
    signals : tuple of Signal
        The name and unit of each column.
    notes : list of str
        What was dropped, assumed or resampled.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        time: str | None = None,
        dt: float | None = None,
        source: str = "the data frame",
        notes: Sequence[str] = (),
        row_noun: str = "row",
    ) -> None:
        columns, allows_missing = missing_samples.remove_format_column(_convert_index_to_column(frame), source)
        super().__init__(columns, source, row_noun)
        self.row_labels = frame.index
        self.notes = list(notes)
        if dt is None:
            self.time = self._drop_repeated_times(self._read_time(time))
            self.dt, self._segments = clock.find_segments(self.time)
            self._note_irregular_sampling()
        else:
            self.dt = validate_positive(dt, "dt", DataError)
            self.time = self.dt * np.arange(len(frame), dtype=float)
            self._segments = [slice(0, len(frame))]
        self._sparse_columns = self._find_sparse_columns(allows_missing)

    def __repr__(self) -> str:
        labels = ", ".join(signal.label for signal in self.signals)
        return f"Log({self.source}: {len(self)} rows every {self.dt:g} s; {labels})"

    def __getitem__(self, name: str) -> Array:
        """Return a column as recorded, with one value for each entry of `time`."""
        index = self.find_column(name)
        values = self.parse_numbers(index)
        is_missing = self.frame.iloc[:, index].isna().to_numpy() & (index in self._sparse_columns)
        alternative = f", or interpolate it with --mend or lw.read_log(...).mend({name!r})"
        self.validate_cells(index, np.where(is_missing, 0, values), "a number", alternative)
        return values

    def mend(self, *columns: str) -> "Log":
        """Return a copy in which the invalid cells of `columns` are interpolated.

        Up to four consecutive blank or unreadable cells are interpolated. The rows of a longer run are dropped, which
        splits the log there. A sensor that has samples in fewer than half of the rows stays NaN between them.
        """
        if not columns:
            raise DataError(f"mend needs at least one of the columns {', '.join(get_names(self.signals))}.")
        frame = self.frame.copy()
        is_kept = np.ones(len(self), dtype=bool)
        notes = []
        for index in dict.fromkeys(map(self.find_column, columns)):
            name = self.signals[index].name
            values = self.parse_numbers(index)
            is_valid = np.abs(values) < MAX_MAGNITUDE
            if is_valid.mean() < 0.5 and index in self._sparse_columns:
                frame.isetitem(index, np.where(is_valid, values, np.nan))
                continue
            if is_valid.mean() < 0.5:
                raise DataError(
                    f"Column {name!r} has numbers in only {is_valid.sum()} of the {len(self)} rows of {self.source}, "
                    "which is too few to interpolate. Omit the column, or keep only the rows that have it."
                )
            is_usable = np.concatenate([_find_usable_rows(is_valid[rows]) for rows in self._segments])
            interpolated = np.interp(self.time, self.time[is_valid], values[is_valid])
            frame.isetitem(index, np.where(is_valid, values, interpolated))
            is_kept &= is_usable
            changes = {"Interpolated {} cells of": is_usable & ~is_valid, "Dropped {} rows without": ~is_usable}
            for action, is_changed in changes.items():
                if is_changed.any():
                    location = f"{self.row_noun} {self.row_labels[is_changed.argmax()]}"
                    notes.append(f"{action.format(is_changed.sum())} {name!r}, first in {location}.")
        if is_kept.sum() < 2:
            raise DataError(f"No rows of {self.source} have all of {', '.join(columns)}. Pass fewer columns to mend.")
        log = self._replace_frame(frame[is_kept], notes)
        log.time = self.time[is_kept]
        log.row_labels = self.row_labels[is_kept]
        is_start = ~np.roll(is_kept, 1)
        is_start[[rows.start for rows in self._segments]] = True
        boundaries = [*np.flatnonzero(is_start[is_kept]).tolist(), len(log)]
        log._segments = [slice(start, stop) for start, stop in pairwise(boundaries)]
        return log

    def select(self, columns: Mapping[str, str | tuple[str, float]]) -> "Log":
        """Return a log of only `columns`, renamed and converted to other units.

        {"voltage": "Supply"} renames a column, and {"current [A]": ("Current", 1e-3)} also multiplies it.
        """
        if not isinstance(columns, Mapping) or not columns:
            raise DataError(f"columns must map each new name to a column, as in {_SELECT_EXAMPLE}, got {columns!r}.")
        selected = dict(self._convert_column(label, selection) for label, selection in columns.items())
        log = self._replace_frame(pd.DataFrame(selected), [])
        log._sparse_columns = {index for index, values in enumerate(selected.values()) if np.isnan(values).any()}
        return log

    def split_experiments(
        self, inputs: Sequence[Signal], outputs: Sequence[Signal], dt: float | None = None
    ) -> list[tuple[Array, Array]]:
        """Return (inputs, outputs) for each segment between gaps, resampled every `dt` seconds and without NaN."""
        for signal in (*inputs, *outputs):
            unit = self.signal(signal.name).unit
            if unit and signal.unit and unit.casefold() != signal.unit.casefold():
                raise DataError(
                    f"{signal.name!r} is in {unit} in {self.source}, but the model has it in {signal.unit}. Convert "
                    f"the column with lw.read_log(...).select({{{signal.label!r}: ({signal.name!r}, factor), ...}})."
                )
        u = np.column_stack([self[signal.name] for signal in inputs])
        y = np.column_stack([self[signal.name] for signal in outputs])
        segments = [(self.time[rows], u[rows], y[rows]) for rows in self._segments]
        if np.isnan(u).any() or np.isnan(y).any():
            segments = [filled for segment in segments for filled in missing_samples.split_and_fill(*segment)]
        return [clock.resample_segment(*segment, dt or self.dt) for segment in segments]

    def _convert_column(self, label: str, selection: str | tuple[str, float]) -> tuple[str, Array]:
        """Return the new label and the values for one entry of `select`."""
        if not (isinstance(selection, str) or (isinstance(selection, tuple | list) and len(selection) == 2)):
            raise DataError(
                f"columns[{label!r}] must be a column, or a column and a factor, as in {_SELECT_EXAMPLE}, "
                f"got {selection!r}."
            )
        name, factor = (selection, 1.0) if isinstance(selection, str) else selection
        target = split_label(label)
        old_unit = self.signal(name).unit
        new_unit = target.unit or old_unit
        if old_unit and isinstance(selection, str) and new_unit.casefold() != old_unit.casefold():
            raise DataError(f"{name!r} is in {old_unit}. Give the factor to {new_unit}, as ({name!r}, factor).")
        if old_unit and not target.unit and factor != 1:
            raise DataError(f"Scaled, {name!r} is no longer in {old_unit}. Give its unit, as '{target.name} [unit]'.")
        return Signal(target.name, new_unit).label, self[name] * validate_finite(
            factor, f"The factor of {label!r}", DataError
        )

    def _replace_frame(self, frame: pd.DataFrame, notes: list[str]) -> "Log":
        log = copy(self)
        log.frame = frame
        log.signals = tuple(map(split_label, frame.columns))
        log.notes = self.notes + notes
        return log

    def _find_sparse_columns(self, allows_missing: bool) -> set[int]:
        """Return the indices of the columns in which an empty cell is a sample that was not taken, and note them."""
        indices = set()
        for index, signal in enumerate(self.signals):
            has_sample = self.frame.iloc[:, index].notna().to_numpy()
            if has_sample.all() or not has_sample.any():
                continue
            if allows_missing or missing_samples.is_subsampled(has_sample):
                indices.add(index)
                self.notes.append(
                    f"{signal.name!r} has samples in {has_sample.sum()} of {len(self)} rows. Between them, an output "
                    "is estimated from the faster signals, and an input is held."
                )
        return indices

    def _find_time_column(self) -> int:
        indices = [index for index, signal in enumerate(self.signals) if clock.is_time_name(signal.name)]
        if indices:
            # T is as often a temperature or a torque.
            return min(indices, key=lambda index: self.signals[index].name == "T")
        if re.search(r"\d:\d\d", str(self.frame.iloc[0, 0])):
            return 0
        raise DataError(
            f"{self.source} has no time column among {', '.join(get_names(self.signals))}. ",
            "Label one 'time [s]', name it with ",
            Keyword("time"),
            ", or give the sample time in seconds with ",
            Keyword("dt"),
            ".",
        )

    def _read_time(self, name: str | None) -> Array:
        index = self.find_column(name) if name else self._find_time_column()
        column = self.frame.iloc[:, index]
        if column.dtype.kind in "mM" or ":" in str(column.iloc[0]):
            return self.validate_cells(index, clock.parse_timestamps(column), "a time")
        counts = self.validate_cells(index, self.parse_numbers(index), "a time")
        counts, overflow_notes = clock.unwrap_counter(counts)
        seconds, unit_notes = clock.convert_to_seconds(counts, self.signals[index], self.source)
        self.notes += overflow_notes + unit_notes
        return seconds

    def _drop_repeated_times(self, time: Array) -> Array:
        steps = np.diff(time, prepend=-np.inf)
        if (steps < 0).any():
            raise DataError(
                f"Time runs backwards in {self.describe_row(int(np.argmax(steps < 0)))}. Sort the rows, save each "
                "experiment as a separate log, or ignore the time column by giving the sample time with ",
                Keyword("dt"),
                ".",
            )
        repeated_rows = np.flatnonzero(steps == 0)
        if len(repeated_rows) > len(time) / 10:
            raise DataError(
                f"{len(repeated_rows)} rows repeat the time of the previous row, first in "
                f"{self.describe_row(repeated_rows[0])}. Save the time with more digits, or give the sample time with ",
                Keyword("dt"),
                ".",
            )
        if len(repeated_rows):
            self.notes.append(f"Dropped {len(repeated_rows)} rows that repeat the time of the previous row.")
            self.frame = self.frame[steps > 0]
            self.row_labels = self.row_labels[steps > 0]
        return time[steps > 0]

    def _note_irregular_sampling(self) -> None:
        if len(self._segments) > 1:
            location = f"{self.row_noun} {self.row_labels[self._segments[1].start]}"
            self.notes.append(f"Split into {len(self._segments)} experiments at gaps in time, first before {location}.")
        if not all(clock.is_uniform(self.time[rows], self.dt) for rows in self._segments):
            self.notes.append(f"Resampled uneven timestamps to a step of {self.dt:g} s.")


def _convert_index_to_column(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with its index as a column, if the index holds times or has a name."""
    if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return frame if "time" in frame else frame.reset_index(names="time")
    return frame if frame.index.name is None or frame.index.name in frame else frame.reset_index()


def _find_usable_rows(is_valid: Mask) -> Mask:
    """Return which rows are valid, or lie in a short run of invalid rows between two valid ones."""
    rows = np.arange(len(is_valid), dtype=float)
    previous_valid = np.maximum.accumulate(np.where(is_valid, rows, -np.inf))
    next_valid = np.minimum.accumulate(np.where(is_valid, rows, np.inf)[::-1])[::-1]
    return next_valid - previous_valid <= _MAX_INTERPOLATED_RUN + 1
