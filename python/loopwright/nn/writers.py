"""The interfaces through which a layer writes its C and its ONNX nodes. `codegen` and `onnx_files` implement them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import ArrayLike

# What a piece of C executes, as (name in `Core.cycle_costs`, count) pairs. A name may occur more than once.
Operations = list[tuple[str, float]]


class CWriter(Protocol):
    """Collects the body of one C function, with the constant tables and headers that it needs."""

    def add_table(self, name: str, values: ArrayLike) -> str:
        """Add a constant float array, and return its C name, which ends in `name`."""

    def add_statement(self, statement: str) -> None: ...

    def add_call(self, function_name: str, *arguments: str | int | float | bool | None) -> None:
        """Add a call statement. A string is a C expression, None is NULL, and any other argument is a literal."""

    def open_block(self, header: str) -> AbstractContextManager[None]:
        """Put the statements of the `with` block in braces after `header`, such as "if (condition)"."""

    def add_struct(self, declaration: str, members: Mapping[str, int]) -> None:
        """Add the definition of a struct, such as "const lw_window_t window", with designated initialisers."""

    def include_header(self, file_name: str) -> None:
        """Include a header of firmware/numerics/nn."""


class OnnxWriter(Protocol):
    """Collects the nodes of an ONNX graph. Each `add_` method returns the name of the tensor that it adds."""

    def begin_layer(self, index: int) -> None:
        """Qualify the names of the parameters and states that follow by the layer's `index`."""

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str: ...

    def add_constant(self, values: ArrayLike, name: str | None = None) -> str:
        """Add a float32 initializer. `name` is the file key of the layer's parameter that it stores, if any."""

    def add_indices(self, *values: int) -> str:
        """Add an int64 vector."""

    def add_recurrent_node(self, operator: str, inputs: Sequence[str], state_size: int, **attributes: Any) -> str:
        """Add a node whose initial state is an input of the graph, and whose final state is an output."""
