"""Locates a table among the first rows of a file: its separator, its header and its first data row."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from loopwright.errors import DataError
from loopwright.logs.cells import count_values, detect_decimal_mark, split_label

MAX_COLUMNS = 2000
HEAD_LINE_COUNT = 300
# In order of preference. Decimal commas split into numbers too, so the comma follows the separators used with them.
SEPARATORS = "\t;,| "
_UNIT = re.compile(r"[\[(].*[\])]|s|ms|us|µs|sec|seconds?|", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`skipped_row_count` is the number of rows above the data, including the header."""

    separator: str
    headers: list[str]
    skipped_row_count: int


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of `line`, without trailing empty ones."""
    if separator == " ":
        line = line.strip()
    return trim_cells(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))


def trim_cells(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_data_row(cells: list[str]) -> bool:
    return count_values(cells) >= 2


def find_numeric_layout(path: Path, rows_by_separator: Mapping[str, list[list[str]]]) -> Layout:
    """Return the layout of a table of numbers, from its first rows as split by each candidate separator."""
    row_counts = {separator: sum(map(is_data_row, rows)) for separator, rows in rows_by_separator.items()}
    max_row_count = max(row_counts.values())
    if not max_row_count:
        raise DataError(
            f"{path} has no rows of numbers in its first {HEAD_LINE_COUNT} lines. "
            "A log is a CSV file with a header row and then one row per sample."
        )
    separator = next(separator for separator, row_count in row_counts.items() if row_count >= max_row_count / 2)
    rows = rows_by_separator[separator]
    data_indices = [index for index, row in enumerate(rows) if is_data_row(row) and not row[0].startswith("#")]
    widths = sorted(len(rows[index]) for index in data_indices)
    width = widths[len(widths) // 2] if widths else 0
    sample_index = data_indices[len(data_indices) // 2] if data_indices else 0
    text_indices = [i for i, row in enumerate(rows[:sample_index]) if len(row) >= width and not count_values(row)]
    if not text_indices:
        raise DataError(
            f"{path} has rows of {width} values but no header row with as many names. "
            f"Add one above the numbers, such as: time [s]{separator}voltage [V]{separator}speed [rad/s]"
        )
    # A row of units is shorter than the header if the last columns have none.
    next_row = rows[text_indices[-1] + 1]
    if 0 < len(next_row) < width and not count_values(next_row) and _is_unit_row(next_row, rows[sample_index]):
        text_indices.append(text_indices[-1] + 1)
    last_index = text_indices[-1]
    headers = rows[last_index]
    if last_index - 1 in text_indices and _is_unit_row(headers, rows[sample_index]):
        headers = _append_units(rows[last_index - 1], rows[last_index])
    if len(headers) > MAX_COLUMNS:
        raise DataError(f"{path} has {len(headers)} columns; the limit is {MAX_COLUMNS}. Save only those you need.")
    # A logger that repeats its header has samples above the last repetition.
    first_index = rows.index(rows[last_index])
    return Layout(separator, [headers[0].lstrip("#% "), *headers[1:]], first_index + 1)


def find_text_layout(path: Path, lines: list[str], column: str) -> Layout:
    """Return the layout whose header is the first row that names `column`, or else the widest row."""
    layouts = [
        Layout(separator, split_line(line, separator), line_number)
        for line_number, line in enumerate(lines, 1)
        for separator in SEPARATORS.replace(" ", "")
    ]
    layouts = [layout for layout in layouts if sum(map(bool, layout.headers)) > 1] or layouts
    name = split_label(column).name.casefold()
    for layout in layouts:
        if any(split_label(header).name.casefold() == name for header in layout.headers):
            return layout
    widest = max(layouts, key=lambda layout: len(layout.headers))
    if not widest.headers:
        raise DataError(f"{path} is empty. It needs a header row that names {column!r}.")
    return widest


def find_marked_layout(head: str, marker: str) -> tuple[Layout, int, str] | None:
    """Return the layout whose header has a cell that starts with `marker`, that cell's index and the decimal mark."""
    match = re.search(rf'(?:([,;\t|]) *"? *)?{re.escape(marker)}\w*(?: *"? *([,;\t|]))?', head, re.IGNORECASE)
    if match is None:
        return None
    separator = match[1] or match[2] or ","
    rows = list(islice(csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True), HEAD_LINE_COUNT))
    for header_index, headers in enumerate(rows):
        has_marker = [header.casefold().startswith(marker.casefold()) for header in headers]
        if any(has_marker):
            marker_index = has_marker.index(True)
            # A row of units may follow the header.
            data_indices = (i for i in range(header_index + 1, len(rows)) if is_data_row(trim_cells(rows[i])))
            start = next(data_indices, len(rows))
            body = "\t".join(cell for row in rows[start:] for index, cell in enumerate(row) if index != marker_index)
            return Layout(separator, headers, start), marker_index, detect_decimal_mark(body, "\t")
    return None


def _is_unit_row(cells: list[str], sample_cells: list[str]) -> bool:
    # A column of date-times has no unit, so its cell in a row of units is empty.
    return any(cell and _UNIT.fullmatch(cell) for cell in cells) or (not cells[0] and ":" in sample_cells[0])


def _append_units(names: list[str], unit_cells: list[str]) -> list[str]:
    units = [cell.strip("[]()").removesuffix("-") for cell in unit_cells] + [""] * len(names)
    return [
        f"{name} [{unit}]" if unit and not name.endswith(("]", ")")) else name
        for name, unit in zip(names, units, strict=False)
    ]
