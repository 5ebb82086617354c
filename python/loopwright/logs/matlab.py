"""Reads the vectors in a MATLAB file as the columns of one table."""

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pymatreader import read_mat

from loopwright.errors import DataError, Keyword
from loopwright.logs.clock import is_time_name
from loopwright.logs.layout import MAX_COLUMNS

_ADVICE = "Save numeric vectors or a struct of them; convert a table or timeseries first, or write it as CSV."


def read_matlab(path: Path, time: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the arrays that have as many samples as the time vector `time`, and a note on the others."""
    arrays = _read_arrays(path)
    time_names = [
        name
        for name, values in arrays.items()
        if values.ndim == 1 and (name == time if time else is_time_name(name.rpartition(".")[2]))
    ]
    value_counts = Counter[int]()
    for name in time_names or arrays:
        value_counts[max(arrays[name].shape)] += arrays[name].size
    row_count = value_counts.most_common(1)[0][0]
    time_names = [name for name in time_names if len(arrays[name]) == row_count]

    columns = {}
    omitted_names = []
    for name, values in arrays.items():
        if row_count not in values.shape or values.size > row_count * MAX_COLUMNS:
            omitted_names.append(name)
        elif values.ndim == 1:
            columns[name] = values
        else:
            vectors = values.T if len(values) == row_count else values
            columns |= {f"{name}[{index}]": vector for index, vector in enumerate(vectors)}
    if time_names and not time and not any(map(is_time_name, columns)):
        times = columns[time_names[0]]
        if not all(np.array_equal(columns[name], times) for name in time_names):
            message = f"{path} has different times in {', '.join(time_names)}. Choose one with "
            raise DataError(message, Keyword("time"), ".")
        columns[time_names[0].rpartition(".")[2]] = times
    notes = [f"Omitted arrays without {row_count} samples: {', '.join(omitted_names)}."] if omitted_names else []
    return pd.DataFrame(columns, index=pd.RangeIndex(1, row_count + 1), copy=False), notes


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with warnings.catch_warnings(action="ignore"):
            variables = {name: value for name, value in read_mat(path).items() if not name.startswith("__")}
    except Exception as error:  # SciPy and h5py raise many exception types for a damaged file.
        raise DataError(f"{path} is damaged or is not a MATLAB file ({error}). {_ADVICE}") from None
    # The fields of a file's only struct need no prefix.
    while len(variables) == 1 and isinstance(struct := next(iter(variables.values())), dict):
        variables = struct
    arrays = dict(_flatten_variable("", variables))
    if not arrays:
        raise DataError(f"{path} holds no vectors of real numbers. {_ADVICE}")
    return arrays


def _flatten_variable(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every real vector and matrix in `value`. The fields of structs are named outer.inner."""
    if isinstance(value, dict):
        for field, item in value.items():
            yield from _flatten_variable(f"{name}.{field}" if name else field, item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten_variable(f"{name}[{index}]", item)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and value.ndim in (1, 2) and value.size > 1:
        yield name, value
