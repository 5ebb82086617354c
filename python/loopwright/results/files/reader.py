"""Reads a saved run, including one whose writer was killed or that a spreadsheet has saved again."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from loopwright.errors import DataError
from loopwright.files import FilePath, validate_path
from loopwright.logs.cells import DECIMAL_MARK, parse_numbers
from loopwright.logs.table import read_marked_table
from loopwright.protocol import Fault, Mode, Status
from loopwright.results.files import schema
from loopwright.results.files.migrations import migrate_metadata
from loopwright.results.formatting import AnyRun
from loopwright.signals import Array

_CODE_TYPES = {"status": Status, "mode": Mode, "fault": Fault}


def load_run(source: FilePath, run_class: type[AnyRun]) -> AnyRun:
    """`source` is a CSV file, or a directory that contains run.csv."""
    path = validate_path(source)
    if path.is_dir():
        path /= "run.csv"
    frame = read_marked_table(path, schema.FORMAT_PREFIX)
    if frame is None:
        raise DataError(f"{path} was not written by Run.save. Read other tables with lw.read_log.")
    try:
        metadata = _read_metadata(frame, path)
        arguments = schema.decode_metadata(metadata)
        if not len(frame) or metadata["steps"] not in (None, len(frame)):
            raise ValueError(f"it has {len(frame)} rows, not {metadata['steps'] or 'one or more'}")
        headers = schema.build_headers(arguments["setup"].units, metadata["groups"], arguments["clock"])
        arrays = _read_arrays(_ColumnReader(frame, headers), metadata["groups"], arguments["dt"])
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is damaged: {error}. Save the run again, or read its remaining data with lw.read_log."
        ) from None
    return run_class(**arguments, **arrays)


class _ColumnReader:
    """Reads the columns in the order of `headers`, wherever they are in `frame`."""

    def __init__(self, frame: pd.DataFrame, headers: list[str]) -> None:
        self._frame = frame
        self._headers = iter(headers)
        self._unread_headers = list(map(_normalise_header, frame.columns))

    def read_column(self, allows_nan: bool = False, is_integer: bool = False) -> Array:
        header = next(self._headers)
        if _normalise_header(header) not in self._unread_headers:
            raise ValueError(f"it has no column {header!r}")
        index = self._unread_headers.index(_normalise_header(header))
        # Each column is read once, so names that differ only in letter case keep their order.
        self._unread_headers[index] = ""
        cells = self._frame.iloc[:, index]
        # pandas returns a read-only view.
        values = parse_numbers(self._frame, index, is_integer=is_integer).copy()
        is_invalid = np.isnan(values) & (cells.notna().to_numpy() | (not allows_nan))
        for step in np.flatnonzero(is_invalid):
            decimal_mark = self._frame.attrs.get(DECIMAL_MARK, ".")
            raise ValueError(
                f"the column {header!r} needs a number with the decimal mark {decimal_mark!r} for step {step}, "
                f"got {str(cells.iloc[step])!r:.40}"
            )
        return values


def _read_metadata(frame: pd.DataFrame, path: Path) -> schema.Metadata:
    """Return the metadata in the current format version."""
    headers = list(map(_normalise_header, frame.columns))
    index = next(index for index, header in enumerate(headers) if header.startswith(schema.FORMAT_PREFIX))
    version = int(headers[index].removeprefix(schema.FORMAT_PREFIX))
    if not 1 <= version <= schema.VERSION:
        raise DataError(
            f"{path} is in format {version}, and this Loopwright reads 1 to {schema.VERSION}. Update Loopwright."
        )
    cells = itertools.takewhile(pd.notna, frame.iloc[:, index])
    text = "".join(cell.strip("\r\n").removeprefix(schema.CONTINUATION_PREFIX) for cell in cells)
    try:
        metadata, _ = json.JSONDecoder().raw_decode(text.strip())
    except ValueError:
        raise ValueError(f"the metadata at the top of the column {headers[index]!r} is not valid JSON") from None
    return migrate_metadata(metadata, version)


def _read_arrays(reader: _ColumnReader, signal_names: dict[str, list[str]], dt: float) -> dict[str, Any]:
    """Return the arguments of RunRecord that are arrays or dictionaries of arrays."""
    times = reader.read_column()
    for step in np.flatnonzero(np.abs(times / dt - np.arange(len(times))) > 0.5):
        raise ValueError(f"the time of step {step} is wrong, as if rows were sorted, added or deleted")
    arrays: dict[str, Any] = {}
    for key, group in schema.GROUPS.items():
        arrays[group.attribute] = {name: reader.read_column(group.allows_nan) for name in signal_names[key]}
    for header, attribute in schema.INTEGER_COLUMNS.items():
        values = reader.read_column(is_integer=True).astype(np.int64)
        if header in _CODE_TYPES and not np.isin(values, list(_CODE_TYPES[header])).all():
            raise ValueError(f"the column {header!r} has an unknown code")
        arrays[attribute] = values
    return arrays


def _normalise_header(header: str) -> str:
    return " ".join(header.casefold().split())
