"""Looks up a table's columns by name, and reports invalid cells by their row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from loopwright.errors import DataError, suggest_name
from loopwright.logs.cells import parse_numbers, split_label
from loopwright.signals import Array, Signal, get_names

MAX_MAGNITUDE = 1e30


class NamedColumns:
    """The columns of `frame`. Messages call the table `source`, and a row `row_noun` with its label in the index."""

    def __init__(self, frame: pd.DataFrame, source: str, row_noun: str = "row") -> None:
        if len(frame) < 2:
            raise DataError(f"{source} must have at least 2 rows of data, got {len(frame)}.")
        self.frame = frame
        self.source = source
        self.row_noun = row_noun
        self.row_labels = frame.index
        self.signals = tuple(map(split_label, frame.columns))

    def __len__(self) -> int:
        return len(self.frame)

    def signal(self, name: str) -> Signal:
        """Return the column's unit, with its name as the caller wrote it."""
        column = self.signals[self.find_column(name)]
        return Signal(name if name.casefold() == column.name.casefold() else split_label(name).name, column.unit)

    def find_column(self, name: str) -> int:
        """Return the index of the column with this header or name. Letter case is ignored where that is unambiguous."""
        column_names = get_names(self.signals)
        comparisons: list[tuple[object, Sequence[object]]] = [
            (name, list(self.frame.columns)),
            (name, column_names),
            (str(name).strip().casefold(), [column_name.casefold() for column_name in column_names]),
            (split_label(name).label.casefold(), [signal.label.casefold() for signal in self.signals]),
        ]
        for query, keys in comparisons:
            match_count = keys.count(query)
            if match_count > 1:
                raise DataError(f"{self.source} has {match_count} columns named {name!r}. Give each a unique name.")
            if match_count:
                return keys.index(query)
        raise DataError(f"{self.source} has no column {name!r}. {suggest_name(name, column_names)}")

    def parse_numbers(self, index: int) -> Array:
        """Return column `index` as floats, with NaN for each cell that is not a number."""
        return parse_numbers(self.frame, index)

    def validate_cells(self, index: int, values: Array, expected: str, alternative: str = "") -> Array:
        """Return `values`, or raise DataError naming the first cell of column `index` whose value is not finite."""
        invalid_rows = np.flatnonzero(~(np.abs(values) < MAX_MAGNITUDE))
        if len(invalid_rows):
            cell = self.frame.iloc[invalid_rows[0], index]
            actual = "NaN or nothing" if pd.isna(cell) else repr(str(cell)[:40])
            others = f", as do {len(invalid_rows) - 1} more rows" if len(invalid_rows) > 1 else ""
            raise DataError(
                f"Column {self.signals[index].name!r} has {actual} instead of {expected} in "
                f"{self.describe_row(invalid_rows[0])}{others}. Correct the value or delete the row{alternative}."
            )
        return values

    def describe_row(self, row: int) -> str:
        """Return the location of row index `row`, such as "line 7 of log.csv"."""
        return f"{self.row_noun} {self.row_labels[row]} of {self.source}"
