"""Converts each kind of log source to a table, and then to a Log."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pandas as pd

from loopwright.checks import convert_to_name_list
from loopwright.errors import DataError
from loopwright.logs.log import Log
from loopwright.logs.table import read_table

MAX_FILE_BYTES = 4 * 2**30
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@runtime_checkable
class _Run(Protocol):
    """An lw.Run, which is in a higher layer than this package."""

    @property
    def measurements(self) -> Mapping[str, Any]: ...
    def to_frame(self) -> pd.DataFrame: ...


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | _Run
LogLike: TypeAlias = Source | Log


def read_log(
    source: Source,
    *,
    time: str | None = None,
    dt: float | None = None,
    sheet: str | None = None,
    columns: str | Sequence[str] = (),
) -> Log:
    """Read a measured time series from a file or from memory.

    Parameters
    ----------
    source : path, pandas.DataFrame, mapping or Run
        A CSV, spreadsheet, MATLAB or ULog file, a data frame, ``{name: values}`` or a run.
    time : str, optional
        The name of the time column, if it is not detected.
    dt : float, optional
        The sample time, in s. Any time column is then ignored.
    sheet : str, optional
        The sheet of a spreadsheet that has several tables.
    columns : str or sequence of str, optional
        The topics or ``topic.field`` names to read from a ULog.

    Returns
    -------
    Log
        ``log[name]`` is a column, ``log.dt`` the sample time in s, and ``log.notes`` lists what was dropped, assumed
        or resampled. ``log.mend`` interpolates invalid cells, and ``log.select`` renames and converts columns.

    Examples
    --------
    >>> log = lw.read_log({"time [ms]": [0, 10, 20], "speed [rad/s]": [0.0, 0.5, 0.8]})
    >>> log.dt
    0.01
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        frame, notes = _read_file(path, time, sheet, convert_to_name_list(columns, "columns", DataError))
        row_noun = "row" if path.suffix.lower() in (*_WORKBOOK_SUFFIXES, ".mat", ".ulg") else "line"
        return Log(frame, time=time, dt=dt, source=str(source), notes=notes, row_noun=row_noun)
    if isinstance(source, pd.DataFrame):
        return Log(source, time=time, dt=dt)
    if isinstance(source, Mapping):
        try:
            frame = pd.DataFrame(dict(source))
        except ValueError as error:
            raise DataError(f"The columns are not one table ({error}). Give vectors of one length.") from None
        return Log(frame, time=time, dt=dt, source="the columns")
    if isinstance(source, _Run):
        return Log(source.to_frame(), time=time, dt=dt, source="the run")
    raise DataError(
        f"A log must be a file path, a pandas DataFrame, {{name: values}} or a Run, got {type(source).__name__}. "
        "Only fit takes a list of them."
    )


def ensure_log(log: LogLike, dt: float | None, columns: Sequence[str]) -> Log:
    """Return `log` if it is a Log already, and otherwise read it."""
    return log if isinstance(log, Log) else read_log(log, dt=dt, columns=columns)


def _read_file(
    path: Path, time: str | None, sheet: str | None, columns: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GB. Save a part of it, or fewer columns.")
        # Each format's library is imported only for its files.
        if suffix in _WORKBOOK_SUFFIXES:
            from loopwright.logs.workbook import read_workbook

            return read_workbook(path, sheet)
        if suffix == ".mat":
            from loopwright.logs.matlab import read_matlab

            return read_matlab(path, time)
        if suffix == ".ulg":
            from loopwright.logs.ulog import read_ulog

            return read_ulog(path, columns)
        return read_table(path)
    except OSError as error:
        raise DataError(
            f"Cannot read the log {path}: {error.strerror or error}. Give the path of a log file."
        ) from None
