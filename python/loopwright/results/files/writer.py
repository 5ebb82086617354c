"""Writes a run as CSV, at once or one row per step."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np

from loopwright.files import validate_file_suffix, write_file_atomically
from loopwright.results.files import schema
from loopwright.results.record import RunRecord

_CHUNK_ROW_COUNT = 10_000
# A spreadsheet's cell holds 32,767 characters, so longer metadata continues in the rows below.
_MAX_CELL_LENGTH = 30_000


def build_columns(run: RunRecord) -> dict[str, np.ndarray]:
    """Return the file's numeric columns by header."""
    return dict(zip(_build_run_headers(run), [run.time, *_list_arrays(run), run.cost], strict=True))


def save_run(run: RunRecord, path: str | Path) -> Path:
    metadata = _serialise_metadata(run, is_complete=True)
    cell_length = max(_MAX_CELL_LENGTH, math.ceil(len(metadata) / len(run)))
    metadata_cells = [metadata[:cell_length]]
    for start in range(cell_length, len(metadata), cell_length):
        metadata_cells.append(schema.CONTINUATION_PREFIX + metadata[start : start + cell_length])
    columns = [run.time, *_list_arrays(run), run.cost]
    text = io.StringIO()
    text.write(_format_first_rows(run, columns, metadata_cells))
    for start in range(len(metadata_cells), len(run), _CHUNK_ROW_COUNT):
        cells = [map(repr, values[start : start + _CHUNK_ROW_COUNT].tolist()) for values in columns]
        rows = map(",".join, zip(*cells, strict=True))
        text.write(",\r\n".join(rows) + ",\r\n")
    return write_file_atomically(validate_file_suffix(path, "csv"), text.getvalue())


class StreamingWriter:
    """Writes the same table without its cost column, and flushes each row to the operating system.

    `buffers` is a view of the arrays that the loop is filling. Its first row must be complete.
    """

    def __init__(self, path: Path, buffers: RunRecord) -> None:
        columns = [np.zeros(1), *_list_arrays(buffers)]
        write_file_atomically(
            path, _format_first_rows(buffers, columns, [_serialise_metadata(buffers, is_complete=False)])
        )
        self._file = path.open("ab")
        self._dt = buffers.dt
        self.bind_buffers(buffers)

    def bind_buffers(self, buffers: RunRecord) -> None:
        self._getters = [values.item for values in _list_arrays(buffers)]

    def write_step(self, step: int) -> None:
        cells = ",".join([repr(get_value(step)) for get_value in self._getters])
        self._file.write(f"{round(step * self._dt, 12)!r},{cells},\r\n".encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _list_arrays(run: RunRecord) -> list[np.ndarray]:
    """Return the columns between the time and the cost."""
    arrays = [values for group in schema.GROUPS.values() for values in getattr(run, group.attribute).values()]
    return arrays + [getattr(run, attribute) for attribute in schema.INTEGER_COLUMNS.values()]


def _build_run_headers(run: RunRecord) -> list[str]:
    return schema.build_headers(run.setup.units, schema.list_signal_names(run), run.clock)


def _serialise_metadata(run: RunRecord, is_complete: bool) -> str:
    # A spreadsheet that splits at semicolons would otherwise start a cell, and so a formula, within the JSON.
    return json.dumps(schema.encode_metadata(run, is_complete)).replace(";", "\\u003b")


def _format_first_rows(run: RunRecord, columns: list[np.ndarray], metadata_cells: list[str]) -> str:
    """Return the header, and one row for each of `metadata_cells`."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_build_run_headers(run)[: len(columns)], f"{schema.FORMAT_PREFIX}{schema.VERSION}"])
    for step, cell in enumerate(metadata_cells):
        writer.writerow([*(values.item(step) for values in columns), cell])
    return text.getvalue()
