"""Reads fields of a PX4 ULog, whose topics have different rates, as the columns of one table."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pyulog import ULog

from loopwright.errors import DataError, suggest_name
from loopwright.logs.clock import is_covered

_Topic = dict[str, np.ndarray]


def read_ulog(path: Path, columns: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return `columns`, each a topic or topic.field, at the samples of the slowest topic among them, and notes."""
    topics, notes = _read_topics(path, columns)
    selected = _select_fields(path, topics, columns)
    timestamps = {name: topics[name]["timestamp"].astype(float) for name in selected}
    for name, times in timestamps.items():
        if len(times) < 2 or (np.diff(times) < 0).any() or np.median(np.diff(times)) == 0:
            raise DataError(f"Topic {name!r} of {path} has one sample, or times out of order. Omit it from columns.")
    slowest_name = max(timestamps, key=lambda name: np.median(np.diff(timestamps[name])))
    time = timestamps[slowest_name]
    table = {"time [us]": time}
    is_valid = np.ones(len(time), dtype=bool)
    for name, fields in selected.items():
        previous_indices = np.searchsorted(timestamps[name], time, side="right") - 1
        is_valid &= is_covered(timestamps[name], time, np.median(np.diff(time)))
        for field, values in fields.items():
            # Integers are modes, flags and counts, so they are held instead of interpolated.
            is_float = values.dtype.kind == "f"
            resampled = np.interp(time, timestamps[name], values) if is_float else values[previous_indices]
            table[f"{name}.{field}"] = resampled
            if np.isfinite(resampled).any():
                is_valid &= np.isfinite(resampled)
    if len(selected) > 1:
        notes.append(f"Interpolated the other topics at the samples of the slowest, {slowest_name}.")
    if not is_valid.all():
        notes.append(f"Dropped {np.sum(~is_valid)} samples at which a topic was not logged or a field was NaN.")
    return pd.DataFrame(table)[is_valid], notes


def _select_fields(path: Path, topics: dict[str, _Topic], columns: Sequence[str]) -> dict[str, _Topic]:
    if not columns:
        raise DataError(
            f"The topics of {path} have different rates, so name those you need, as in "
            f"lw.read_log(path, columns=['topic', 'topic.field']). Choose from: {', '.join(topics)}."
        )
    selected: dict[str, _Topic] = {}
    for column in columns:
        name, _, field = column.lower().partition(".")
        if name not in topics:
            all_topics, _ = _read_topics(path, ())
            raise DataError(f"{path} has no topic {name!r}. {suggest_name(name, all_topics)}")
        fields = {key: values for key, values in topics[name].items() if key != "timestamp"}
        matches = {key: values for key, values in fields.items() if field in ("", key.lower(), key.partition("[")[0])}
        if not matches:
            raise DataError(f"Topic {name!r} of {path} has no field {field!r}. {suggest_name(field, fields)}")
        # An entire topic or array has elements that the vehicle never fills.
        filled = {key: values for key, values in matches.items() if np.isfinite(values).any()}
        selected.setdefault(name, {}).update(filled or matches)
    return selected


def _read_topics(path: Path, columns: Sequence[str]) -> tuple[dict[str, _Topic], list[str]]:
    """Return the topics that `columns` name, or all, and notes. Further instances are topic_1, topic_2 and so on."""
    topic_names = [column.lower().partition(".")[0] for column in columns]
    topic_names += [name.rpartition("_")[0] for name in topic_names]
    try:
        # pyulog prints its warnings.
        with path.open("rb") as file, contextlib.redirect_stdout(io.StringIO()):
            log = ULog(file, topic_names or None)
    except Exception as error:  # pyulog raises many exception types for a damaged file.
        raise DataError(f"{path} is damaged or is not a ULog ({error}). Copy it from the vehicle again.") from None
    topics = {f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name: topic.data for topic in log.data_list}
    return topics, ["Skipped damaged parts of the file."] if log.file_corruption else []
