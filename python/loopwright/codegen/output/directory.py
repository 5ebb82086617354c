"""Writes a generated library into a directory, replacing only unedited files of the same design."""

import io
import itertools
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loopwright.codegen.output.manifest import MANIFEST_NAME, Manifest, compute_checksum, read_manifest
from loopwright.errors import DesignError
from loopwright.files import write_file_atomically, write_files_atomically
from loopwright.progress import print_status


def write_library(directory: Path, files: Mapping[str, str]) -> Path:
    """Write `files`, and delete the design's obsolete ones. If that would lose data, raise and change nothing."""
    contents = {name: text.encode() for name, text in files.items()}
    current = Manifest({name: {compute_checksum(content)} for name, content in contents.items()})
    previous = read_manifest(directory)
    existing = {
        name: (directory / name).read_bytes()
        for name in sorted({*contents, *previous.checksums})
        if (directory / name).exists()
    }
    if previous.design_name not in (None, current.design_name) and existing:
        raise DesignError(
            f"{directory} contains the library of the design {previous.design_name!r}, which generating "
            f"{current.design_name!r} would replace. Use one directory per design, or delete that library."
        )
    outdated = {name: content for name, content in existing.items() if not current.has_checksum(name, content)}
    _check_replaceable(directory, outdated, previous)
    if unverified := {name: content for name, content in outdated.items() if not previous.checksums[name]}:
        backup_path = _write_backup(directory, unverified)
        print_status(
            f"{directory / MANIFEST_NAME} has no checksums to detect edits. The replaced files are in {backup_path}."
        )

    # Until the last file is replaced, the manifest accepts both versions, so a killed process can be run again.
    transitional = current.add_checksums(outdated)
    changed = {directory / name: content for name, content in contents.items() if existing.get(name) != content}
    write_files_atomically({directory / MANIFEST_NAME: transitional.serialise(), **changed})
    for name in outdated.keys() - contents.keys():
        (directory / name).unlink()
    if outdated:
        write_file_atomically(directory / MANIFEST_NAME, current.serialise())
    return directory


def _check_replaceable(directory: Path, outdated: Mapping[str, bytes], previous: Manifest) -> None:
    if foreign_names := [name for name in outdated if name not in previous.checksums]:
        raise DesignError(
            f"{directory / foreign_names[0]} was not written by Loopwright, and generating would replace it. "
            "Choose a new or empty directory."
        )
    if edited_names := [name for name, content in outdated.items() if previous.is_edited(name, content)]:
        raise DesignError(
            f"Generating would discard the edits to {', '.join(edited_names)} in {directory}, so nothing was written. "
            "Move the edits to files of your own and delete the edited files, or choose another directory."
        )


def _write_backup(directory: Path, contents: Mapping[str, bytes]) -> Path:
    """Write an archive beside `directory`, where no build system compiles the old sources."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    numbers = itertools.count(1)
    while True:
        with suppress(FileExistsError):
            return write_file_atomically(
                f"{directory.resolve()}.backup-{next(numbers)}.zip", buffer.getvalue(), replace=False
            )
