"""The checkpoint format: a campaign's outcomes in an append-only JSON Lines file, from which it resumes.

Version 1 is an object with the keys `format`, `run_count` and `digests`, and then one line for each run:
`[number, metrics, causes, step count]`. No key depends on a Python identifier.
"""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from loopwright.campaigns.fingerprint import describe_value
from loopwright.campaigns.results import Results
from loopwright.campaigns.specification import Outcome
from loopwright.codegen import generate
from loopwright.errors import DesignError
from loopwright.files import FilePath, validate_path, write_file_atomically
from loopwright.results.run import Run

FORMAT_VERSION = 1
# Comparing draws detects a change to any kind of distribution.
_COMPARED_CASE_COUNT = 20
_MAX_HEADER_BYTES = 1 << 16

Functions = Mapping[str, Any]


@contextmanager
def open_checkpoint(
    file: FilePath | None, results: Results, run_count: int, first_run: Run, functions: Functions
) -> Iterator[Callable[[Outcome], None]]:
    """Add the saved outcomes, up to `run_count`, to `results`, and yield a function that saves and adds one."""
    if file is None:
        yield results.add_outcome
        return
    path = validate_path(file)
    digests = _compute_digests(results, first_run, functions)
    if not path.exists():
        header = {"format": FORMAT_VERSION, "run_count": run_count, "digests": digests}
        write_file_atomically(path, json.dumps(header) + "\n", replace=False)
    saved_digests = _read_header(path)["digests"]
    if changed_names := [name for name, digest in digests.items() if saved_digests.get(name) != digest]:
        raise DesignError(
            f"The checkpoint {path} is of another campaign: {' and '.join(changed_names)} changed. Undo the change, or "
            "start with a new checkpoint."
        )
    with _lock_checkpoint(path), path.open("r+b") as stream:
        _restore_outcomes(stream, path, results, run_count)

        def save_outcome(outcome: Outcome) -> None:
            stream.write(_encode_outcome(outcome))
            stream.flush()
            results.add_outcome(outcome)

        yield save_outcome


def read_run_count(path: Path) -> int:
    """Return the number of runs that the saved campaign was started with."""
    if not path.is_file():
        raise DesignError(f"There is no checkpoint {path}. Give the directory in which the campaign saved its results.")
    return int(_read_header(path)["run_count"])


def _encode_outcome(outcome: Outcome) -> bytes:
    return json.dumps([outcome.number, outcome.metrics, outcome.causes, outcome.step_count]).encode() + b"\n"


def _decode_outcome(line: bytes) -> Outcome:
    number, metrics, causes, step_count = json.loads(line)
    return Outcome(number=number, metrics=dict(metrics), causes=tuple(causes), step_count=step_count)


def _read_header(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        line = stream.readline(_MAX_HEADER_BYTES)
    try:
        header = json.loads(line)
        version = header["format"]
        if version == FORMAT_VERSION:
            return {"run_count": int(header["run_count"]), "digests": dict(header["digests"])}
    except (ValueError, TypeError, KeyError):
        raise DesignError(f"{path} is not a campaign's checkpoint. Give the name of a new file.") from None
    raise DesignError(f"The checkpoint {path} has format {version!r}, not {FORMAT_VERSION}. Upgrade Loopwright.")


@contextmanager
def _lock_checkpoint(path: Path) -> Iterator[None]:
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise DesignError(f"Another campaign is writing to {path}. Wait until it ends.") from None
    with lock:
        yield


def _restore_outcomes(stream: BinaryIO, path: Path, results: Results, run_count: int) -> None:
    """Add the saved outcomes to `results`, and leave `stream` at the offset of the next one."""
    end_offset = len(stream.readline())
    for line in itertools.islice(stream, run_count):
        # A process that was killed can leave its last line incomplete.
        if not line.endswith(b"\n"):
            stream.truncate(end_offset)
            break
        try:
            outcome = _decode_outcome(line)
            if outcome.number != len(results):
                raise ValueError(outcome.number)
            results.add_outcome(outcome)
        except (ValueError, TypeError):
            raise DesignError(
                f"Line {len(results) + 2} of {path} is corrupt. Delete that line and those after it."
            ) from None
        end_offset += len(line)
    stream.seek(end_offset)


def _compute_digests(results: Results, first_run: Run, functions: Functions) -> dict[str, str]:
    campaign = results.campaign
    parts: dict[str, Any] = {
        "the design": generate(campaign.design).hash,
        "on": str(results.on),
        "vary or seed": [repr(campaign.case(number)) for number in range(_COMPARED_CASE_COUNT)],
        # Rounded, since the plant's last bits depend on the PC.
        "run 0": {name: f"{np.abs(values).max(initial=0):.4g}" for name, values in first_run.signals.items()},
    }
    parts |= {role: describe_value(value) for role, value in functions.items()}
    return {name: hashlib.sha256(repr(part).encode()).hexdigest()[:16] for name, part in parts.items()}
