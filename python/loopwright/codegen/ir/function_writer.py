"""Writes a C function that calls the kernels of firmware/numerics/nn: the implementation of `nn.writers.CWriter`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from numpy.typing import ArrayLike

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.part import read_firmware_sources

_BASE_HEADER = "lw_nn.h"


class FunctionWriter:
    """The name of each table starts with `table_prefix`. `headers` are those of firmware/numerics/nn that it needs."""

    def __init__(self, table_prefix: str) -> None:
        self._table_prefix = table_prefix
        self._tables: list[str] = []
        self._statements: list[str] = []
        self.headers = {_BASE_HEADER}

    def add_table(self, name: str, values: ArrayLike) -> str:
        qualified_name = f"{self._table_prefix}_{name}"
        self._tables.append(c_syntax.format_table(qualified_name, values))
        return qualified_name

    def add_statement(self, statement: str) -> None:
        self._statements.append(statement)

    def add_call(self, function_name: str, *arguments: str | int | float | bool | None) -> None:
        self.add_statement(f"{function_name}({', '.join(map(_format_argument, arguments))});")

    def add_struct(self, declaration: str, members: Mapping[str, int]) -> None:
        initialisers = c_syntax.indent_lines(f".{name} = {value}," for name, value in members.items())
        self.add_statement(f"{declaration} = {{\n{initialisers}\n}};")

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        start = len(self._statements)
        yield
        self._statements[start:] = [f"{header} {{", c_syntax.indent_lines(self._statements[start:]), "}"]

    def include_header(self, file_name: str) -> None:
        self.headers.add(file_name)

    def format_definitions(self, doc: str, signature: str) -> list[str]:
        """Return the tables, then the function."""
        return [*self._tables, c_syntax.format_function(doc, signature, self._statements)]


def read_nn_headers(file_names: set[str]) -> dict[str, str]:
    """Return the named headers of firmware/numerics/nn, so that a library has only the activations that it uses."""
    return {name: text for name, text in read_firmware_sources("numerics/nn").items() if name in file_names}


def _format_argument(argument: str | int | float | bool | None) -> str:
    if argument is None:
        return "NULL"
    if isinstance(argument, bool):
        return str(argument).lower()
    return c_syntax.format_float(argument) if isinstance(argument, float) else str(argument)
