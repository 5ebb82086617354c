"""The terminal view of a bench: sparklines of its signals, and a command line."""

import codecs
import os
import re
import select
import shutil
import sys
import textwrap
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep

import numpy as np

from loopwright.errors import DesignError
from loopwright.protocol import Fault
from loopwright.results.record import MODE_KEYS, STATUS_KEYS
from loopwright.results.run import Run
from loopwright.sim.bench.console import HELP, Console
from loopwright.sim.bench.interactive import Bench

_FRAME_SECONDS = 0.1
_WINDOW_SECONDS = 5.0
_SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█"
# An escape sequence, or any single character.
_KEY = re.compile(r"\x1b(?:\[[0-9;]*.|O.)?|.", re.DOTALL)
# The alternate screen, without line wrapping.
_ENTER_SCREEN = "\x1b[?1049h\x1b[?7l"
_LEAVE_SCREEN = "\x1b[?7h\x1b[?1049l"
_ESCAPE = "\x1b"
_CTRL_D = "\x04"
_CTRL_U = "\x15"
_UP_ARROWS = ("\x1b[A", "\x1bOA")


def run_live_view(bench: Bench) -> None:
    """Run the bench no faster than the wall clock, with a live view, until it ends or the user quits."""
    console = Console(bench)
    editor = _LineEditor()
    response = [HELP]
    start_time = monotonic() - bench.time
    with _open_terminal():
        while not console.is_finished and bench.advance(_FRAME_SECONDS):
            # A control period that is longer than a frame needs several frames.
            while True:
                for line in editor.read_lines():
                    try:
                        response = console.execute_command(line)
                    except DesignError as error:
                        response = [f"Refused: {error}"]
                _draw_screen(bench, response, editor.text)
                idle_seconds = start_time + bench.time - monotonic()
                if bench.real_time or console.is_finished or idle_seconds <= 0:
                    break
                sleep(min(idle_seconds, _FRAME_SECONDS))
                if idle_seconds <= _FRAME_SECONDS:
                    break
            start_time = max(start_time, monotonic() - bench.time - _FRAME_SECONDS)


@contextmanager
def _open_terminal() -> Iterator[None]:
    import termios
    import tty

    saved_attributes = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        print(_ENTER_SCREEN, end="", file=sys.stderr, flush=True)
        yield
    finally:
        print(_LEAVE_SCREEN, end="", file=sys.stderr, flush=True)
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, saved_attributes)


class _LineEditor:
    """A non-blocking line editor. Escape enters the command "disarm", and Ctrl-D "quit"."""

    def __init__(self) -> None:
        self.text = ""
        self._history: deque[str] = deque(maxlen=50)
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")

    def read_lines(self) -> Iterator[str]:
        if not select.select([sys.stdin], [], [], 0)[0]:
            return
        characters = self._decoder.decode(os.read(sys.stdin.fileno(), 4096)) or _CTRL_D
        for key in _KEY.findall(characters):
            if key == _ESCAPE:
                yield "disarm"
            elif key == _CTRL_D:
                yield "quit"
            elif key in ("\n", "\r"):
                self._history.append(self.text)
                self.text = ""
                yield self._history[-1]
            elif key in _UP_ARROWS and self._history:
                self.text = self._history[-1]
                self._history.rotate()
            elif key == _CTRL_U:
                self.text = ""
            elif key in ("\x7f", "\b"):
                self.text = self.text[:-1]
            elif key.isprintable():
                self.text += key


def _draw_screen(bench: Bench, response: list[str], input_text: str) -> None:
    """Formatting strings takes a fraction of a millisecond, so drawing does not delay a real-time run."""
    width, height = shutil.get_terminal_size() if sys.stdout.isatty() else os.get_terminal_size(sys.stdin.fileno())
    lines = _format_screen(bench, response, width or 80, (height or 24) - 1)
    text = "".join(f"{_replace_unprintable(line)}\x1b[K\n" for line in lines)
    print(f"\x1b[H{text}> {input_text[4 - width :]}\x1b[J", end="", file=sys.stderr, flush=True)


def _replace_unprintable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(character if character.isprintable() else "?" for character in line)


def _format_screen(bench: Bench, response: list[str], width: int, height: int) -> list[str]:
    run = bench.recent(_WINDOW_SECONDS)
    title = f"{run.setup.design} on {run.target}   {bench.time:.1f} s of {bench.duration:g} s"
    header = [title, _format_state(run), ""]
    footer = _format_response(response, width, max(2, height // 2))
    names = list(dict.fromkeys([*run.tracked, *run.inputs, *run.signals, *run.estimates]))
    label_width = min(24, max(len(run.get_signal(name).label) for name in names))
    sparkline_width = max(1, width - label_width - 46)
    max_row_count = max(1, height - len(header) - len(footer) - 1)
    if len(names) > max_row_count:
        footer[0] = f"... and {len(names) - max_row_count} more"
    table = [f"{'':{label_width}} {'now':>10} {'reference':>10}  the last {_WINDOW_SECONDS:g} s"]
    table += [_format_signal(run, name, label_width, sparkline_width) for name in names[:max_row_count]]
    return header + table + footer


def _format_response(response: list[str], width: int, max_line_count: int) -> list[str]:
    """Return an empty line, then the lines of `response` in as many columns as fit."""
    cell_width = min(width, max(map(len, response), default=0) + 3)
    column_count = width // cell_width
    lines = [""]
    for start in range(0, len(response), column_count):
        row = "".join(f"{cell:{cell_width}}" for cell in response[start : start + column_count])
        lines += textwrap.wrap(row.rstrip(), width)
    if len(lines) > max_line_count:
        lines[max_line_count - 1 :] = ["... Type `list` and a part of a name to see fewer."]
    return lines


def _format_state(run: Run) -> str:
    fault = Fault(run.fault[-1])
    has_source = run.setup.fault_signal and fault in (Fault.SENSOR, Fault.ENVELOPE)
    source = f" ({run.setup.fault_signal})" if has_source else ""
    return f"{MODE_KEYS[run.mode[-1]]}, {fault.words}{source}; last step: {STATUS_KEYS[run.status[-1]]}"


def _format_signal(run: Run, name: str, label_width: int, sparkline_width: int) -> str:
    values = run[name]
    reference = f"{run.references[name][-1]:.4g}" if name in run.tracked else ""
    low = np.fmin.reduce(values)
    high = np.fmax.reduce(values)
    samples = values[np.linspace(0, len(values) - 1, min(sparkline_width, len(values))).astype(int)]
    levels = np.nan_to_num((samples - low) / (high - low or 1) * (len(_SPARKLINE_LEVELS) - 1)).round().astype(int)
    sparkline = "".join(_SPARKLINE_LEVELS[level] for level in levels.tolist())
    label = f"{run.get_signal(name).label:{label_width}.{label_width}}"
    return f"{label} {values[-1]:10.4g} {reference:>10}  {sparkline} {low:.3g} to {high:.3g}"
