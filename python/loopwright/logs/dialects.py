"""Converts the text formats of serial monitors and oscilloscopes to a delimited table, line by line."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

_MONITOR_TIME = "monitor time"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# The Arduino IDE's "Show timestamp".
_TIMESTAMP_PREFIX = re.compile(r"(\d\d:\d\d:\d\d\.\d+) -> ?")
# speed:1.5, or "Speed (rpm) = 1.5", or "speed: 1.5 rpm". Arduino prints nan, inf and ovf for non-finite values.
_LABELLED_VALUE = re.compile(
    rf"(?:^|(?<=[\s,;|]))([^\W\d][^:=,;|\t]{{0,60}}?) *[:=]\s*({_NUMBER}|nan|-?inf|ovf)(?!,\d)"
    r" ?((?:[^\W\d]|[°%])[^\s:=,;|]*(?=\s*(?:[,;|\t]|$)| +[^\W\d][^:=,;|\t]*[:=]))?(?=[\s,;|]|$)"
)
_UNIT_SYMBOLS = {"volt": "V", "ampere": "A", "second": "s"}


@dataclass(frozen=True)
class Dialect:
    """`header` is inserted above the file's lines. `convert_line` converts one line, or returns None to drop it."""

    header: str
    convert_line: Callable[[str], str | None]

    def convert_lines(self, lines: Iterable[str], dropped_lines: list[int]) -> Iterator[str]:
        """Yield the header and each converted line. A dropped line is blank, and its number is in `dropped_lines`."""
        yield self.header + "\n"
        for line_number, line in enumerate(lines, 1):
            row = self.convert_line(line.rstrip()) if line.strip() else ""
            if row is None:
                dropped_lines.append(line_number)
            yield (row or "") + ("\n" if line.endswith("\n") else "")


def detect_dialect(head: list[str]) -> Dialect | None:
    """Return the dialect of a file that starts with the lines `head`, or None for an ordinary table."""
    lines = [line.rstrip() for line in head if line.strip()]
    if not lines:
        return None
    return (
        _detect_oscilloscope(lines)
        or _detect_tektronix(lines)
        or _detect_labelled_values(lines)
        or _detect_timestamped_table(lines)
    )


def _split_timestamp(line: str) -> tuple[str, str]:
    match = _TIMESTAMP_PREFIX.match(line)
    return (match[1], line[match.end() :]) if match else ("", line)


def _parse_labelled_values(line: str) -> tuple[tuple[str, ...], list[str]]:
    timestamp, text = _split_timestamp(line)
    fields = _LABELLED_VALUE.findall(text)
    if timestamp:
        fields.insert(0, (_MONITOR_TIME, timestamp, ""))
    labels = tuple(f"{name} [{unit}]" if unit else name for name, _, unit in fields)
    return labels, [value for _, value, _ in fields]


def _detect_labelled_values(lines: list[str]) -> Dialect | None:
    """Detect the serial plotter's format: voltage:1.5,speed:20."""
    headers, line_count = Counter(_parse_labelled_values(line)[0] for line in lines).most_common(1)[0]
    if len(headers) < 2 or line_count <= len(lines) / 2:
        return None

    def convert_line(line: str) -> str | None:
        labels, values = _parse_labelled_values(line)
        return "\t".join(values) if labels == headers else None

    return Dialect("\t".join(headers), convert_line)


def _detect_timestamped_table(lines: list[str]) -> Dialect | None:
    """Detect a table whose lines start with the monitor's timestamps, which become its first column."""
    texts = [text for timestamp, text in map(_split_timestamp, lines) if timestamp]
    if len(texts) <= len(lines) / 2:
        return None
    sample = texts[len(texts) // 2]
    separator = next((separator for separator in "\t;,|" if separator in sample), None)
    width = len(sample.rstrip(separator).split(separator))

    def convert_line(line: str) -> str | None:
        timestamp, text = _split_timestamp(line)
        cells = text.rstrip(separator).split(separator)
        if len(cells) != width:
            return None
        return "\t".join([timestamp if any(map(_is_number, cells)) else _MONITOR_TIME, *cells])

    return Dialect("", convert_line)


def _detect_oscilloscope(lines: list[str]) -> Dialect | None:
    """Detect the two header rows of Rigol, Keysight and Siglent: the channels, then Second or Sequence and units."""
    for channel_line, unit_line in pairwise(lines):
        separator = next((separator for separator in "\t;" if separator in channel_line), ",")
        channels = _split_cells(channel_line, separator)
        units = _split_cells(unit_line, separator)
        if len(units) != len(channels) or len(units) < 2 or channels[0].lower() not in ("x", "x-axis", "source"):
            continue
        dt = None
        increment = units[-1].replace(",", ".")
        if channels[-1].lower() == "increment" and _is_number(increment):
            dt = float(increment)
            channels = channels[:-2]
        elif units[0].lower() != "second":
            continue
        channel_names = [f"CH{name}" if name.isdigit() else name for name in channels[1:]]
        header = "\t".join(["time [s]", *map(_format_label, channel_names, units[1:])])
        return Dialect(header, partial(_convert_oscilloscope_line, separator=separator, dt=dt))
    return None


def _convert_oscilloscope_line(line: str, separator: str, dt: float | None) -> str:
    """With `dt`, the first cell is a sample number instead of a time."""
    time, *values = (cell.replace(",", ".") for cell in _split_cells(line, separator))
    if not _is_number(time):
        return ""
    return "\t".join([time if dt is None else repr(float(time) * dt), *values])


def _detect_tektronix(lines: list[str]) -> Dialect | None:
    """Detect six columns for each channel: a setting's name, value and unit, then the time and the sample."""
    rows = [_split_cells(line, ",") for line in lines]
    if rows[0][0] != "Record Length" or len(rows[0]) < 5 or not _is_number(rows[0][3]):
        return None
    labels = ["time [s]"]
    for start in range(0, len(rows[0]) - 4, 6):
        settings = {row[start]: row[start + 1] for row in rows if len(row) > start + 1}
        channel_name = settings.get("Source") or f"CH{start // 6 + 1}"
        labels.append(_format_label(channel_name, settings.get("Vertical Units", "")))

    def convert_line(line: str) -> str:
        cells = line.split(",")
        return ",".join(cells[3:4] + cells[4::6])

    return Dialect(",".join(labels), convert_line)


def _split_cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in line.rstrip(f' "{separator}').split(separator)]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell.strip()))


def _format_label(name: str, unit: str) -> str:
    return f"{name} [{_UNIT_SYMBOLS.get(unit.lower().removesuffix('s'), unit)}]" if unit else name
