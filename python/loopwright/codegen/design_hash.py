"""The hash by which firmware and PC agree on a design."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import astuple

import numpy as np

from loopwright.design.specification import Design
from loopwright.signals import Signal

_C_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|/\*.*?\*/|//[^\n]*""", re.DOTALL)
_CMAKE_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)


def compute_design_hash(design: Design, files: Mapping[str, str], sizes: Mapping[str, tuple[object, str]]) -> str:
    """Hash the code and the signals as the chip has them: without comments, and with numbers in float32."""
    code = [(name, _strip_comments(name, text)) for name, text in sorted(files.items())]
    macros = [(name, str(value)) for name, (value, _) in sorted(sizes.items())]
    groups = (design.measurements, design.inputs, design.references, design.tunables, design.estimates)
    signals = [list(map(_format_signal, group)) for group in groups]
    return hashlib.sha256(repr((code, macros, signals, float(design.dt))).encode()).hexdigest()[:16]


def _strip_comments(file_name: str, text: str) -> list[str]:
    """Return the lines of code, without comments, indentation and blank lines."""
    if file_name.endswith("CMakeLists.txt"):
        code = _CMAKE_COMMENT.sub("", text)
    else:
        code = _C_STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
    return [" ".join(line.split()) for line in code.splitlines() if line.strip()]


def _format_signal(signal: Signal) -> list[str]:
    return [_format_field(field) for field in astuple(signal)]


def _format_field(value: object) -> str:
    if isinstance(value, int | float | np.number):
        with np.errstate(over="ignore"):
            return float(np.float32(value) + 0).hex()
    return str(value)
