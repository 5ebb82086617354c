"""Streams a recorded log to a new CSV file."""

import csv
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from loopwright.errors import DesignError
from loopwright.files import check_writable
from loopwright.logs.missing_samples import FORMAT_HEADER
from loopwright.results.files.spreadsheet import escape_formula


class LogWriter:
    """Creates `path` exclusively, and flushes each row to the operating system. A file without rows is deleted.

    With `allows_missing`, a last, empty column has the format version in which an empty cell is a missing sample.
    """

    def __init__(self, path: Path, allows_missing: bool) -> None:
        self.row_count = 0
        self._path = path
        self._format_headers = [FORMAT_HEADER] if allows_missing else []

    def __enter__(self) -> Self:
        if not os.path.lexists(self._path):
            check_writable(self._path)
        try:
            self._file = self._path.open("x", encoding="utf-8", newline="", buffering=1)
        except FileExistsError:
            raise DesignError(f"{self._path} already exists, and was not changed. Choose another name.") from None
        self._writer = csv.writer(self._file, lineterminator="\n")
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            os.fsync(self._file.fileno())
        if not self.row_count:
            self._path.unlink(missing_ok=True)

    def write_header(self, labels: Sequence[str]) -> None:
        self._writer.writerow([*map(escape_formula, labels), *self._format_headers])

    def write_row(self, values: Sequence[float]) -> None:
        cells = ["" if math.isnan(value) else value for value in values]
        self._writer.writerow(cells + [""] * len(self._format_headers))
        self.row_count += 1
