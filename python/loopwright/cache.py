"""Cache entries: directories whose files are verified against their checksums before every use."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

from loopwright.errors import ToolError
from loopwright.files import write_file_atomically

CHECKSUMS_FILE = "checksums.json"


def ensure_entry(directory: Path, create_files: Callable[[Path], Iterable[Path]]) -> Path:
    """Return `directory`. If the entry is missing or corrupt, first call `create_files(directory)`.

    That function returns the paths that it wrote. Only one process at a time calls it.
    """
    if is_valid_entry(directory):
        return directory
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock"):
            if not is_valid_entry(directory):
                write_checksums(directory, create_files(directory))
    except OSError as error:
        raise ToolError(
            f"Cannot build in {directory.parent}: {error.strerror}. Free disk space there, or set LOOPWRIGHT_CACHE to "
            "another directory."
        ) from None
    return directory


def is_valid_entry(directory: Path) -> bool:
    try:
        expected = dict(json.loads((directory / CHECKSUMS_FILE).read_bytes()))
        return bool(expected) and all(_compute_checksum(directory / name) == expected[name] for name in expected)
    except (OSError, ValueError, TypeError):
        return False


def write_checksums(directory: Path, paths: Iterable[Path]) -> None:
    checksums = {path.relative_to(directory).as_posix(): _compute_checksum(path) for path in paths}
    write_file_atomically(directory / CHECKSUMS_FILE, json.dumps(checksums))


def _compute_checksum(path: Path) -> str:
    """Include the execute permission, which restoring a cache from an archive can drop."""
    suffix = "+x" if path.stat().st_mode & 0o100 else ""
    return hashlib.sha256(path.read_bytes()).hexdigest() + suffix
