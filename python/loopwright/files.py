"""Loopwright's directories, path validation and atomic file writes."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from loopwright.errors import DesignError

FilePath = str | os.PathLike[str]

_PACKAGE_DIRECTORY = Path(__file__).parent
# The wheel carries the C sources inside the package; a checkout has them at its root.
_IS_WHEEL = (_PACKAGE_DIRECTORY / "firmware").is_dir()
FIRMWARE_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_WHEEL else _PACKAGE_DIRECTORY.parents[1]) / "firmware"


def get_cache_directory() -> Path:
    """Return the directory for builds and downloaded tools: LOOPWRIGHT_CACHE, or else the user's cache directory."""
    return Path(os.environ.get("LOOPWRIGHT_CACHE") or platformdirs.user_cache_dir("loopwright")).absolute()


def validate_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        type_name = "None" if path is None else type(path).__name__
        raise DesignError(f"path must be a str or a pathlib.Path, got {type_name}.")
    return Path(path)


def validate_file_suffix(path: object, suffix: str) -> Path:
    """Return `path` if it has `suffix`, which is given without the dot. This protects other files from overwriting."""
    file_path = validate_path(path)
    if file_path.suffix.lower() != f".{suffix}":
        raise DesignError(f"path must have the suffix '.{suffix}', got '{file_path}'.")
    return file_path


def write_file_atomically(
    path: FilePath, content: str | bytes, *, mode: int | None = None, replace: bool = True
) -> Path:
    """Write a file atomically. A failure or a power loss leaves the previous file unchanged.

    `mode` defaults to the previous file's permissions. If `replace` is false, an existing file raises FileExistsError.
    """
    with _stage_file(validate_path(path), content, mode) as (temporary_path, target):
        if not replace:
            # Exclusive creation reserves the name, also on file systems without hard links.
            target.touch(exist_ok=False)
        temporary_path.replace(target)
    return Path(path)


def write_files_atomically(contents: Mapping[Path, str | bytes], *, mode: int | None = None) -> None:
    """Write files that belong together. All are on disk before the first is replaced, in the order of `contents`."""
    with ExitStack() as stack:
        renames = [stack.enter_context(_stage_file(path, content, mode)) for path, content in contents.items()]
        try:
            _rename_remaining(renames)
        except KeyboardInterrupt:
            _rename_remaining(renames)
            raise


def check_writable(path: FilePath) -> None:
    """Raise OSError if `path` cannot be written, so that a long computation fails at its start and not at its end."""
    with _stage_file(validate_path(path), b" ", None):
        pass


def _rename_remaining(renames: list[tuple[Path, Path]]) -> None:
    for temporary_path, target in renames:
        if temporary_path.exists():
            temporary_path.replace(target)


@contextmanager
def _stage_file(path: Path, content: str | bytes, mode: int | None) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary file with `content`, and the target beside it. A symbolic link resolves to its target."""
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise OSError(errno.EINVAL, "The path must be a regular file, not a directory or a device", str(path))
        previous_mode = stat.S_IMODE(target.stat().st_mode)
        # A rename ignores the permissions of the file that it replaces.
        if not previous_mode & 0o222:
            raise OSError(errno.EACCES, "This file is read-only. Make it writable, or choose another name", str(path))
        mode = previous_mode if mode is None else mode
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        # If the parent is a file, `open` raises the clearer error.
        with suppress(FileExistsError):
            target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            # Otherwise the rename can reach the disk before the data.
            os.fsync(file.fileno())
        if mode is not None and mode != stat.S_IMODE(temporary_path.stat().st_mode):
            temporary_path.chmod(mode)
        yield temporary_path, target
    except OSError as error:
        if error.filename is not None and not str(error.filename).startswith((str(temporary_path), str(target))):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
