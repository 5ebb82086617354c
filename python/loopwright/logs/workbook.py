"""Reads a table from a spreadsheet. Numbers, dates and times keep their stored values."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from loopwright.errors import DataError, Keyword, suggest_name
from loopwright.logs.cells import AMBIGUOUS_NUMBER, DECIMAL_MARK, check_ambiguous_marks, detect_decimal_mark
from loopwright.logs.layout import HEAD_LINE_COUNT, find_numeric_layout, trim_cells
from loopwright.logs.table import drop_comment_rows, drop_text_rows, label_columns

MAX_FILE_BYTES = 2**28
# A sheet with fewer numeric rows holds settings or a summary.
_MIN_TABLE_ROW_COUNT = 20
_MISSING_VALUES = frozenset(["", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"])

Rows = list[list[Any]]


def read_workbook(path: Path, sheet: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the table on `sheet`, or on the only sheet that has one, and notes as `read_table` does."""
    sheets = _read_sheets(path, sheet)
    row_counts = {name: _count_numeric_rows(rows) for name, rows in sheets.items()}
    table_names = [name for name, row_count in row_counts.items() if row_count >= _MIN_TABLE_ROW_COUNT]
    if len(table_names) > 1:
        sheet_list = ", ".join(map(repr, table_names))
        raise DataError(f"{path} has tables on the sheets {sheet_list}. Choose one with ", Keyword("sheet"), ".")
    sheet = max(sheets, key=lambda name: (row_counts[name], len(sheets[name])))
    frame, notes = _build_table(path, sheets[sheet])
    return frame, [f"Read the sheet {sheet!r}.", *notes] if len(sheets) > 1 else notes


def _read_sheets(path: Path, sheet: str | None) -> dict[str, Rows]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB. Save the sheet as CSV.")
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                raise DataError(f"{path} has no sheet {sheet!r}. {suggest_name(sheet, workbook.sheet_names)}")
            return {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in workbook.sheet_names
                if sheet in (None, name)
            }
    except CalamineError as error:
        raise DataError(f"{path} is damaged, locked or not a spreadsheet ({error}). Save it again.") from None


def _count_numeric_rows(rows: Rows) -> int:
    return sum(any(isinstance(cell, float | int) for cell in row) for row in rows)


def _build_table(path: Path, rows: Rows) -> tuple[pd.DataFrame, list[str]]:
    cells = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1), dtype=object)
    # Empty columns to the left of the table are a margin.
    cells = cells.loc[:, cells.ne("").any().cummax()]
    # Only the layout is detected on text.
    head = [trim_cells(list(map(_format_cell, row))) for row in cells.head(HEAD_LINE_COUNT).to_numpy()]
    layout = find_numeric_layout(path, {"\t": head})
    body = "\n".join(map("\t".join, head[layout.skipped_row_count :]))
    frame = cells.iloc[layout.skipped_row_count :].set_axis(range(cells.shape[1]), axis="columns")
    frame = frame.map(lambda cell: np.nan if isinstance(cell, str) and cell.strip() in _MISSING_VALUES else cell)
    frame.attrs[DECIMAL_MARK] = detect_decimal_mark(body, "\t")
    frame, notes = drop_text_rows(label_columns(drop_comment_rows(frame, layout), path, layout))
    # A stored number is never ambiguous, but one that was pasted as text can be.
    text_cells = (cell for cell in frame.head(HEAD_LINE_COUNT).to_numpy().flat if isinstance(cell, str))
    if any(AMBIGUOUS_NUMBER.fullmatch(cell.strip()) for cell in text_cells):
        notes += check_ambiguous_marks(frame, path, body, "\t")
    return frame.infer_objects(), notes


def _format_cell(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else " ".join(str(cell).split())
