"""The list of generated files in a library's directory, with the checksums by which edits are detected."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from loopwright.codegen.output.migrations import is_version_1_file_edited, parse_version_1
from loopwright.errors import DesignError

MANIFEST_NAME = "loopwright-files.txt"
FORMAT_VERSION = 2
_HEADER = "# loopwright manifest format "
_ENTRY = re.compile(r"([0-9a-f]{64})  (.+)")
_PUBLIC_HEADER = re.compile(r"(\w+)_controller\.h")


@dataclass(frozen=True)
class Manifest:
    """`checksums` has the accepted checksums by relative path. In a version 1 manifest, every set is empty."""

    checksums: Mapping[str, set[str]]

    @property
    def design_name(self) -> str | None:
        return next((match[1] for match in map(_PUBLIC_HEADER.fullmatch, self.checksums) if match), None)

    def has_checksum(self, name: str, content: bytes) -> bool:
        return compute_checksum(content) in self.checksums.get(name, ())

    def is_edited(self, name: str, content: bytes) -> bool:
        """Return whether the file is known to differ from what was generated."""
        if self.checksums[name]:
            return not self.has_checksum(name, content)
        return is_version_1_file_edited(name, content, self.design_name, self.checksums)

    def add_checksums(self, contents: Mapping[str, bytes]) -> "Manifest":
        """Return a manifest that also accepts `contents`."""
        checksums = dict(self.checksums)
        for name, content in contents.items():
            checksums[name] = {*checksums.get(name, ()), compute_checksum(content)}
        return Manifest(checksums)

    def serialise(self) -> str:
        entries = [f"{checksum}  {name}\n" for name, group in self.checksums.items() for checksum in sorted(group)]
        return "".join([f"{_HEADER}{FORMAT_VERSION}\n", *entries])


def compute_checksum(content: bytes) -> str:
    """Line endings are ignored, because Git converts them on Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def read_manifest(directory: Path) -> Manifest:
    """Return an empty manifest if there is none. Malformed entries and paths outside `directory` are ignored."""
    path = directory / MANIFEST_NAME
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    checksums: dict[str, set[str]] = {}
    if not lines or not lines[0].startswith(_HEADER):
        checksums = parse_version_1(lines)
    elif (version := lines[0].removeprefix(_HEADER)) != str(FORMAT_VERSION):
        raise DesignError(
            f"{path} has format version {version}, but the newest supported is {FORMAT_VERSION}. "
            "Upgrade Loopwright, or choose another directory."
        )
    for match in filter(None, map(_ENTRY.fullmatch, lines)):
        checksums.setdefault(match[2], set()).add(match[1])
    root = directory.resolve()
    return Manifest({name: group for name, group in checksums.items() if (root / name).resolve().is_relative_to(root)})
