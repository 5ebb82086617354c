"""A command's output: text or one JSON object on standard output, and the files for its results."""

import itertools
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from loopwright.errors import DesignError
from loopwright.progress import print_status
from loopwright.streams import tolerate_disconnection

RUNS_DIRECTORY = Path("runs")
INTERRUPTED_EXIT_CODE = 130


class Output:
    """With `as_json`, all other output of Python, C and child processes goes to standard error."""

    def __init__(self, as_json: bool) -> None:
        self.has_result = False
        self._json_descriptor = None
        if as_json:
            self._json_descriptor = os.dup(1)
            os.dup2(2, 1)
            sys.stdout = sys.stderr

    def print_result(self, fields: dict[str, Any], text: str = "") -> None:
        self.has_result = True
        if text:
            print(text, flush=True)
        if self._json_descriptor is not None:
            json_text = json.dumps(_convert_for_json(fields))
            with os.fdopen(self._json_descriptor, "w") as stream:
                print(json_text, file=tolerate_disconnection(stream), flush=True)
            self._json_descriptor = None

    def exit_with_error(self, message: str, exit_code: int = 1) -> NoReturn:
        print_status(f"Error: {message}")
        self.print_result({"error": message})
        sys.exit(exit_code)


def _convert_for_json(value: Any) -> Any:
    """Convert paths to absolute strings and non-finite numbers to None, recursively."""
    if isinstance(value, dict):
        return {key: _convert_for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_for_json(item) for item in value]
    if isinstance(value, Path):
        return str(value.absolute())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def train_and_save(train: Callable[[], Any], path: Path) -> tuple[Any, Path, bool]:
    """Save the network that `train` returns, or after an interrupt its best so far, which replaces no file.

    Return the network, the path that it was saved to, and whether the training was interrupted.
    """
    try:
        network = train()
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "result"):
            raise
        print_status("Interrupted: the network is only partially trained.")
        return interrupt.result, interrupt.result.save(_find_unused_path(path)), True
    return network, network.save(path), False


def _find_unused_path(path: Path) -> Path:
    numbered_paths = (path.with_suffix(f".interrupted-{number}{path.suffix}") for number in itertools.count(2))
    candidates = itertools.chain([path, path.with_suffix(f".interrupted{path.suffix}")], numbered_paths)
    return next(candidate for candidate in candidates if not candidate.exists())


def create_numbered_directory(parent: Path, stem: str) -> Path:
    """Create the first of stem-1, stem-2, ... that does not exist, so that no earlier result is replaced."""
    if parent.suffix.lower() in (".csv", ".html", ".png") and not parent.is_dir():
        raise DesignError(f"-o must be a directory, in which {stem}-N is created, got the file name '{parent}'.")
    parent.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(1)
    while True:
        directory = parent / f"{stem}-{next(numbers)}"
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        return directory
