"""Sphinx directives that generate the reference of the commands and of the generated library's C functions."""

import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent
from typing import Any

import typer
from docutils.nodes import Node
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from loopwright.cli import app

HEADER_PATH = Path(__file__).parents[2] / "c_generated/dc_motor/dc_motor_controller.h"
_DOCUMENTED_FUNCTION = re.compile(r"/\*\*((?:(?!\*/).)*)\*/\s*([\w *]+\([^;{]*\));", re.DOTALL)
_INDENT = "   "


def read_c_functions() -> dict[str, str]:
    """Return the public header's declarations, each with its Doxygen comment as reStructuredText."""
    functions = {}
    for comment, declaration in _DOCUMENTED_FUNCTION.findall(HEADER_PATH.read_text(encoding="utf-8")):
        text = " ".join(line.strip(" *") for line in comment.splitlines()).strip()
        text = re.sub(r"_\b|\*", r"\\\g<0>", text)  # reStructuredText would read these as markup
        summary, *fields = re.split(r"\s*@(?=param|return)", text)
        field_lines = [re.sub(r"^(param \w+|return)", r":\1:", field) for field in fields]
        functions[" ".join(declaration.split())] = "\n".join([summary, "", *field_lines])
    return functions


def generate_c_reference() -> Iterator[str]:
    for declaration, description in read_c_functions().items():
        yield f".. c:function:: {declaration}"
        yield indent(description, _INDENT)


def generate_command_reference() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    group_context = group.context_class(group, info_name="loopwright", **group.context_settings)
    for name, command in group.commands.items():
        context = command.context_class(command, info_name=name, parent=group_context, terminal_width=100)
        yield f"{name}\n{'-' * len(name)}"
        yield ".. code-block:: text"
        yield indent(command.get_help(context), _INDENT)


class GeneratedReference(SphinxDirective):
    """`.. generated-reference:: commands`, or `c`."""

    required_arguments = 1

    def run(self) -> list[Node]:
        generate_blocks = {"commands": generate_command_reference, "c": generate_c_reference}[self.arguments[0]]
        return self.parse_text_to_nodes("\n\n".join(generate_blocks()), allow_section_headings=True)


def setup(application: Sphinx) -> None:
    application.add_directive("generated-reference", GeneratedReference)
