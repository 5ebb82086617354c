"""C syntax: literals, names, comments, tables and file skeletons."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import DesignError

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def format_float(value: float | np.floating) -> str:
    """Return the shortest float32 literal that round-trips."""
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    if not abs(float(value)) <= _MAX_FLOAT32:
        raise DesignError(f"The design has the constant {value:g}, which float32 cannot hold. Use larger units.")
    # Python's notation, since NumPy's depends on its version and print options.
    return f"{float(np.format_float_scientific(np.float32(value)))!r}f"


def escape_comment(text: str) -> str:
    """Return `text` as one line that is safe in a C comment: without comment delimiters, trigraphs or control codes."""
    printable = "".join(character if character.isprintable() else " " for character in text).replace("\\", "/")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


def create_identifiers(names: Iterable[str]) -> list[str]:
    """Return a distinct upper-case macro suffix for each of `names`."""
    result: list[str] = []
    for index, name in enumerate(names):
        ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        candidate = "_".join(re.findall(r"[A-Z0-9]+", ascii_name.upper())) or str(index)
        while candidate in result:
            candidate += f"_{index}"
        result.append(candidate)
    return result


def format_table(name: str, values: ArrayLike, element_type: str = "float", *, qualifier: str = "const") -> str:
    """Return a constant 1D or 2D array. An empty dimension gets one zero, since C has no empty arrays."""
    array = np.asarray(values)
    if array.size == 0:
        array = np.zeros([max(1, extent) for extent in array.shape], dtype=int)
    format_element = format_float if element_type == "float" else str
    rows = [", ".join(map(format_element, row)) for row in np.atleast_2d(array)]
    body = rows[0] if array.ndim == 1 else ", ".join(f"{{{row}}}" for row in rows)
    dimensions = "".join(f"[{extent}]" for extent in array.shape)
    head = f"static {qualifier} {element_type} {name}{dimensions} = {{"
    if len(head) + len(body) < 116:
        return f"{head}{body}}};"
    return f"{head}\n{indent_lines(textwrap.wrap(body, 112, break_on_hyphens=False))}\n}};"


def format_struct_table(
    name: str, type_name: str, rows: Mapping[str, Sequence[object]], *, qualifier: str = "const"
) -> str:
    """Return a constant array of structs, each with its key as a comment. Without rows it has one of zeros."""
    lines = [f"{{{', '.join(map(str, members))}}}, /* {escape_comment(label)} */" for label, members in rows.items()]
    return f"static {qualifier} {type_name} {name}[] = {{\n{indent_lines(lines or ['{0},'])}\n}};"


def format_enum(enum: type[IntEnum]) -> str:
    members = indent_lines(f"LW_{enum.__name__.upper()}_{member.name} = {member.value}," for member in enum)
    return f"typedef enum {{\n{members}\n}} lw_{enum.__name__.lower()}_t;"


def format_defines(**values: object) -> str:
    return "\n".join(f"#define LW_{name} {value}" for name, value in values.items())


def format_step_count(seconds: float, dt: float) -> str:
    """Return `seconds` as a uint32_t count of periods, rounded up. The largest count means never."""
    return f"{math.ceil(min(seconds / dt - 1e-6, 2**32 - 1))}u"


def indent_lines(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def format_function(doc: str, signature: str, body: Iterable[str]) -> str:
    return f"/* {doc} */\n{signature}\n{{\n{indent_lines(body)}\n}}"


def create_header(name: str, purpose: str, includes: Sequence[str], parts: Iterable[str]) -> dict[str, str]:
    guard = name.upper().replace(".", "_")
    return {name: render_template("header.h", purpose=purpose, guard=guard, includes=includes, parts=parts)}


def create_source(name: str, purpose: str, includes: Sequence[str], parts: Iterable[str]) -> dict[str, str]:
    return {name: render_template("source.c", purpose=purpose, includes=includes, parts=parts)}


def render_template(template: str, package: str = "loopwright.codegen", **values: Any) -> str:
    """Return the text of a Jinja template in the templates/ directory of `package`."""
    return _create_environment(package).get_template(f"{template}.jinja").render(**values)


@cache
def _create_environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
