"""The one parser of delimited text, for logs, saved runs and image labels.

Each reader returns the cells under their headers, indexed by line number. A column that is not entirely numeric stays
text, for `cells.parse_numbers`.
"""

import csv
import io
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from loopwright.errors import DataError
from loopwright.logs.cells import DECIMAL_MARK, check_ambiguous_marks, count_values, detect_decimal_mark
from loopwright.logs.dialects import detect_dialect
from loopwright.logs.layout import (
    HEAD_LINE_COUNT,
    MAX_COLUMNS,
    SEPARATORS,
    Layout,
    find_marked_layout,
    find_numeric_layout,
    find_text_layout,
    is_data_row,
    split_line,
)

_ENCODING = "utf-8-sig"
_HEAD_CHARACTER_COUNT = 2**20
_TAIL_BYTE_COUNT = 2**16
_TAIL_LINE_COUNT = 30
_MAX_SUMMARY_ROW_COUNT = 12
# A spreadsheet's #DIV/0! or #NAME? is an invalid value, not a comment.
_COMMENT = r"#(?![A-Z/0]+[!?]$)"


def read_table(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of samples in `path`, and a note on each thing that was dropped or assumed."""
    with _open_table(path) as (file, head):
        dialect = detect_dialect(_split_head(head))
        if dialect is None:
            return _parse_samples(file, path, first_line_number=1)
        dropped_lines: list[int] = []
        with path.open(encoding=_ENCODING) as lines, tempfile.TemporaryFile() as converted_file:
            converted_file.writelines(line.encode() for line in dialect.convert_lines(lines, dropped_lines))
            # The dialect adds a header above line 1.
            frame, notes = _parse_samples(converted_file, path, first_line_number=0)
        return frame, _describe_dropped_lines(dropped_lines) + notes


def read_text_table(path: Path, column: str) -> pd.DataFrame:
    """Return a table that need not hold numbers, with every cell as text. Its header is the row that names `column`."""
    with _open_table(path) as (file, head):
        lines = _split_head(head)
        layout = find_text_layout(path, lines, column)
        decimal_mark = detect_decimal_mark("\n".join(lines[layout.skipped_row_count :]), layout.separator)
        frame = _read_cells(file, path, layout, decimal_mark, dtype=str, keep_default_na=False, na_values=[""])
        return label_columns(frame, path, layout)


def read_marked_table(path: Path, marker: str) -> pd.DataFrame | None:
    """Return the table that has a header starting with `marker` in any letter case, or None if there is none.

    The marked column is text, and the numbers in the others are parsed exactly. A truncated last line is dropped.
    """
    with _open_table(path) as (file, head):
        match = find_marked_layout(head, marker)
        if match is None:
            return None
        layout, marker_index, decimal_mark = match
        frame = _read_cells(file, path, layout, decimal_mark, dtype={marker_index: str}, float_precision="round_trip")
        last_line = _read_tail(file).splitlines(keepends=True)[-1]
        is_truncated = not last_line.endswith(("\n", "\r")) and not _has_all_separators(last_line, layout)
        return label_columns(frame.iloc[:-1] if is_truncated else frame, path, layout)


def drop_comment_rows(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Return `frame`, whose columns are still numbered, without `#` comments and repetitions of the header."""
    if not _has_text(frame[0]):
        return frame
    first_cells = frame[0].astype("string").str.strip()
    frame[0] = frame[0].mask(first_cells.eq("").fillna(False))
    return frame[~(first_cells.str.match(_COMMENT) | first_cells.eq(layout.headers[0])).fillna(False)]


def label_columns(frame: pd.DataFrame, path: Path, layout: Layout) -> pd.DataFrame:
    """Return `frame` without empty rows, under the layout's headers. Any further columns must be empty."""
    frame = frame.dropna(how="all")
    width = len(layout.headers)
    overfull_lines = frame.iloc[:, width:].dropna(how="all").index
    if len(overfull_lines):
        raise DataError(
            f"Line {overfull_lines[0]} of {path} has more values than the header has names. Correct or delete it."
        )
    return frame.iloc[:, :width].set_axis(layout.headers, axis="columns")


def drop_text_rows(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return `frame` without a program's messages among the samples and a summary below them, and notes on both."""
    if frame.shape[1] < 2 or not _has_text(frame.iloc[:, 0]):
        return frame, []
    single_cells = frame.iloc[:, 0][frame.iloc[:, 1:].isna().all(axis=1)]
    message_lines = [line for line, cell in single_cells.items() if not count_values([str(cell).strip()])]
    frame = frame.drop(index=message_lines)
    notes = _describe_dropped_lines(message_lines)
    if summary_lines := _find_summary_lines(frame.iloc[-_MAX_SUMMARY_ROW_COUNT - 1 :, 0]):
        notes.append(f"Dropped the summary from line {summary_lines[0]} on.")
    return frame.drop(index=summary_lines), notes


@contextmanager
def _open_table(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Yield the open file and its first characters. Read errors become DataError."""
    try:
        with path.open("rb") as file:
            yield file, _read_head(file)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise DataError(f"{path} is not a table of at most {MAX_COLUMNS} columns ({error}). Save it as CSV.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}. Give the path of a CSV file.") from None


def _read_head(file: IO[bytes]) -> str:
    file.seek(0)
    text = io.TextIOWrapper(file, encoding=_ENCODING)
    try:
        return text.read(_HEAD_CHARACTER_COUNT)
    finally:
        text.detach()


def _split_head(head: str) -> list[str]:
    return head.split("\n", HEAD_LINE_COUNT)[:HEAD_LINE_COUNT]


def _read_tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, io.SEEK_END) - _TAIL_BYTE_COUNT))
    return file.read().decode(errors="replace")


def _parse_samples(file: IO[bytes], path: Path, first_line_number: int) -> tuple[pd.DataFrame, list[str]]:
    head = _read_head(file)
    lines = _split_head(head)
    rows_by_separator = {separator: [split_line(line, separator) for line in lines] for separator in SEPARATORS}
    layout = find_numeric_layout(path, rows_by_separator)
    body = head.split("\n", layout.skipped_row_count)[-1]
    frame = _read_cells(file, path, layout, detect_decimal_mark(body, layout.separator), first_line_number)
    frame = label_columns(drop_comment_rows(frame, layout), path, layout)
    notes = check_ambiguous_marks(frame, path, body, layout.separator)
    if len(frame) and _is_last_line_truncated(_read_tail(file), layout):
        notes.append(f"Dropped line {frame.index[-1]}, the last, which is truncated.")
        frame = frame.iloc[:-1]
    frame, text_notes = drop_text_rows(frame)
    return frame, notes + text_notes


def _read_cells(
    file: IO[bytes], path: Path, layout: Layout, decimal_mark: str, first_line_number: int = 1, **options: Any
) -> pd.DataFrame:
    """Return the data rows in numbered columns, with one more column than the header has, to detect extra cells."""
    file.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=decimal_mark,
                names=range(len(layout.headers) + 1),
                index_col=False,
                skiprows=layout.skipped_row_count,
                skip_blank_lines=False,
                skipinitialspace=True,
                encoding=_ENCODING,
                **options,
            )
    except pd.errors.ParserError as error:
        reason = str(error).split("error:")[-1].strip()
        raise DataError(f"{path} is damaged or is not one table ({reason}). Correct that line.") from None
    frame.index += layout.skipped_row_count + first_line_number
    frame.attrs[DECIMAL_MARK] = decimal_mark
    return frame


def _has_text(column: pd.Series) -> bool:
    return bool(pd.api.types.is_string_dtype(column.dtype))


def _find_summary_lines(first_cells: pd.Series) -> list[int]:
    """Return the lines below the last sample, if the first of them starts with a word such as "Mean"."""
    cells = first_cells.fillna("").astype(str).str.strip()
    sample_lines = [line for line, cell in cells.items() if count_values([cell])]
    if not sample_lines:
        return []
    trailing_cells = cells[cells.index > sample_lines[-1]]
    return trailing_cells.index.tolist() if len(trailing_cells) and trailing_cells.iloc[0][:1].isalpha() else []


def _describe_dropped_lines(lines: list[int]) -> list[str]:
    return [f"Dropped {len(lines)} lines that are not complete samples, first line {lines[0]}."] if lines else []


def _has_all_separators(line: str, layout: Layout) -> bool:
    return layout.separator != " " and line.count(layout.separator) >= len(layout.headers) - 1


def _is_last_line_truncated(tail: str, layout: Layout) -> bool:
    rows = [split_line(line, layout.separator) for line in tail.rstrip().splitlines()[-_TAIL_LINE_COUNT:]]
    previous_rows = list(filter(is_data_row, rows[:-1]))
    if not previous_rows or not rows[-1] or rows[-1][0].startswith("#"):
        return False
    last_row = rows[-1]
    is_terminated = tail.endswith(("\n", "\r"))
    # Empty cells at the end of a complete row are samples that were not taken.
    if is_terminated and _has_all_separators(tail.rstrip("\r\n").rpartition("\n")[2], layout):
        return False
    if len(last_row) < min(map(len, previous_rows)):
        return True
    if is_terminated:
        return False
    if count_values(last_row) < min(map(count_values, previous_rows)):
        return True
    # Without a final newline, only a fixed number of decimals shows whether the last number is complete.
    decimal_counts = {_count_decimals(row[-1]) for row in previous_rows}
    return len(decimal_counts) == 1 and _count_decimals(last_row[-1]) < min(decimal_counts)


def _count_decimals(cell: str) -> int:
    return len(re.split("[.,]", cell + ".")[1])
