"""Parses a table's cells: labels with units, and numbers with a locale's decimal mark and thousands separators."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from loopwright.errors import DataError
from loopwright.signals import Array, Signal

# The key in `DataFrame.attrs` of the decimal mark of the frame's text cells.
DECIMAL_MARK = "decimal_mark"

_LABEL = re.compile(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
# The apostrophe that prevents a spreadsheet from evaluating a name such as +5V as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@])")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_TIMESTAMP = re.compile(r"[\d/.\-T ]*\d:\d\d[\d:.,+\-Z APM]*")
_LEADING_DIGITS = r"[-+]?[1-9]\d{0,2}"
# The mark in such a number is either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER = re.compile(rf"{_LEADING_DIGITS}[.,]\d{{3}}")
# Thousands separators that are never decimal marks.
_GROUP_SEPARATORS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"


def split_label(label: object) -> Signal:
    """Return the name and unit in a header such as "speed [rad/s]" or "Speed (rpm)"."""
    text = _FORMULA_ESCAPE.sub("", " ".join(str(label).split()))
    match = _LABEL.fullmatch(text)
    if match is None:
        return Signal(text or "unnamed")
    name = match[1]
    unit = (match[2] or match[3] or "").strip()
    is_array_element = unit.isdigit() and text[len(name)] != " "
    return Signal(text) if is_array_element else Signal(name, unit)


def count_values(cells: Iterable[str]) -> int:
    """Return how many of `cells` are numbers or timestamps."""
    return sum(bool(_NUMBER.fullmatch(cell) or _TIMESTAMP.fullmatch(cell)) for cell in cells)


def parse_numbers(frame: pd.DataFrame, index: int, *, is_integer: bool = False) -> Array:
    """Return column `index` of `frame` as floats, with NaN for each cell that is empty, text or ambiguous.

    With `is_integer`, the mark in a text cell such as 1,420 is a thousands separator.
    """
    cells = frame.iloc[:, index]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(dtype=float, na_value=np.nan)
    text = cells.astype("string").str.strip().str.replace("\N{MINUS SIGN}", "-")
    decimal_mark = frame.attrs.get(DECIMAL_MARK, ".")
    separator = f"[{',.'.replace(decimal_mark, '')}{_GROUP_SEPARATORS}]"
    integer_separator = separator if is_integer else f"[{_GROUP_SEPARATORS}]"
    # A point or comma is certainly a thousands separator only if a decimal mark follows.
    grouped_number = rf"{_LEADING_DIGITS}(?:(?:{separator}\d{{3}})+[{decimal_mark}]\d+|(?:{integer_separator}\d{{3}})+)"
    is_grouped = text.str.fullmatch(grouped_number, na=False)
    text = text.mask(is_grouped, text[is_grouped].str.replace(separator, "", regex=True))
    if decimal_mark == ",":
        # Among decimal commas a point is ambiguous, so it makes the cell invalid.
        is_text = cells.map(type).eq(str)
        text = text.mask(is_text, text.str.replace(".", "?").str.replace(",", "."))
    return pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def detect_decimal_mark(body: str, separator: str) -> str:
    """Return "." or "," for the data rows `body`, whose cells are delimited by `separator`."""
    with_comma, with_point = _find_numbers_with_marks(body, separator)
    comma_count = sum(not AMBIGUOUS_NUMBER.fullmatch(cell) for cell in with_comma)
    point_count = sum(not AMBIGUOUS_NUMBER.fullmatch(cell) for cell in with_point)
    if min(comma_count, point_count) == 0 and max(comma_count, point_count) > 1:
        return "," if comma_count else "."
    # A comma-separated file whose only quoted numbers are like "1,050" comes from a locale with decimal points.
    if separator == "," and not comma_count:
        return "."
    return "," if len(with_comma) > len(with_point) else "."


def check_ambiguous_marks(frame: pd.DataFrame, path: Path, body: str, separator: str) -> list[str]:
    """If every mark may separate thousands, return a note, or raise if a column such as 985, 1.004 suggests so."""
    with_comma, with_point = _find_numbers_with_marks(body, separator)
    numbers = with_comma + with_point
    # In a comma-separated file a point is always a decimal mark.
    if separator == "," or not numbers or not all(map(AMBIGUOUS_NUMBER.fullmatch, numbers)):
        return []
    for index, name in enumerate(frame.columns):
        column = pd.Series(parse_numbers(frame, index), frame.index)
        has_fraction = column % 1 > 0
        if column[~has_fraction].abs().max() > 10 * column[has_fraction].abs().max():
            raise DataError(
                f"Column {name!r} of {path} has {column[has_fraction].iloc[0]:.3f} in line {has_fraction.idxmax()} "
                "among much larger integers, so its mark may separate thousands. Save it without thousands separators."
            )
    return [f"Assumed that the mark in numbers such as {numbers[0]} is a decimal mark, not a thousands separator."]


def _find_numbers_with_marks(body: str, separator: str) -> tuple[list[str], list[str]]:
    """Return the numbers that contain a comma, and those that contain a point."""
    cells = re.findall(r'"([^"\n]*)"', body) if separator == "," else re.split(f'[{separator}\n"]', body)
    with_comma = [cell.strip() for cell in cells if "," in cell and _NUMBER.fullmatch(cell.strip())]
    return with_comma, re.findall(r"(?<![\d.:])\d+\.\d+(?![\d.:])", body)
